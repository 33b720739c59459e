// The dashboard's npm imports. vendor.js bundles this module, and the type checker reads it instead
// of the bundle.
export { geoArea, geoCircle, geoDistance, geoMercator, geoPath } from "d3-geo";
export { select } from "d3-selection";
export { zoom, zoomIdentity } from "d3-zoom";
export { feature } from "topojson-client";
