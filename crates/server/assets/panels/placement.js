// Panel for one SelectiveDeployment: its areas, its selected nodes, and the reason that each other
// node was not selected.
import { describeError, encodePath } from "../data/api.js";
import { setChildren, createElement } from "../ui/dom.js";
import { formatNumber, formatCount, formatSelector, formatRelativeTime } from "../ui/format.js";
import { getPlacementHealth, getStateHealth } from "../ui/health.js";
import {
  createBadge,
  createChips,
  createSection,
  createPanelHeader,
  createAlert,
  createList,
  createReadyStat,
} from "../ui/components.js";
import { buildMemberUrl } from "../ui/routes.js";

/** @import { Explanation, PlacementDetail } from "../data/api-types.js" */

const MAX_EXPLAINED_MEMBERS = 200;

/**
 * Creates the panel for the SelectiveDeployment `namespace`/`name`.
 * @param {import("../data/fleet-store.js").FleetStore} fleet
 * @param {import("../map/fleet-map.js").FleetMap} map
 * @param {string} namespace
 * @param {string} name
 * @returns {import("./panel.js").Panel}
 */
export function createPlacementPanel(fleet, map, namespace, name) {
  const element = createElement(
    "div",
    { class: "stack" },
    createPanelHeader(name),
    createElement("p", { class: "muted" }, "Loading…"),
  );
  const route = encodePath("placements", namespace, name);
  // Sequence numbers that discard out-of-order responses.
  let lastRequestId = 0;
  let lastRenderedId = 0;

  /** @param {import("../data/fleet-store.js").Invalidation} [invalidation] */
  async function refresh(invalidation) {
    if (
      invalidation &&
      !invalidation.all &&
      !invalidation.clusters &&
      !invalidation.namespaces.has(namespace)
    )
      return;
    const requestId = ++lastRequestId;
    const explainRequest = fleet.api.get(`${route}/explain`, {
      limit: String(MAX_EXPLAINED_MEMBERS),
    });
    const response = await Promise.all([fleet.api.get(route), explainRequest]).catch(describeError);
    if (requestId < lastRenderedId) return;
    const isFirstResponse = lastRenderedId === 0;
    lastRenderedId = requestId;
    if (typeof response === "string") {
      map.setHighlight();
      map.setAreas();
      return setChildren(element, createPanelHeader(name), createAlert("error", response));
    }

    /** @type {[PlacementDetail, {items: Explanation[], continue: string | null}]} */
    const [detail, explanations] = response;
    const selectedNodes = new Map(
      detail.placements.map(({ cluster, selected }) => [
        cluster,
        new Set(selected.map((node) => node.name)),
      ]),
    );
    const members = new Map(explanations.items.map((member) => [member.cluster, member]));
    map.setHighlight({
      selectedNodes,
      getReason: ({ cluster, name }) => {
        const member = members.get(cluster);
        return (member?.nodes.find((node) => node.name === name) ?? member)?.message;
      },
    });
    map.setAreas(detail.areas, detail.excluded);
    if (isFirstResponse)
      map.fitBounds(({ cluster }) => selectedNodes.size === 0 || selectedNodes.has(cluster));
    setChildren(
      element,
      renderPlacement(detail),
      renderUnselected(explanations.items),
      explanations.continue &&
        createAlert(
          "neutral",
          `Showing ${MAX_EXPLAINED_MEMBERS} members. Run landfall explain for the full list.`,
        ),
    );
  }

  return { element, refresh, close: () => void (lastRenderedId = Infinity) };
}

/** @param {PlacementDetail} detail */
function renderPlacement(detail) {
  const health = getPlacementHealth(detail);
  const selectors = (detail.selectors.length > 0 ? detail.selectors : [{}]).map(formatSelector);
  const exclusions = detail.exclude.map((area) => formatSelector(area).replace("All", "No"));
  const members = createList(detail.placements, (member) => {
    const statusParts = [
      `${formatNumber(member.readyPods)} of ${formatCount(member.desiredPods, "pod")}`,
      member.revision && `revision ${member.revision}`,
      member.stage && `stage ${member.stage}`,
      member.lastContact && `last contact ${formatRelativeTime(member.lastContact)}`,
    ];
    return {
      title: member.cluster,
      href: buildMemberUrl(member.cluster),
      trailing: createBadge(getStateHealth(member.state)),
      details: [
        statusParts.filter(Boolean).join(" · "),
        member.message,
        createChips(member.selected.map(({ name }) => name)),
      ],
    };
  });
  return [
    createPanelHeader(`${detail.namespace}/${detail.name}`, health),
    !detail.ready && !!detail.message && createAlert(health.severity, detail.message),
    createElement(
      "div",
      { class: "columns" },
      createReadyStat("Pods", detail.readyPods, detail.desiredPods),
      createReadyStat("Members", detail.readyClusters, detail.clusters),
      createReadyStat(`Revision ${detail.revision}`, detail.updatedClusters, detail.clusters),
    ),
    !!detail.phase &&
      detail.phase !== "Complete" &&
      createAlert("warning", `Rollout: ${detail.phase}`),
    createSection(
      "Selection",
      ...[...selectors, ...exclusions].map((text) => createElement("p", {}, text)),
    ),
    detail.placements.length > 0 && createSection("Members", members),
  ];
}

/**
 * Lists the members and nodes that were not selected, grouped by reason, most frequent first.
 * @param {Explanation[]} members
 */
function renderUnselected(members) {
  /** @type {Map<string, {step?: string, message: string, noun: string, names: string[]}>} */
  const reasons = new Map();
  for (const member of members) {
    const isMemberExcluded = member.nodes.length === 0 && member.step;
    const noun = isMemberExcluded ? "member" : "node";
    const unselected = isMemberExcluded
      ? [{ ...member, name: member.cluster }]
      : member.nodes.filter(({ selected }) => !selected);
    for (const { step, message, name } of unselected) {
      const reason = reasons.get(noun + message) ?? { step, message, noun, names: [] };
      reason.names.push(name);
      reasons.set(noun + message, reason);
    }
  }
  const sortedReasons = [...reasons.values()].sort((a, b) => b.names.length - a.names.length);
  const list = createList(sortedReasons, ({ step, message, noun, names }) => ({
    title: formatCount(names.length, noun),
    trailing: step && createBadge({ label: step, severity: "neutral" }),
    details: [message, createChips(names, 3)],
  }));
  return sortedReasons.length > 0 && createSection("Not selected", list);
}
