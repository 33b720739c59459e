// Mercator projection onto a square. Geometry is projected once; zooming only scales the result.
import { feature, geoMercator, geoPath } from "../vendor/libraries.js";

/** Side length of the projected square. Large because canvas paths use single-precision floats. */
export const MAP_SIZE = 1024;

/** @typedef {[number, number]} Point */
/** @typedef {[Point, Point]} BoundingBox */
/** @typedef {{path: Path2D, box: BoundingBox}} Shape */
/** @typedef {Shape & {code: string, name: string, center: Point, area: number}} Country */

const projection = geoMercator()
  .scale(MAP_SIZE / (2 * Math.PI))
  .translate([MAP_SIZE / 2, MAP_SIZE / 2])
  .precision(0.01);
const pathGenerator = geoPath(projection).digits(5);

/**
 * Converts geographic coordinates to a projected point.
 * @param {{lat: number, lon: number}} coordinates
 * @returns {Point}
 */
export function projectCoordinates({ lat, lon }) {
  // Clamp the latitude: the Mercator projection is undefined at the poles.
  return /** @type {Point} */ (projection([lon, Math.max(-85, Math.min(85, lat))]));
}

/**
 * Converts a projected `point` to geographic coordinates, rounded to four decimals.
 * @param {Point} point
 * @returns {{lat: number, lon: number}}
 */
export function unprojectPoint(point) {
  const [lon, lat] = projection.invert?.(point) ?? [0, 0];
  return { lat: Number(lat.toFixed(4)), lon: Number(lon.toFixed(4)) };
}

/**
 * Projects `geometry` to a canvas path and its bounding box.
 * @param {GeoJSON.Geometry} geometry
 * @returns {Shape}
 */
export function projectGeometry(geometry) {
  return { path: new Path2D(pathGenerator(geometry) ?? ""), box: pathGenerator.bounds(geometry) };
}

/**
 * Fetches and projects the Natural Earth country outlines at `scale`.
 * @param {"110m" | "50m"} scale
 * @returns {Promise<Country[]>}
 */
export async function loadCountries(scale) {
  const response = await fetch(new URL(`../vendor/countries-${scale}.json`, import.meta.url));
  const atlas = await response.json();
  /** @type {GeoJSON.Feature<GeoJSON.Polygon | GeoJSON.MultiPolygon, {name: string}>[]} */
  const features = /** @type {any} */ (feature(atlas, atlas.objects.countries)).features;
  // Emit one entry per polygon, so that off-screen polygons are culled and the label is on the
  // largest polygon.
  return features.flatMap(({ id, geometry, properties }) =>
    (geometry.type === "Polygon" ? [geometry.coordinates] : geometry.coordinates)
      .map((coordinates) => {
        /** @type {GeoJSON.Polygon} */
        const polygon = { type: "Polygon", coordinates };
        return {
          ...projectGeometry(polygon),
          code: String(id),
          center: pathGenerator.centroid(polygon),
          area: pathGenerator.area(polygon),
        };
      })
      .sort((a, b) => b.area - a.area)
      .map((polygon, index) => ({ ...polygon, name: index === 0 ? properties.name : "" })),
  );
}

/**
 * Returns the bounding box of `points`, or undefined if `points` is empty.
 * @param {Point[]} points
 * @returns {BoundingBox | undefined}
 */
export function computeBoundingBox(points) {
  if (points.length === 0) return undefined;
  let left = Infinity;
  let top = Infinity;
  let right = -Infinity;
  let bottom = -Infinity;
  for (const [x, y] of points) {
    left = Math.min(left, x);
    right = Math.max(right, x);
    top = Math.min(top, y);
    bottom = Math.max(bottom, y);
  }
  return [
    [left, top],
    [right, bottom],
  ];
}
