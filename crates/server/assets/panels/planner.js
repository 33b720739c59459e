// Panel for a dry run: the user draws an area, reviews the plan and copies the manifest.
import { describeError } from "../data/api.js";
import { buildManifest } from "../data/manifest.js";
import { setChildren, createElement } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import {
  createBadge,
  createChips,
  createPanelHeader,
  createAlert,
  createList,
} from "../ui/components.js";
import { buildAreaSelector } from "./area-selector.js";

/** @import { Coordinates, Plan } from "../data/api-types.js" */

const HINTS = {
  circle: "Click the center, then the edge. Or pan with the arrow keys and press Enter.",
  polygon: "Click each vertex. Or pan with the arrow keys and press Enter.",
};

/**
 * Creates the dry-run panel.
 * @param {import("../data/fleet-store.js").FleetStore} fleet
 * @param {import("../map/fleet-map.js").FleetMap} map
 * @returns {import("./panel.js").Panel}
 */
export function createPlannerPanel(fleet, map) {
  /** @type {"circle" | "polygon"} */ let kind = "circle";
  /** @type {Coordinates[]} */ let points = [];
  let lastRequestId = 0;

  const name = createElement("input", { value: "hello" });
  const namespace = createElement("input", { value: fleet.placements[0]?.namespace ?? "default" });
  const image = createElement("input", { value: "nginx:1.27" });
  const count = createElement("input", { type: "number", min: 1, placeholder: "all" });
  const toolButtons = {
    circle: createElement("button", { onclick: () => startDrawing("circle") }, "Circle"),
    polygon: createElement("button", { onclick: () => startDrawing("polygon") }, "Polygon"),
  };
  const hint = createElement("p", { class: "muted" });
  const planResult = createElement("div", { class: "group", role: "status" });
  const yaml = createElement("pre", { tabindex: 0, "aria-label": "YAML" });
  const copyButton = createElement("button", { onclick: copyYaml }, "Copy YAML");
  const output = createElement(
    "div",
    { class: "group" },
    createElement(
      "div",
      { class: "space-between" },
      createElement("h2", {}, "Manifest"),
      copyButton,
    ),
    yaml,
  );

  async function copyYaml() {
    try {
      await navigator.clipboard.writeText(yaml.textContent ?? "");
      copyButton.textContent = "Copied";
    } catch {
      // The Clipboard API is unavailable on pages served over plain HTTP.
      getSelection()?.selectAllChildren(yaml);
      copyButton.textContent = "Selected: press Ctrl+C";
    }
  }

  /** @param {Coordinates[]} vertices */
  function previewArea(vertices) {
    const area = buildAreaSelector(kind, vertices);
    map.setAreas(area ? [{ countries: [], ...area }] : [], [], points);
  }

  /** @param {"circle" | "polygon"} newKind */
  function startDrawing(newKind) {
    kind = newKind;
    points = [];
    for (const [name, button] of Object.entries(toolButtons))
      button.ariaPressed = String(name === kind);
    hint.textContent = HINTS[kind];
    map.setDrawingTool({
      onClick: (point) => {
        points = kind === "circle" && points.length === 2 ? [point] : [...points, point];
        void requestPlan();
      },
      onMove: (point) =>
        kind === "circle" && points.length === 1 && previewArea([...points, point]),
    });
    void requestPlan();
  }

  async function requestPlan() {
    previewArea(points);
    const requestId = ++lastRequestId;
    const area = buildAreaSelector(kind, points);
    output.hidden = !area;
    if (!area) {
      map.setHighlight();
      return setChildren(planResult);
    }
    const workload = {
      name: name.value,
      namespace: namespace.value,
      image: image.value,
      count: count.valueAsNumber,
    };
    const manifest = buildManifest(area, workload);
    if (manifest !== yaml.textContent) {
      yaml.textContent = manifest;
      copyButton.textContent = "Copy YAML";
    }
    const plan = await fleet.api.plan(manifest).catch(describeError);
    if (requestId !== lastRequestId) return;
    if (typeof plan === "string") {
      map.setHighlight();
      return setChildren(planResult, createAlert("error", plan));
    }
    const retainedMembers = plan.members.filter(({ action }) => action !== "Remove");
    map.setHighlight({
      selectedNodes: new Map(
        retainedMembers.map(({ cluster, nodes }) => [cluster, new Set(nodes)]),
      ),
    });
    setChildren(planResult, renderPlan(plan));
  }

  /** @type {(...fields: [string, HTMLElement][]) => HTMLElement} */
  const createFieldRow = (...fields) =>
    createElement(
      "div",
      { class: "columns", oninput: requestPlan },
      ...fields.map(([label, input]) => createElement("label", {}, label, input)),
    );

  return {
    element: createElement(
      "div",
      { class: "stack" },
      createPanelHeader("Plan a placement"),
      createElement(
        "div",
        { class: "group" },
        createElement("div", { class: "columns" }, toolButtons.circle, toolButtons.polygon),
        hint,
      ),
      createElement(
        "div",
        { class: "group" },
        createFieldRow(["Name", name], ["Namespace", namespace]),
        createFieldRow(["Image", image], ["Nodes", count]),
      ),
      planResult,
      output,
    ),
    refresh: (invalidation) =>
      void (invalidation
        ? (invalidation.all || invalidation.clusters) && requestPlan()
        : startDrawing("circle")),
    close: () => void lastRequestId++,
  };
}

/** @param {Plan} plan */
function renderPlan({ exists, refusal, shortfall, members }) {
  if (refusal) return [createAlert("error", `${refusal.reason}: ${refusal.message}`)];
  const targetMembers = members.filter(({ action, blocked }) => action !== "Remove" && !blocked);
  const podCount = targetMembers.reduce((sum, { desiredPods }) => sum + desiredPods, 0);
  const list = createList(members, ({ cluster, action, blocked, nodes }) => ({
    title: cluster,
    trailing: createBadge(
      blocked
        ? { label: blocked.reason, severity: "error" }
        : { label: action, severity: "selected" },
    ),
    details: [blocked?.message, createChips(nodes)],
  }));
  return [
    createAlert(
      "selected",
      `Would run ${formatCount(podCount, "pod")} in ` +
        `${formatCount(targetMembers.length, "member")}. Dry run: nothing was applied.`,
    ),
    exists &&
      createAlert(
        "warning",
        "A SelectiveDeployment with this name exists. Applying the manifest replaces it.",
      ),
    shortfall && createAlert("warning", shortfall.message),
    list,
  ];
}
