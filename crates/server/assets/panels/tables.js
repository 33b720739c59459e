// The Members, Placements and Access table views.
import { createElement } from "../ui/dom.js";
import { formatLastContact, formatNumber, formatRelativeTime } from "../ui/format.js";
import { getMemberHealth, getPlacementHealth, getStateHealth } from "../ui/health.js";
import { createBadge, createChips, createEmptyState } from "../ui/components.js";
import { buildMemberUrl, buildPlacementUrl } from "../ui/routes.js";
import { Table } from "../ui/table.js";
import { formatLabels } from "./member.js";
import { createMembersEmptyState, createPlacementsEmptyState } from "./overview.js";

/** @import { FleetStore } from "../data/fleet-store.js" */
/** @import { Cluster, Grant, Placement } from "../data/api-types.js" */
/** @import { Health } from "../ui/health.js" */
/** @import { Column } from "../ui/table.js" */
/** @import { Panel } from "./panel.js" */

/**
 * @template Row
 * @param {string} title
 * @param {Column<Row>[]} columns
 * @param {HTMLElement} emptyState
 * @param {() => Row[]} getRows
 * @returns {Panel}
 */
const createTablePanel = (title, columns, emptyState, getRows) => {
  const table = new Table(title, columns, emptyState);
  /** @type {unknown} */
  let renderedRows;
  return {
    element: table.element,
    refresh: () => void (getRows() !== renderedRows && table.setRows((renderedRows = getRows()))),
  };
};

/** @type {<Row extends {name: string}>(getUrl: (row: Row) => string) => Column<Row>} */
const createNameColumn = (getUrl) => ({
  title: "Name",
  value: ({ name }) => name,
  cell: (row) => createElement("a", { href: getUrl(row) }, row.name),
});

/** @type {<Row>(getHealth: (row: Row) => Health) => Column<Row>} */
const createStateColumn = (getHealth) => ({
  title: "State",
  value: (row) => getHealth(row).label,
  cell: (row) => createBadge(getHealth(row)),
});

/** @type {<Row>(title: string, getTexts: (row: Row) => string[]) => Column<Row>} */
const createChipsColumn = (title, getTexts) => ({
  title,
  value: (row) => getTexts(row).join(" "),
  cell: (row) => createChips(getTexts(row), 4),
});

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => [ready: number, total: number]} getCounts
 * @returns {Column<Row>}
 */
const createReadyColumn = (title, getCounts) => ({
  title,
  value: (row) => getCounts(row)[0],
  cell: (row) => getCounts(row).map(formatNumber).join("\u00a0/\u00a0"),
});

/** @type {Column<{ready: boolean, message: string}>} */
const messageColumn = { title: "Message", value: ({ ready, message }) => (ready ? "" : message) };

/**
 * Creates the table of member clusters.
 * @param {FleetStore} fleet
 * @returns {Panel}
 */
export function createMembersTable(fleet) {
  /** @type {Column<Cluster>[]} */
  const columns = [
    createNameColumn(({ name }) => buildMemberUrl(name)),
    createStateColumn(getMemberHealth),
    { title: "Location", value: ({ place }) => place ?? "" },
    createReadyColumn("Nodes", ({ readyNodes, nodes }) => [readyNodes, nodes]),
    { title: "Version", value: ({ version }) => version ?? "" },
    {
      title: "Last contact",
      value: (member) => (member.ready ? "now" : (member.lastContact ?? "")),
      cell: formatLastContact,
    },
    createChipsColumn("Labels", formatLabels),
    messageColumn,
  ];
  return createTablePanel("Members", columns, createMembersEmptyState(), () => fleet.clusters);
}

/**
 * Creates the table of SelectiveDeployments.
 * @param {FleetStore} fleet
 * @returns {Panel}
 */
export function createPlacementsTable(fleet) {
  /** @type {Column<Placement>[]} */
  const columns = [
    createNameColumn(buildPlacementUrl),
    { title: "Namespace", value: ({ namespace }) => namespace },
    createStateColumn(getPlacementHealth),
    createReadyColumn("Members", ({ readyClusters, clusters }) => [readyClusters, clusters]),
    { title: "Nodes", value: ({ nodeCount }) => nodeCount },
    createReadyColumn("Pods", ({ readyPods, desiredPods }) => [readyPods, desiredPods]),
    { title: "Revision", value: ({ revision }) => revision },
    { title: "Rollout", value: ({ phase }) => phase ?? "" },
    messageColumn,
  ];
  return createTablePanel(
    "Placements",
    columns,
    createPlacementsEmptyState(),
    () => fleet.placements,
  );
}

/** @param {Grant} grant */
const formatGrantMembers = ({ clusters }) => [
  ...clusters.flatMap(({ name, state }) => (state === "Applied" ? [] : `${name}: ${state}`)),
  ...clusters.flatMap(({ name, state }) => (state === "Applied" ? name : [])),
];

/**
 * Creates the table of access grants.
 * @param {FleetStore} fleet
 * @returns {Panel}
 */
export function createAccessTable(fleet) {
  /** @type {Column<Grant>[]} */
  const columns = [
    { title: "Binding", value: ({ name }) => name },
    createStateColumn(({ state }) => getStateHealth(state)),
    { title: "Role", value: ({ role }) => role },
    createChipsColumn("Subjects", ({ subjects, tenants }) => [
      ...subjects,
      ...tenants.map((tenant) => `Tenant/${tenant}`),
    ]),
    { title: "Scope", value: ({ scope }) => scope },
    createChipsColumn("Members", formatGrantMembers),
    {
      title: "Expires",
      value: ({ expiresAt }) => expiresAt ?? "never",
      cell: ({ expiresAt }) =>
        expiresAt
          ? createElement("time", { title: expiresAt }, formatRelativeTime(expiresAt))
          : "never",
    },
  ];
  const emptyState = createEmptyState(
    "No grants found",
    "Create one with ",
    createElement("code", {}, "landfall access grant"),
    ".",
  );
  return createTablePanel("Access", columns, emptyState, () => fleet.grants);
}
