// The zoomable canvas: converts pointer and keyboard input to a viewport, and renders a scene.
import { select, zoom, zoomIdentity } from "../vendor/libraries.js";
import { clusterPoints } from "./clustering.js";
import { drawBasemap } from "./basemap.js";
import { containsPoint, drawMarkers, drawLabels, drawHandles, getMarkerRadius } from "./markers.js";
import { loadCountries, unprojectPoint, MAP_SIZE } from "./projection.js";

/** @import { ClusterMarker, NodePoints } from "./clustering.js" */
/** @import { Area } from "./basemap.js" */
/** @import { MemberLabel, LabelBounds } from "./markers.js" */
/** @import { BoundingBox, Country, Point } from "./projection.js" */
/** @typedef {{points: NodePoints, labels: MemberLabel[], areas: Area[], handles: Point[]}} Scene */

/**
 * The map features under the pointer, or under the crosshair during keyboard navigation.
 * @typedef {object} HitTestResult
 * @property {Point} screen
 * @property {{lat: number, lon: number}} coordinates
 * @property {number[]} nodeIndexes
 * @property {string} [member]
 */

const HIGH_RESOLUTION_MIN_ZOOM = 2.5;
const MAX_FIT_ZOOM = 40;
/** @type {Record<string, Point>} */
const PAN_DIRECTIONS = {
  ArrowLeft: [1, 0],
  ArrowRight: [-1, 0],
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
};

/** Renders a scene on a canvas, with pan, zoom and hit testing. */
export class MapCanvas {
  /** @type {Scene} */
  #scene = {
    points: { x: new Float64Array(), y: new Float64Array(), severity: new Uint8Array() },
    labels: [],
    areas: [],
    handles: [],
  };
  /** @type {{lowResolution: Country[], highResolution?: Country[]}} */ #countries = {
    lowResolution: [],
  };
  /** @type {ClusterMarker[]} */ #markers = [];
  /** @type {LabelBounds[]} */ #labels = [];
  #transform = zoomIdentity;
  #isRedrawScheduled = false;
  #canvas;
  #zoom;
  #getLeftInset;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {object} options
   * @param {(hit: HitTestResult | undefined) => void} options.onHover
   * @param {(hit: HitTestResult) => void} options.onSelect
   * @param {() => number} options.getLeftInset width in pixels that a panel covers at the left
   */
  constructor(canvas, { onHover, onSelect, getLeftInset }) {
    this.#canvas = canvas;
    this.#getLeftInset = getLeftInset;
    this.#zoom = /** @type {ReturnType<typeof zoom<HTMLCanvasElement, unknown>>} */ (zoom())
      .scaleExtent([0.35, 4096])
      .translateExtent([
        [-MAP_SIZE / 2, 0],
        [MAP_SIZE * 1.25, MAP_SIZE],
      ])
      .clickDistance(4)
      .on("zoom", ({ transform }) => {
        this.#transform = transform;
        onHover(undefined);
        this.requestRedraw();
      });
    select(canvas).call(this.#zoom).on("dblclick.zoom", null);

    canvas.addEventListener("pointermove", (event) =>
      onHover(this.#hitTest([event.offsetX, event.offsetY])),
    );
    canvas.addEventListener("pointerleave", () => onHover(undefined));
    canvas.addEventListener("click", (event) =>
      onSelect(this.#hitTest([event.offsetX, event.offsetY])),
    );
    canvas.addEventListener("keyup", () => onHover(this.#hitTest(this.#getCenter())));
    canvas.addEventListener("blur", () => onHover(undefined));
    canvas.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.key === "Enter") onSelect(this.#hitTest(this.#getCenter()));
      else if (event.key === "+" || event.key === "=") this.zoomBy(2);
      else if (event.key === "-") this.zoomBy(0.5);
      else if (event.key in PAN_DIRECTIONS)
        this.#pan(PAN_DIRECTIONS[event.key], event.shiftKey ? 8 : 64);
      else return;
      event.preventDefault();
    });
    new ResizeObserver(() => this.requestRedraw()).observe(canvas);
    void this.#loadCountries();
  }

  /**
   * Merges `changes` into the scene and schedules a redraw.
   * @param {Partial<Scene>} changes
   * @returns {void}
   */
  updateScene(changes) {
    Object.assign(this.#scene, changes);
    this.requestRedraw();
  }

  /**
   * Multiplies the zoom scale by `factor`, keeping the screen position `anchor` fixed.
   * @param {number} factor
   * @param {Point} anchor
   * @returns {void}
   */
  zoomBy(factor, anchor = this.#getCenter()) {
    this.#zoom.scaleBy(select(this.#canvas), factor, anchor);
  }

  /**
   * Fits the viewport to `box`, which defaults to the inhabited latitudes and longitudes.
   * @param {BoundingBox} box
   * @returns {void}
   */
  fitBounds(
    [[left, top], [right, bottom]] = [
      [MAP_SIZE * 0.1, MAP_SIZE * 0.25],
      [MAP_SIZE, MAP_SIZE * 0.66],
    ],
  ) {
    const leftInset = this.#getLeftInset();
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const fitScale = 0.8 * Math.min((width - leftInset) / (right - left), height / (bottom - top));
    const k = Math.max(this.#zoom.scaleExtent()[0], Math.min(MAX_FIT_ZOOM, fitScale));
    const centered = zoomIdentity.translate((width + leftInset) / 2, height / 2).scale(k);
    this.#zoom.transform(
      select(this.#canvas),
      centered.translate(-(left + right) / 2, -(top + bottom) / 2),
    );
  }

  /**
   * Schedules at most one redraw for the next animation frame.
   * @returns {void}
   */
  requestRedraw() {
    if (this.#isRedrawScheduled) return;
    this.#isRedrawScheduled = true;
    requestAnimationFrame(() => {
      this.#isRedrawScheduled = false;
      this.#draw();
    });
  }

  async #loadCountries() {
    this.#countries.lowResolution = await loadCountries("110m");
    this.requestRedraw();
    this.#countries.highResolution = await loadCountries("50m");
    this.requestRedraw();
  }

  /**
   * @param {Point} direction
   * @param {number} pixels
   */
  #pan([x, y], pixels) {
    const step = pixels / this.#transform.k;
    this.#zoom.translateBy(select(this.#canvas), x * step, y * step);
  }

  /** @returns {Point} */
  #getCenter() {
    return [this.#canvas.clientWidth / 2, this.#canvas.clientHeight / 2];
  }

  /**
   * @param {Point} screen
   * @returns {HitTestResult}
   */
  #hitTest(screen) {
    const [x, y] = screen;
    return {
      screen,
      coordinates: unprojectPoint(this.#transform.invert(screen)),
      nodeIndexes:
        this.#markers.find(
          (marker) => Math.hypot(marker.x - x, marker.y - y) < getMarkerRadius(marker) + 5,
        )?.nodeIndexes ?? [],
      member: this.#labels.find((label) => containsPoint(label, x, y))?.name,
    };
  }

  #draw() {
    const canvas = this.#canvas;
    const viewport = { ...this.#transform, width: canvas.clientWidth, height: canvas.clientHeight };
    const context = canvas.getContext("2d", { alpha: false });
    if (!context || viewport.width === 0) return;
    const [width, height] = [viewport.width, viewport.height].map((length) =>
      Math.round(length * devicePixelRatio),
    );
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);

    const style = getComputedStyle(canvas);
    /** @type {Record<string, string>} */
    const themeValues = {};
    /** @param {string} name */
    const getThemeValue = (name) => (themeValues[name] ??= style.getPropertyValue(`--${name}`));

    const { points, labels, areas, handles } = this.#scene;
    const { lowResolution, highResolution = lowResolution } = this.#countries;
    drawBasemap(context, viewport, getThemeValue, {
      countries: viewport.k < HIGH_RESOLUTION_MIN_ZOOM ? lowResolution : highResolution,
      areas,
    });
    this.#markers = clusterPoints(points, viewport);
    drawMarkers(context, getThemeValue, this.#markers);
    this.#labels = drawLabels(context, viewport, getThemeValue, labels, this.#markers);
    drawHandles(context, viewport, getThemeValue, handles);
  }
}
