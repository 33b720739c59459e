// Dashboard entry point: connects the fleet store, the map and the hash router.
import { ApiClient } from "./data/api.js";
import { FleetStore } from "./data/fleet-store.js";
import { clearToken, saveToken, loadToken, consumeUrlToken } from "./data/session.js";
import { FleetMap } from "./map/fleet-map.js";
import { createMemberPanel } from "./panels/member.js";
import { createOverviewPanel } from "./panels/overview.js";
import { createPlacementPanel } from "./panels/placement.js";
import { createPlannerPanel } from "./panels/planner.js";
import { createAccessTable, createMembersTable, createPlacementsTable } from "./panels/tables.js";
import { setChildren, getElement } from "./ui/dom.js";
import { createBadge } from "./ui/components.js";
import { parseRoute } from "./ui/routes.js";
import { initializeTheme } from "./ui/theme.js";

const TABLE_FACTORIES = new Map([
  ["members", createMembersTable],
  ["placements", createPlacementsTable],
  ["access", createAccessTable],
]);

consumeUrlToken();
const fleet = new FleetStore(new ApiClient(loadToken()));
const map = new FleetMap();
/** @type {import("./panels/panel.js").Panel | undefined} */
let panel;
/** @type {Date | undefined} */
let disconnectedAt;

function renderRoute() {
  const [tab, kind, ...names] = parseRoute(location.hash);
  const createTable = TABLE_FACTORIES.get(tab);
  panel?.close?.();
  map.setDrawingTool();
  map.setAreas();
  map.setHighlight();

  if (createTable) panel = createTable(fleet);
  else if (kind === "member" && names.length === 1) panel = createMemberPanel(fleet, map, names[0]);
  else if (kind === "placement" && names.length === 2)
    panel = createPlacementPanel(fleet, map, names[0], names[1]);
  else panel = kind === "plan" ? createPlannerPanel(fleet, map) : createOverviewPanel(fleet);

  const focusWasInside =
    getElement("panel").contains(document.activeElement) ||
    getElement("table-view").contains(document.activeElement);
  setChildren(getElement("panel"), !createTable && panel.element);
  setChildren(getElement("table-view"), createTable && panel.element);
  getElement("table-view").hidden = !createTable;
  for (const id of ["panel", "map", "zoom", "legend"]) getElement(id).hidden = !!createTable;
  for (const anchor of getElement("tabs").querySelectorAll("a")) {
    anchor.ariaCurrent = anchor.hash === `#/${createTable ? tab : "map"}` ? "page" : null;
  }
  if (focusWasInside) getElement("panel").focus();
  panel.refresh();
}

/** @param {import("./data/fleet-store.js").Invalidation} invalidation */
function handleRefresh(invalidation) {
  map.setFleet(fleet.clusters, fleet.nodes);
  if (panel) return panel.refresh(invalidation);
  document.body.classList.add("authenticated");
  map.fitBounds();
  renderRoute();
}

/** @param {import("./data/fleet-store.js").ConnectionState} connection */
function handleConnectionChange(connection) {
  disconnectedAt = connection.state === "disconnected" ? (disconnectedAt ?? new Date()) : undefined;
  getElement("connection-error").hidden = connection.state !== "disconnected";
  if (connection.state === "unauthorized") return showSignIn(connection.message);
  const label = connection.state === "live" ? "Live" : "Disconnected";
  if (getElement("connection-status").textContent !== label)
    setChildren(
      getElement("connection-status"),
      createBadge({ label, severity: disconnectedAt ? "error" : "success" }),
    );
  if (connection.state === "disconnected") {
    const stalenessNote = panel
      ? ` Showing data from ${disconnectedAt?.toLocaleTimeString()}.`
      : "";
    setChildren(
      getElement("connection-error"),
      `${connection.message}${stalenessNote} Reconnecting…`,
    );
  }
}

/** @param {string} errorMessage */
function showSignIn(errorMessage) {
  panel?.close?.();
  panel = undefined;
  map.setFleet([], []);
  map.setAreas();
  document.body.classList.remove("authenticated");
  setChildren(getElement("connection-status"));
  setChildren(getElement("sign-in-error"), errorMessage);
  getElement("sign-in-error").hidden = !loadToken();
  clearToken();
  getElement("sign-in").hidden = getElement("map").hidden = false;
  getElement("token").focus();
}

getElement("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  saveToken(/** @type {HTMLInputElement} */ (getElement("token")).value);
  location.reload();
});
getElement("sign-out").addEventListener("click", () => {
  clearToken();
  location.reload();
});
addEventListener("hashchange", () => {
  if (consumeUrlToken()) location.reload();
  else if (panel) renderRoute();
});
initializeTheme(() => map.requestRedraw());
await fleet.watch(handleRefresh, handleConnectionChange);
