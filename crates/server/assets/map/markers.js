// Draws node markers, member labels and vertex handles.
import { formatCompactNumber } from "../ui/format.js";
import { SEVERITIES } from "./clustering.js";

/** @import { ClusterMarker, Severity, Viewport } from "./clustering.js" */
/** @import { ThemeLookup } from "./basemap.js" */
/** @import { Point } from "./projection.js" */
/** @typedef {{name: string, point: Point, severity: Severity}} MemberLabel */
/**
 * @typedef {{name: string, left: number, top: number, width: number, height: number}} LabelBounds
 */

const FULL_CIRCLE = 2 * Math.PI;
const MAX_LABELS = 40;
const MAX_LABEL_LENGTH = 24;

/**
 * Returns the radius of `marker` in pixels.
 * @param {ClusterMarker} marker
 * @returns {number}
 */
export function getMarkerRadius({ nodeIndexes }) {
  return nodeIndexes.length === 1 ? 5.5 : Math.min(15, 9 + 2 * Math.log10(nodeIndexes.length));
}

/**
 * Draws a single node as a dot, and several nodes as a donut chart of their severities around the
 * node count.
 * @param {CanvasRenderingContext2D} context
 * @param {ThemeLookup} getThemeValue
 * @param {ClusterMarker[]} markers
 * @returns {void}
 */
export function drawMarkers(context, getThemeValue, markers) {
  context.font = `600 10px ${getThemeValue("font")}`;
  context.textAlign = "center";
  context.textBaseline = "middle";
  for (const marker of markers) {
    const { x, y, nodeIndexes, severityCounts } = marker;
    const radius = getMarkerRadius(marker);
    /** @type {(color: string, radius: number, from?: number, to?: number) => void} */
    const fillSector = (color, radius, from = 0, to = 1) => {
      context.beginPath();
      context.moveTo(x, y);
      context.arc(x, y, radius, (from - 0.25) * FULL_CIRCLE, (to - 0.25) * FULL_CIRCLE);
      context.fillStyle = getThemeValue(color);
      context.fill();
    };
    if (severityCounts[SEVERITIES.indexOf("selected")] > 0) fillSector("selected-halo", radius + 7);
    fillSector("surface", radius + 1.5);
    // Each severity has a minimum slice size, so one failing node in a thousand is visible.
    const slices = severityCounts.map(
      (count) => count && Math.max(count / nodeIndexes.length, 0.1),
    );
    const total = slices.reduce((sum, slice) => sum + slice);
    let from = 0;
    for (const [severity, slice] of slices.entries()) {
      if (slice) fillSector(SEVERITIES[severity], radius, from, (from += slice / total));
    }
    if (nodeIndexes.length === 1) continue;
    fillSector("surface", radius - 3);
    context.fillStyle = getThemeValue(severityCounts[0] === nodeIndexes.length ? "muted" : "text");
    context.fillText(formatCompactNumber(nodeIndexes.length), x, y + 0.5);
  }
}

/**
 * Draws `labels` in order, skipping those that would overlap a marker or an earlier label.
 * @param {CanvasRenderingContext2D} context
 * @param {Viewport} viewport
 * @param {ThemeLookup} getThemeValue
 * @param {MemberLabel[]} labels
 * @param {ClusterMarker[]} markers
 * @returns {LabelBounds[]}
 */
export function drawLabels(context, viewport, getThemeValue, labels, markers) {
  context.font = `600 11.5px ${getThemeValue("font")}`;
  context.textAlign = "left";
  context.lineWidth = 1;
  /** @type {LabelBounds[]} */
  const placedLabels = [];
  for (const { name, point, severity } of labels) {
    const x = point[0] * viewport.k + viewport.x;
    const y = point[1] * viewport.k + viewport.y;
    if (x < 0 || x > viewport.width || y < 0 || y > viewport.height) continue;
    const text = name.length > MAX_LABEL_LENGTH ? `${name.slice(0, MAX_LABEL_LENGTH - 1)}…` : name;
    const width = context.measureText(text).width + 28;
    const height = 22;
    const candidates = [
      [x - width / 2, y - height - 17],
      [x + 18, y - height / 2],
      [x - width - 18, y - height / 2],
      [x - width / 2, y + 17],
    ].map(([left, top]) => ({ name, left: Math.round(left), top: Math.round(top), width, height }));
    const nonOverlapping = candidates.filter(
      (bounds) => !placedLabels.some((other) => labelsOverlap(bounds, other)),
    );
    const bounds = nonOverlapping.find(
      (bounds) =>
        !markers.some((marker) =>
          containsPoint(bounds, marker.x, marker.y, getMarkerRadius(marker)),
        ),
    );
    if (!bounds) continue;

    context.beginPath();
    context.roundRect(bounds.left + 0.5, bounds.top + 0.5, width, height, 6);
    context.fillStyle = getThemeValue("surface");
    context.strokeStyle = getThemeValue(severity === "error" ? "error" : "map-border");
    context.fill();
    context.stroke();
    context.fillStyle = getThemeValue(severity);
    context.fillRect(bounds.left + 8, bounds.top + 8, 7, 7);
    context.fillStyle = getThemeValue(severity === "neutral" ? "muted" : "text");
    context.fillText(text, bounds.left + 20, bounds.top + 12);
    if (placedLabels.push(bounds) === MAX_LABELS) break;
  }
  return placedLabels;
}

/**
 * Returns whether (`x`, `y`) is within `margin` pixels of `label`.
 * @param {LabelBounds} label
 * @param {number} x
 * @param {number} y
 * @param {number} margin
 * @returns {boolean}
 */
export function containsPoint({ left, top, width, height }, x, y, margin = 0) {
  return (
    x > left - margin && x < left + width + margin && y > top - margin && y < top + height + margin
  );
}

/**
 * @param {LabelBounds} a
 * @param {LabelBounds} b
 */
function labelsOverlap(a, b) {
  return (
    a.left < b.left + b.width && b.left < a.left + a.width && Math.abs(a.top - b.top) < a.height + 2
  );
}

/**
 * Draws a handle at each vertex of the shape being drawn.
 * @param {CanvasRenderingContext2D} context
 * @param {Viewport} viewport
 * @param {ThemeLookup} getThemeValue
 * @param {Point[]} points
 * @returns {void}
 */
export function drawHandles(context, viewport, getThemeValue, points) {
  const screenPoints = points.map(([x, y]) => [
    x * viewport.k + viewport.x,
    y * viewport.k + viewport.y,
  ]);
  context.lineWidth = 2;
  context.strokeStyle = getThemeValue("selected");
  context.fillStyle = getThemeValue("surface");
  for (const [x, y] of screenPoints) {
    context.fillRect(x - 4, y - 4, 8, 8);
    context.strokeRect(x - 4, y - 4, 8, 8);
  }
}
