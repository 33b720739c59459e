// UI components shared by panels and tables.
import { createElement } from "./dom.js";
import { formatNumber } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Health } from "./health.js" */
/** @typedef {{title: string, href?: string, trailing?: Child, details: Child[]}} ListItem */

const MAX_LIST_ITEMS = 50;

/**
 * Creates a status badge.
 * @param {Health} health
 * @returns {HTMLElement}
 */
export const createBadge = ({ label, severity }) =>
  createElement("span", { class: `badge ${severity}` }, label);

/**
 * Creates a dot in the color of `severity`.
 * @param {Health["severity"]} severity
 * @returns {HTMLElement}
 */
export const createStatusDot = (severity) =>
  createElement("span", { class: `status-dot ${severity}` });

/**
 * Creates a message box in the color of `severity`.
 * @param {Health["severity"]} severity
 * @param {string} text
 * @returns {HTMLElement}
 */
export const createAlert = (severity, text) =>
  createElement("p", { class: `alert ${severity}` }, text);

/**
 * Creates the placeholder for a view without items.
 * @param {string} title
 * @param {...Child} hint
 * @returns {HTMLElement}
 */
export const createEmptyState = (title, ...hint) =>
  createElement(
    "div",
    { class: "empty-state" },
    createElement("strong", {}, title),
    createElement("span", {}, ...hint),
  );

/**
 * Creates a section with a heading.
 * @param {string} title
 * @param {...Child} content
 * @returns {HTMLElement}
 */
export const createSection = (title, ...content) =>
  createElement("section", { class: "group" }, createElement("h2", {}, title), ...content);

/**
 * Creates a panel header with a link to the overview and an optional status badge.
 * @param {string} title
 * @param {Health} [health]
 * @returns {HTMLElement}
 */
export const createPanelHeader = (title, health) =>
  createElement(
    "header",
    { class: "group" },
    createElement("a", { href: "#/map" }, "← Fleet"),
    createElement(
      "div",
      { class: "space-between" },
      createElement("h1", {}, title),
      health && createBadge(health),
    ),
  );

/**
 * Creates a "`ready` of `total`" counter with a progress bar.
 * @param {string} label
 * @param {number} ready
 * @param {number} total
 * @returns {HTMLElement}
 */
export function createReadyStat(label, ready, total) {
  const progressAttributes = {
    class: ready < total ? "warning" : "success",
    value: ready,
    max: total || 1,
    "aria-label": `${label} ready`,
  };
  return createElement(
    "div",
    { class: "stat" },
    label,
    createElement(
      "span",
      {},
      createElement("strong", {}, formatNumber(ready)),
      ` of ${formatNumber(total)}`,
    ),
    createElement("progress", progressAttributes),
  );
}

/**
 * Creates chips for the first `limit` of `texts`, followed by the number omitted.
 * @param {string[]} texts
 * @param {number} limit
 * @returns {HTMLElement}
 */
export function createChips(texts, limit = 8) {
  const overflow =
    texts.length > limit &&
    createElement("span", { class: "muted" }, `+${formatNumber(texts.length - limit)}`);
  return createElement(
    "span",
    { class: "chips" },
    texts.slice(0, limit).map((text) => createElement("code", {}, text)),
    overflow,
  );
}

/**
 * Creates a list of the first `MAX_LIST_ITEMS` of `items`, followed by the number omitted.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => ListItem} describeItem
 * @returns {HTMLElement}
 */
export function createList(items, describeItem) {
  const listItems = items.slice(0, MAX_LIST_ITEMS).map((item) => {
    const { title, href, trailing, details } = describeItem(item);
    const lines = details.map((detail) => !!detail && createElement("small", {}, detail));
    return createElement(
      "li",
      {},
      createElement(
        href ? "a" : "div",
        { href },
        createElement("strong", {}, title),
        createElement("span", {}, trailing),
        lines,
      ),
    );
  });
  const overflow = items.length - listItems.length;
  return createElement(
    "ul",
    { class: "list" },
    listItems,
    overflow > 0 &&
      createElement(
        "li",
        { class: "muted" },
        createElement("div", {}, `and ${formatNumber(overflow)} more`),
      ),
  );
}
