// Maps the state of each resource to a status label and a severity.

/** @import { Cluster, FleetNode, Summary } from "../data/api-types.js" */
/** @import { Severity } from "../map/clustering.js" */
/** @typedef {{label: string, severity: Severity}} Health */

/** @type {Record<string, Severity | undefined>} */
const SEVERITY_BY_STATE = {
  Ready: "success",
  Applied: "success",
  Degraded: "error",
  Forbidden: "error",
  Failed: "error",
  Unknown: "error",
  Unmanaged: "neutral",
  Active: "success",
};

/**
 * Returns the health for the `state` of a placement or a grant in one member.
 * @param {string} state
 * @returns {Health}
 */
export const getStateHealth = (state) => ({
  label: state,
  severity: SEVERITY_BY_STATE[state] ?? "warning",
});

/**
 * Returns the health of a member cluster.
 * @param {Cluster} member
 * @returns {Health}
 */
export function getMemberHealth({ ready, reason, held, draining }) {
  if (!ready) return { label: reason, severity: "error" };
  if (draining || held) return { label: draining ? "Draining" : "Held", severity: "warning" };
  return { label: "Ready", severity: "success" };
}

/**
 * Returns the health of a node.
 * @param {FleetNode} node
 * @returns {Health}
 */
export function getNodeHealth({ ready, cordoned }) {
  if (!ready) return { label: "Not ready", severity: "error" };
  return cordoned
    ? { label: "Cordoned", severity: "warning" }
    : { label: "Ready", severity: "success" };
}

/**
 * Returns the overall health of a SelectiveDeployment.
 * @param {Summary & {placements: {state: string}[]}} placement
 * @returns {Health}
 */
export function getPlacementHealth({ ready, reason, placements }) {
  if (ready) return { label: "Ready", severity: "success" };
  const failing =
    placements.length === 0 || getStateHealth(placements[0].state).severity === "error";
  return { label: reason || "Pending", severity: failing ? "error" : "warning" };
}
