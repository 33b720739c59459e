// Fleet overview panel: totals, members that are not ready, and the list of SelectiveDeployments.
import { hasCoordinates } from "../map/fleet-map.js";
import { setChildren, createElement } from "../ui/dom.js";
import { formatNumber, formatCount } from "../ui/format.js";
import { getMemberHealth, getPlacementHealth } from "../ui/health.js";
import {
  createBadge,
  createEmptyState,
  createSection,
  createAlert,
  createList,
  createReadyStat,
} from "../ui/components.js";
import { buildMemberUrl, buildPlacementUrl } from "../ui/routes.js";
import { createMatcher } from "../ui/table.js";

/**
 * Creates the placeholder for an empty member list.
 * @returns {HTMLElement}
 */
export const createMembersEmptyState = () =>
  createEmptyState(
    "No members found",
    "Add one with ",
    createElement("code", {}, "landfall join"),
    ", or request the viewer role.",
  );

/**
 * Creates the placeholder for an empty placement list.
 * @returns {HTMLElement}
 */
export const createPlacementsEmptyState = () =>
  createEmptyState("No placements found", "Apply a SelectiveDeployment, or draw one on the map.");

/**
 * Creates the fleet overview panel.
 * @param {import("../data/fleet-store.js").FleetStore} fleet
 * @returns {import("./panel.js").Panel}
 */
export function createOverviewPanel(fleet) {
  const summary = createElement("div", { class: "stack" });
  const list = createElement("div");
  const label = "Filter placements";
  const search = createElement("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    oninput: renderPlacements,
  });

  function renderPlacements() {
    const matches = createMatcher(search.value);
    const matching = fleet.placements.filter(({ namespace, name }) =>
      matches(`${namespace}/${name}`),
    );
    matching.sort(
      (a, b) =>
        Number(a.ready) - Number(b.ready) || (a.namespace + a.name < b.namespace + b.name ? -1 : 1),
    );
    search.hidden = fleet.placements.length === 0;
    if (search.hidden) return setChildren(list, createPlacementsEmptyState());
    const placementList = createList(matching, (placement) => ({
      title: placement.name,
      href: buildPlacementUrl(placement),
      trailing: createBadge(getPlacementHealth(placement)),
      details: [
        `${placement.namespace} · ${formatNumber(placement.readyPods)} of ` +
          `${formatCount(placement.desiredPods, "pod")}` +
          ` · ${formatCount(placement.clusters, "member")}`,
      ],
    }));
    setChildren(
      list,
      matching.length > 0
        ? placementList
        : createElement("p", { class: "empty-state" }, "No results."),
    );
  }

  function refresh() {
    const { clusters, nodes, placements } = fleet;
    /** @type {(label: string, items: {ready: boolean}[]) => HTMLElement} */
    const createStat = (label, items) =>
      createReadyStat(label, items.filter((item) => item.ready).length, items.length);
    const notReadyMembers = clusters.filter((member) => !member.ready);
    const unlocatedNodeCount = nodes.filter(({ place }) => !hasCoordinates(place)).length;
    const notReadyList = createList(notReadyMembers, (member) => ({
      title: member.name,
      href: buildMemberUrl(member.name),
      trailing: createBadge(getMemberHealth(member)),
      details: [],
    }));
    setChildren(
      summary,
      clusters.length === 0
        ? createMembersEmptyState()
        : createElement(
            "div",
            { class: "columns" },
            createStat("Members", clusters),
            createStat("Nodes", nodes),
            createStat("Placements", placements),
          ),
      unlocatedNodeCount > 0 &&
        createAlert(
          "neutral",
          `Not shown because coordinates are missing: ${formatCount(unlocatedNodeCount, "node")}.`,
        ),
      notReadyMembers.length > 0 && createSection("Not ready", notReadyList),
    );
    renderPlacements();
  }

  const planLink = createElement("a", { class: "button", href: "#/map/plan" }, "Plan a placement");
  const title = createElement(
    "header",
    { class: "space-between" },
    createElement("h1", {}, "Fleet"),
    planLink,
  );
  return {
    element: createElement(
      "div",
      { class: "stack" },
      title,
      summary,
      createSection("Placements", search, list),
    ),
    refresh,
  };
}
