// Unit tests for marker clustering, geometry and projection.
import assert from "node:assert/strict";
import { test } from "node:test";
import { geoContains } from "d3-geo";
import { createCircle, normalizePolygon } from "../../crates/server/assets/map/geometry.js";
import { clusterPoints, SEVERITIES } from "../../crates/server/assets/map/clustering.js";
import { unprojectPoint, projectCoordinates } from "../../crates/server/assets/map/projection.js";
import { buildAreaSelector } from "../../crates/server/assets/panels/area-selector.js";

/** @type {(west: number, south: number, east: number, north: number) => number[][]} */
const createRectangle = (west, south, east, north) => [
  [west, south],
  [east, south],
  [east, north],
  [west, north],
];

test("each visible node belongs to exactly one marker and is counted by severity", () => {
  let seed = 1;
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const coordinates = () => Float64Array.from({ length: 5000 }, () => 1024 * random() ** 2);
  const points = {
    x: coordinates(),
    y: coordinates(),
    severity: Uint8Array.from(coordinates(), (n) => n % SEVERITIES.length),
  };
  for (const k of [0.4, 1, 1.9, 7, 300]) {
    const markers = clusterPoints(points, { k, x: -20, y: 35, width: 800, height: 600 });
    const clustered = markers.flatMap((marker) => marker.nodeIndexes);
    const distinct = new Set(clustered);
    assert.equal(distinct.size, clustered.length);
    const visibleIndexes = [...points.x.keys()].filter(
      (i) => points.x[i] * k > 20 && points.x[i] * k < 820 && points.y[i] * k < 565,
    );
    assert.ok(visibleIndexes.length > 0 && visibleIndexes.every((index) => distinct.has(index)));
    for (const marker of markers) {
      assert.deepEqual(
        marker.severityCounts,
        SEVERITIES.map(
          (_, severity) => marker.nodeIndexes.filter((i) => points.severity[i] === severity).length,
        ),
      );
    }
  }
});

test("normalizePolygon preserves interior and holes for any winding order or closure", () => {
  const outer = createRectangle(0, 40, 10, 50);
  const hole = createRectangle(4, 44, 6, 46);
  for (const coordinates of [
    [outer, hole],
    [outer.toReversed(), hole],
    [[...outer, outer[0]], hole.toReversed()],
  ]) {
    const area = normalizePolygon({ type: "Polygon", coordinates });
    assert.deepEqual(
      [geoContains(area, [2, 42]), geoContains(area, [5, 45]), geoContains(area, [20, 42])],
      [true, false, false],
    );
  }
});

test("a polygon edge takes the shorter path across the antimeridian", () => {
  const area = normalizePolygon({
    type: "Polygon",
    coordinates: [createRectangle(170, -20, -170, -10)],
  });
  assert.deepEqual([geoContains(area, [179, -15]), geoContains(area, [0, -15])], [true, false]);
});

test("a circle from Paris to Lyon contains Orléans but not Marseille", () => {
  const selector = buildAreaSelector("circle", [
    { lat: 48.8566, lon: 2.3522 },
    { lat: 45.764, lon: 4.8357 },
  ]);
  assert.ok(selector && "near" in selector);
  assert.equal(selector.near.radiusKm, 391);
  const area = createCircle(selector.near, 391);
  assert.deepEqual(
    [geoContains(area, [1.9, 47.9]), geoContains(area, [5.37, 43.3])],
    [true, false],
  );
});

test("consecutive duplicate points count as one vertex", () => {
  assert.equal(
    buildAreaSelector("polygon", [
      { lat: 1, lon: 1 },
      { lat: 2, lon: 2 },
      { lat: 2, lon: 2 },
    ]),
    undefined,
  );
});

test("unprojectPoint inverts projectCoordinates", () => {
  assert.deepEqual(unprojectPoint(projectCoordinates({ lat: -33.8688, lon: 151.2093 })), {
    lat: -33.8688,
    lon: 151.2093,
  });
});

test("a pole is projected within the map bounds", () => {
  assert.ok(projectCoordinates({ lat: 90, lon: 0 }).every((n) => n >= 0 && n <= 1024));
});
