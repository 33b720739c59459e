// Builds and parses the dashboard's URL fragments.
import { encodePath } from "../data/api.js";

/**
 * Returns the URL fragment of the panel for the member `name`.
 * @param {string} name
 * @returns {string}
 */
export const buildMemberUrl = (name) => `#/map/member/${encodePath(name)}`;

/**
 * Returns the URL fragment of the panel for `placement`.
 * @param {{namespace: string, name: string}} placement
 * @returns {string}
 */
export const buildPlacementUrl = ({ namespace, name }) =>
  `#/map/placement/${encodePath(namespace, name)}`;

/**
 * Returns the decoded path segments of `hash`. A malformed `hash` yields no segments, which routes
 * to the map.
 * @param {string} hash
 * @returns {string[]}
 */
export function parseRoute(hash) {
  try {
    return hash.startsWith("#/") ? hash.slice(2).split("/").map(decodeURIComponent) : [];
  } catch {
    return [];
  }
}
