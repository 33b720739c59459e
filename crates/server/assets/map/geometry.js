// Converts the circles and polygons of selectors to d3 geometry.
import { geoArea, geoCircle, geoDistance } from "../vendor/libraries.js";

const EARTH_RADIUS_KM = 6371.0088;

/** @typedef {{lat: number, lon: number}} Coordinates */

/**
 * Returns the great-circle distance between `a` and `b` in kilometers.
 * @param {Coordinates} a
 * @param {Coordinates} b
 * @returns {number}
 */
export function computeDistanceKm(a, b) {
  return geoDistance([a.lon, a.lat], [b.lon, b.lat]) * EARTH_RADIUS_KM;
}

/**
 * Returns a polygon that approximates a geodesic circle.
 * @param {Coordinates} center
 * @param {number} radiusKm
 * @returns {GeoJSON.Polygon}
 */
export function createCircle({ lat, lon }, radiusKm) {
  const degrees = Math.min(179.9, (radiusKm / EARTH_RADIUS_KM) * (180 / Math.PI));
  return geoCircle().center([lon, lat]).radius(degrees).precision(2)();
}

/**
 * Closes and rewinds the rings of `polygon`. Landfall accepts open rings and either winding order;
 * d3 requires closed rings and a clockwise exterior ring.
 * @param {import("../data/api-types.js").Polygon} polygon
 * @returns {GeoJSON.MultiPolygon}
 */
export function normalizePolygon(polygon) {
  const geometry = polygon.type === "Feature" ? polygon.geometry : polygon;
  const polygons = geometry.type === "Polygon" ? [geometry.coordinates] : geometry.coordinates;
  const coordinates = polygons.map((rings) =>
    rings.map((vertices, index) => {
      const ring = densifyRing(vertices);
      const clockwise = geoArea({ type: "Polygon", coordinates: [ring] }) < 2 * Math.PI;
      return clockwise === (index === 0) ? ring : ring.reverse();
    }),
  );
  return { type: "MultiPolygon", coordinates };
}

/**
 * Returns a closed ring with segments of at most one degree. GeoJSON edges are linear in longitude
 * and latitude and d3 edges are great-circle arcs; short segments make the difference negligible.
 * @param {GeoJSON.Position[]} vertices
 */
function densifyRing(vertices) {
  const ring = vertices.flatMap(([lon, lat], index) => {
    const [nextLon, nextLat] = vertices[(index + 1) % vertices.length];
    const deltaLon = ((nextLon - lon + 540) % 360) - 180;
    const deltaLat = nextLat - lat;
    const steps = Math.ceil(Math.hypot(deltaLon, deltaLat));
    return Array.from({ length: steps }, (_, step) => [
      lon + (deltaLon * step) / steps,
      lat + (deltaLat * step) / steps,
    ]);
  });
  return [...ring, ring[0] ?? vertices[0]];
}
