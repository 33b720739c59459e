// Panel for one member cluster: its health, placements and nodes.
import { describeError } from "../data/api.js";
import { setChildren, createElement } from "../ui/dom.js";
import { formatLastContact, formatNumber, formatLocation, formatCount } from "../ui/format.js";
import { getMemberHealth, getNodeHealth, getStateHealth } from "../ui/health.js";
import {
  createBadge,
  createChips,
  createEmptyState,
  createSection,
  createPanelHeader,
  createAlert,
  createList,
} from "../ui/components.js";
import { buildPlacementUrl } from "../ui/routes.js";

/** @import { Cluster, Placement } from "../data/api-types.js" */

/**
 * Returns the labels of `member` as `key=value`, omitting `landfall.dev/` labels other than
 * `landfall.dev/restricted`.
 * @param {Cluster} member
 * @returns {string[]}
 */
export const formatLabels = ({ labels }) =>
  Object.entries(labels).flatMap(([key, value]) =>
    key.startsWith("landfall.dev/") && key !== "landfall.dev/restricted" ? [] : `${key}=${value}`,
  );

/**
 * Creates the panel for the member `name`.
 * @param {import("../data/fleet-store.js").FleetStore} fleet
 * @param {import("../map/fleet-map.js").FleetMap} map
 * @param {string} name
 * @returns {import("./panel.js").Panel}
 */
export function createMemberPanel(fleet, map, name) {
  const summary = createElement("div", { class: "stack" });
  const placementList = createElement("div");
  const nodeList = createElement("div");

  async function renderPlacements() {
    try {
      /** @type {Placement[]} */
      const placements = await fleet.api.list("placements", { cluster: name });
      const list = createList(placements, ({ placements: [status], ...placement }) => ({
        title: placement.name,
        href: buildPlacementUrl(placement),
        trailing: createBadge(getStateHealth(status.state)),
        details: [
          `${placement.namespace} · ${formatNumber(status.readyPods)} of ` +
            `${formatCount(status.desiredPods, "pod")}`,
        ],
      }));
      setChildren(placementList, placements.length > 0 && createSection("Placements", list));
    } catch (error) {
      setChildren(placementList, createAlert("error", describeError(error)));
    }
  }

  /** @param {import("../data/fleet-store.js").Invalidation} [invalidation] */
  function refresh(invalidation) {
    if (!invalidation) map.fitBounds(({ cluster }) => cluster === name);
    if (!invalidation || invalidation.all || invalidation.namespaces.size > 0)
      void renderPlacements();
    const member = fleet.clusters.find((member) => member.name === name);
    const nodes = fleet.nodes.filter(({ cluster }) => cluster === name);
    nodes.sort((a, b) => Number(a.ready) - Number(b.ready));
    const list = createList(nodes, (node) => {
      const [cpu, memory] = [node.room.cpuMillis / 1000, node.room.memoryBytes / 2 ** 30].map(
        (n) => +n.toFixed(1),
      );
      return {
        title: node.name,
        trailing: createBadge(getNodeHealth(node)),
        details: [
          `${formatLocation(node.place)} · ${cpu} CPU and ${memory} GiB free`,
          node.place.problem,
        ],
      };
    });
    setChildren(nodeList, nodes.length > 0 && createSection("Nodes", list));
    setChildren(
      summary,
      member
        ? renderMemberSummary(member)
        : [
            createPanelHeader(name),
            createEmptyState(
              "Member not found",
              "The member was removed, or you lack permission to view it.",
            ),
          ],
    );
  }

  return {
    element: createElement("div", { class: "stack" }, summary, placementList, nodeList),
    refresh,
  };
}

/** @param {Cluster} member */
function renderMemberSummary(member) {
  const labels = formatLabels(member);
  const entries = Object.entries({
    Location: member.place,
    Version: member.version,
    Nodes: `${formatNumber(member.readyNodes)} of ${formatNumber(member.nodes)} ready`,
    "Last contact": formatLastContact(member),
    Labels: labels.length > 0 && createChips(labels),
  });
  return [
    createPanelHeader(member.name, getMemberHealth(member)),
    !member.ready && createAlert("error", member.message),
    createElement(
      "dl",
      { class: "properties" },
      entries.flatMap(([term, value]) =>
        value ? [createElement("dt", {}, term), createElement("dd", {}, value)] : [],
      ),
    ),
  ];
}
