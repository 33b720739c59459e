// Generates the SelectiveDeployment manifest for an area drawn on the map.

/** @import { Near } from "./api-types.js" */
/** @typedef {{near: Near} | {polygon: GeoJSON.Polygon}} AreaSelector */

/**
 * Serializes `value` as JSON, which is valid YAML and keeps a name such as `no` or `1e3` a string.
 * @param {unknown} value
 */
const quoteYaml = (value) => JSON.stringify(value);

/**
 * Returns the YAML of a SelectiveDeployment that runs `workload` on the nodes in `area`.
 * @param {AreaSelector} area
 * @param {{name: string, namespace: string, image: string, count?: number}} workload
 * @returns {string}
 */
export function buildManifest(area, { name, namespace, image, count }) {
  const selector =
    "near" in area
      ? `near: {lat: ${area.near.lat}, lon: ${area.near.lon}, radiusKm: ${area.near.radiusKm}}`
      : `polygon:\n        type: Polygon\n` +
        `        coordinates: ${quoteYaml(area.polygon.coordinates)}`;
  return `apiVersion: landfall.dev/v1alpha1
kind: SelectiveDeployment
metadata:
  name: ${quoteYaml(name)}
  namespace: ${quoteYaml(namespace)}
spec:
  selectors:
    - ${selector}${count ? `\n      count: ${count}` : ""}
  replicas: PerNode
  manifests:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ${quoteYaml(name)}}
      spec:
        replicas: 1
        selector:
          matchLabels: {app: ${quoteYaml(name)}}
        template:
          metadata:
            labels: {app: ${quoteYaml(name)}}
          spec:
            containers:
              - name: main
                image: ${quoteYaml(image)}
`;
}
