// Displays the fleet on the map: node severities, the legend, the tooltip and click handling.
import { setChildren, createElement, getElement } from "../ui/dom.js";
import { formatNumber, formatLocation, formatCount } from "../ui/format.js";
import { getMemberHealth, getNodeHealth } from "../ui/health.js";
import { createStatusDot } from "../ui/components.js";
import { buildMemberUrl } from "../ui/routes.js";
import { createCircle, normalizePolygon } from "./geometry.js";
import { SEVERITIES } from "./clustering.js";
import { MapCanvas } from "./canvas.js";
import { computeBoundingBox, projectCoordinates, projectGeometry } from "./projection.js";

/** @import { Cluster, Coordinates, FleetNode, SelectorArea } from "../data/api-types.js" */
/** @import { Severity } from "./clustering.js" */
/** @import { HitTestResult } from "./canvas.js" */
/** @import { Point } from "./projection.js" */

/**
 * The members and nodes that a panel highlights. All others are dimmed.
 * @typedef {object} Highlight
 * @property {Map<string, Set<string>>} selectedNodes node names, by member
 * @property {(node: FleetNode) => string | undefined} [getReason]
 */

/**
 * @typedef {object} DrawingTool
 * @property {(point: Coordinates) => void} onClick
 * @property {(point: Coordinates) => void} onMove
 */

const MAX_TOOLTIP_NODES = 6;
/** @type {[Severity, string][]} */
const HEALTH_LEGEND = [
  ["success", "Ready"],
  ["warning", "Cordoned"],
  ["error", "Not ready"],
];
/** @type {[Severity, string][]} */
const HIGHLIGHT_LEGEND = [
  ["selected", "Selected"],
  ["error", "Selected, not ready"],
  ["neutral", "Not selected"],
];

/**
 * Returns whether `place` has both a latitude and a longitude.
 * @param {Partial<Coordinates>} place
 * @returns {place is Coordinates}
 */
export const hasCoordinates = (place) => place.lat !== undefined && place.lon !== undefined;

/** The map view that panels control. */
export class FleetMap {
  /** @type {Cluster[]} */ #members = [];
  /** @type {FleetNode[]} */ #allNodes = [];
  /** @type {FleetNode[]} */ #locatedNodes = [];
  /** @type {Point[]} */ #points = [];
  /** @type {Point[]} */ #areaCorners = [];
  /** @type {Highlight | undefined} */ #highlight;
  /** @type {DrawingTool | undefined} */ #tool;
  #element = /** @type {HTMLCanvasElement} */ (getElement("map"));
  #canvas = new MapCanvas(this.#element, {
    onHover: (hit) => this.#handleHover(hit),
    onSelect: (hit) => this.#handleSelect(hit),
    getLeftInset: () =>
      getElement("panel").offsetWidth < innerWidth / 2 ? getElement("panel").offsetWidth : 0,
  });

  constructor() {
    getElement("zoom-in").addEventListener("click", () => this.#canvas.zoomBy(2));
    getElement("zoom-out").addEventListener("click", () => this.#canvas.zoomBy(0.5));
    getElement("zoom-fit").addEventListener("click", () => this.fitBounds());
    this.fitBounds();
  }

  /**
   * Sets the members and nodes to draw. Nodes without coordinates are skipped.
   * @param {Cluster[]} members
   * @param {FleetNode[]} nodes
   * @returns {void}
   */
  setFleet(members, nodes) {
    if (members === this.#members && nodes === this.#allNodes) return;
    this.#members = members;
    this.#allNodes = nodes;
    this.#locatedNodes = nodes.filter(({ place }) => hasCoordinates(place));
    this.#points = this.#locatedNodes.map(({ place }) =>
      projectCoordinates(/** @type {Coordinates} */ (place)),
    );
    this.#updateMarkers();
  }

  /**
   * Sets the highlight, or clears it if `highlight` is undefined.
   * @param {Highlight} [highlight]
   * @returns {void}
   */
  setHighlight(highlight) {
    this.#highlight = highlight;
    this.#updateMarkers();
  }

  /**
   * Sets the shaded selector areas and the vertex handles.
   * @param {SelectorArea[]} selected
   * @param {SelectorArea[]} excluded
   * @param {Coordinates[]} handles
   * @returns {void}
   */
  setAreas(selected = [], excluded = [], handles = []) {
    const areas = [...selected, ...excluded].map(({ countries, near, polygon }, index) => {
      const geometries = [
        near?.radiusKm && createCircle(near, near.radiusKm),
        polygon && normalizePolygon(polygon),
      ];
      const shapes = geometries.flatMap((geometry) =>
        geometry ? [projectGeometry(geometry)] : [],
      );
      return { countries, shapes, excluded: index >= selected.length };
    });
    this.#areaCorners = areas.flatMap((area) =>
      area.excluded ? [] : area.shapes.flatMap(({ box }) => box),
    );
    const centers = selected.flatMap(({ near }) => near ?? []);
    this.#canvas.updateScene({ areas, handles: [...centers, ...handles].map(projectCoordinates) });
  }

  /**
   * Sends pointer input to `tool`, or restores selection if `tool` is undefined.
   * @param {DrawingTool} [tool]
   * @returns {void}
   */
  setDrawingTool(tool) {
    this.#tool = tool;
    this.#element.classList.toggle("drawing", !!tool);
    if (tool) this.#element.focus();
  }

  /**
   * Fits the viewport to the selected areas and the nodes that match `predicate`.
   * @param {(node: FleetNode) => boolean} predicate
   * @returns {void}
   */
  fitBounds(predicate = () => true) {
    const points = this.#points.filter((_, index) => predicate(this.#locatedNodes[index]));
    this.#canvas.fitBounds(
      computeBoundingBox(
        [...points, ...this.#areaCorners].filter((point) => point.every(Number.isFinite)),
      ),
    );
  }

  /**
   * Schedules a redraw.
   * @returns {void}
   */
  requestRedraw() {
    this.#canvas.requestRedraw();
  }

  /**
   * @param {FleetNode} node
   * @returns {Severity}
   */
  #getNodeSeverity(node) {
    if (!this.#highlight) return getNodeHealth(node).severity;
    if (!this.#highlight.selectedNodes.get(node.cluster)?.has(node.name)) return "neutral";
    return node.ready ? "selected" : "error";
  }

  #updateMarkers() {
    const points = {
      x: Float64Array.from(this.#points, ([x]) => x),
      y: Float64Array.from(this.#points, ([, y]) => y),
      severity: Uint8Array.from(this.#locatedNodes, (node) =>
        SEVERITIES.indexOf(this.#getNodeSeverity(node)),
      ),
    };
    const labels = this.#members.flatMap((member) => {
      const { name } = member;
      /** @type {Severity} */
      const severity =
        this.#highlight?.selectedNodes.has(name) === false
          ? "neutral"
          : getMemberHealth(member).severity;
      return hasCoordinates(member) ? [{ name, severity, point: projectCoordinates(member) }] : [];
    });
    labels.sort((a, b) => SEVERITIES.indexOf(b.severity) - SEVERITIES.indexOf(a.severity));
    this.#canvas.updateScene({ points, labels });
    setChildren(
      getElement("legend"),
      (this.#highlight ? HIGHLIGHT_LEGEND : HEALTH_LEGEND).map(([severity, label]) =>
        createElement("span", {}, createStatusDot(severity), label),
      ),
    );
  }

  /** @param {HitTestResult} hit */
  #getNodesAt({ nodeIndexes }) {
    return nodeIndexes.flatMap((index) => this.#locatedNodes[index] ?? []);
  }

  /** @param {HitTestResult} hit */
  #handleSelect(hit) {
    if (this.#tool) return this.#tool.onClick(hit.coordinates);
    const members = new Set(
      hit.member ? [hit.member] : this.#getNodesAt(hit).map(({ cluster }) => cluster),
    );
    if (members.size > 1) this.#canvas.zoomBy(4, hit.screen);
    else if (members.size === 1) location.hash = buildMemberUrl([...members][0]);
  }

  /** @param {HitTestResult} [hit] */
  #handleHover(hit) {
    if (hit) this.#tool?.onMove(hit.coordinates);
    const nodes = hit && !this.#tool ? this.#getNodesAt(hit) : [];
    this.#element.classList.toggle("hovering", nodes.length > 0 || !!hit?.member);
    const tooltip = getElement("tooltip");
    tooltip.hidden = nodes.length === 0;
    if (!hit || tooltip.hidden) return;

    const members = new Set(nodes.map(({ cluster }) => cluster));
    const memberSummary =
      members.size === 1 ? nodes[0].cluster : formatCount(members.size, "member");
    nodes.sort(
      (a, b) =>
        SEVERITIES.indexOf(this.#getNodeSeverity(b)) - SEVERITIES.indexOf(this.#getNodeSeverity(a)),
    );
    setChildren(
      tooltip,
      createElement("strong", {}, `${formatCount(nodes.length, "node")} in ${memberSummary}`),
      nodes.slice(0, MAX_TOOLTIP_NODES).map((node) => {
        const status = this.#highlight?.getReason?.(node) ?? getNodeHealth(node).label;
        const detail = `${formatLocation(node.place)} · ${status}`;
        return createElement(
          "span",
          {},
          createStatusDot(this.#getNodeSeverity(node)),
          node.name,
          createElement("span", { class: "muted" }, ` ${detail}`),
        );
      }),
      nodes.length > MAX_TOOLTIP_NODES &&
        createElement(
          "span",
          { class: "muted" },
          `and ${formatNumber(nodes.length - MAX_TOOLTIP_NODES)} more`,
        ),
    );
    const [x, y] = hit.screen;
    const maxLeft = this.#element.clientWidth - tooltip.offsetWidth - 8;
    tooltip.style.left = `${Math.max(8, Math.min(x + 16, maxLeft))}px`;
    const overflowsBottom = y + 16 + tooltip.offsetHeight > this.#element.clientHeight;
    tooltip.style.top = `${overflowsBottom ? y - 16 - tooltip.offsetHeight : y + 16}px`;
  }
}
