// Grid-based clustering of the nodes in the viewport into non-overlapping markers.

/** Severities in ascending order of priority. */
export const SEVERITIES = /** @type {const} */ ([
  "neutral",
  "success",
  "selected",
  "warning",
  "error",
]);

/** @typedef {typeof SEVERITIES[number]} Severity */
/**
 * The canvas size and zoom transform: screen position = projected position * k + (x, y).
 * @typedef {{k: number, x: number, y: number, width: number, height: number}} Viewport
 */

/**
 * @typedef {object} ClusterMarker
 * @property {number} x in screen pixels
 * @property {number} y
 * @property {number[]} nodeIndexes
 * @property {number[]} severityCounts node count for each entry of SEVERITIES
 */

/**
 * The projected position and SEVERITIES index of each node.
 * @typedef {{x: Float64Array, y: Float64Array, severity: Uint8Array}} NodePoints
 */

/** Minimum distance between markers, in pixels. */
export const MIN_MARKER_SPACING = 30;

/**
 * Groups the `points` in `viewport` into cluster markers.
 * @param {NodePoints} points
 * @param {Viewport} viewport
 * @returns {ClusterMarker[]}
 */
export function clusterPoints(points, viewport) {
  // The grid is aligned to projected coordinates and the cell size halves at each zoom level, so
  // markers are stable while panning.
  const cellSize = MIN_MARKER_SPACING / 2 ** Math.floor(Math.log2(viewport.k));
  const [left, top] = [-viewport.x, -viewport.y].map(
    (edge) => Math.floor(edge / viewport.k / cellSize) - 1,
  );
  const [columns, rows] = [viewport.width, viewport.height].map(
    (length) => Math.ceil(length / viewport.k / cellSize) + 3,
  );

  /** @type {(ClusterMarker | undefined)[]} */
  const cells = new Array(columns * rows).fill(undefined);
  for (let index = 0; index < points.x.length; index++) {
    const column = Math.floor(points.x[index] / cellSize) - left;
    const row = Math.floor(points.y[index] / cellSize) - top;
    if (column < 0 || column >= columns || row < 0 || row >= rows) continue;
    const cell = (cells[row * columns + column] ??= {
      x: 0,
      y: 0,
      nodeIndexes: [],
      severityCounts: SEVERITIES.map(() => 0),
    });
    cell.x += points.x[index];
    cell.y += points.y[index];
    cell.nodeIndexes.push(index);
    cell.severityCounts[points.severity[index]]++;
  }
  for (const cell of cells) {
    if (!cell) continue;
    cell.x = (cell.x / cell.nodeIndexes.length) * viewport.k + viewport.x;
    cell.y = (cell.y / cell.nodeIndexes.length) * viewport.k + viewport.y;
  }
  return mergeAdjacentMarkers(cells, columns);
}

/**
 * Merges each marker into a larger one in an adjacent cell if the two would overlap.
 * @param {(ClusterMarker | undefined)[]} cells
 * @param {number} columns
 */
function mergeAdjacentMarkers(cells, columns) {
  const neighborOffsets = [
    -columns - 1,
    -columns,
    -columns + 1,
    -1,
    1,
    columns - 1,
    columns,
    columns + 1,
  ];
  const largestFirst = cells
    .flatMap((cell, index) => (cell ? [{ index, size: cell.nodeIndexes.length }] : []))
    .sort((a, b) => b.size - a.size);
  const merged = [];
  for (const { index } of largestFirst) {
    const cell = cells[index];
    if (!cell) continue;
    for (const offset of neighborOffsets) {
      const neighbor = cells[index + offset];
      if (!neighbor || Math.hypot(neighbor.x - cell.x, neighbor.y - cell.y) >= MIN_MARKER_SPACING)
        continue;
      cell.nodeIndexes = cell.nodeIndexes.concat(neighbor.nodeIndexes);
      cell.severityCounts = cell.severityCounts.map(
        (count, severity) => count + neighbor.severityCounts[severity],
      );
      cells[index + offset] = undefined;
    }
    merged.push(cell);
  }
  return merged;
}
