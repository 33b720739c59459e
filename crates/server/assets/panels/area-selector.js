// Converts the points that the user clicked to a circle or polygon selector.
import { computeDistanceKm } from "../map/geometry.js";

/** @import { Coordinates } from "../data/api-types.js" */

/**
 * Returns the selector that `points` define, or undefined if there are too few points.
 * @param {"circle" | "polygon"} kind
 * @param {Coordinates[]} points a circle's center and an edge point, or a polygon's vertices
 * @returns {import("../data/manifest.js").AreaSelector | undefined}
 */
export function buildAreaSelector(kind, points) {
  if (kind === "circle") {
    const [center, edge] = points;
    return (
      edge && {
        near: { ...center, radiusKm: Math.max(1, Math.round(computeDistanceKm(center, edge))) },
      }
    );
  }
  // Drop consecutive duplicates, which a double click produces.
  const vertices = points.filter(
    (point, index) => index === 0 || computeDistanceKm(point, points[index - 1]) > 0,
  );
  if (vertices.length < 3) return undefined;
  return {
    polygon: {
      type: "Polygon",
      coordinates: [[...vertices, vertices[0]].map(({ lon, lat }) => [lon, lat])],
    },
  };
}
