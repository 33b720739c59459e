// Draws the basemap (water, land and country labels) and the selector areas.

/** @import { Viewport } from "./clustering.js" */
/** @import { Country, Shape } from "./projection.js" */
/** @typedef {(name: string) => string} ThemeLookup reads the CSS custom property `name` */

/**
 * The region that a selector covers: the intersection of its countries and its shapes.
 * @typedef {{countries: string[], shapes: Shape[], excluded: boolean}} Area
 */

/**
 * Draws the visible countries, their labels and the selector areas.
 * @param {CanvasRenderingContext2D} context
 * @param {Viewport} viewport
 * @param {ThemeLookup} getThemeValue
 * @param {{countries: Country[], areas: Area[]}} layers
 * @returns {void}
 */
export function drawBasemap(context, viewport, getThemeValue, { countries, areas }) {
  const visible = countries.filter(({ box }) => isVisible(box, viewport));
  context.fillStyle = getThemeValue("map-water");
  context.fillRect(0, 0, viewport.width, viewport.height);

  context.save();
  context.transform(viewport.k, 0, 0, viewport.k, viewport.x, viewport.y);
  context.lineJoin = "round";
  context.lineWidth = 1 / viewport.k;
  context.fillStyle = getThemeValue("map-land");
  context.strokeStyle = getThemeValue("map-border");
  for (const { path } of visible) context.fill(path);
  for (const { path } of visible) context.stroke(path);
  context.lineWidth = 1.5 / viewport.k;
  for (const area of areas) drawArea(context, getThemeValue, area, visible);
  context.restore();

  context.font = `500 11px ${getThemeValue("font")}`;
  context.textAlign = "center";
  context.fillStyle = getThemeValue("map-label");
  for (const { name, center, area } of visible) {
    if (viewport.k < 3 || area * viewport.k ** 2 < 30 * (name.length + 4) ** 2 + 6000) continue;
    context.fillText(
      name.toUpperCase(),
      center[0] * viewport.k + viewport.x,
      center[1] * viewport.k + viewport.y,
    );
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {ThemeLookup} getThemeValue
 * @param {Area} area
 * @param {Country[]} countries
 */
function drawArea(context, getThemeValue, area, countries) {
  const layers = area.shapes.map(({ path }) => path);
  if (area.countries.length > 0) {
    const land = new Path2D();
    for (const { code, path } of countries) if (area.countries.includes(code)) land.addPath(path);
    layers.unshift(land);
  }
  const topLayer = layers.pop();
  if (!topLayer) return;
  context.save();
  for (const layer of layers) context.clip(layer);
  context.strokeStyle = context.fillStyle = getThemeValue(area.excluded ? "error" : "selected");
  context.globalAlpha = 0.75;
  context.stroke(topLayer);
  context.globalAlpha = 0.14;
  context.fill(topLayer);
  context.restore();
}

/**
 * @param {import("./projection.js").BoundingBox} box
 * @param {Viewport} viewport
 */
function isVisible([[left, top], [right, bottom]], { k, x, y, width, height }) {
  const isTooSmall = (right - left + bottom - top) * k < 2;
  return (
    !isTooSmall &&
    right * k + x > 0 &&
    left * k + x < width &&
    bottom * k + y > 0 &&
    top * k + y < height
  );
}
