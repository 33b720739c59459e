// A searchable, sortable, paginated table.
import { setChildren, createElement } from "./dom.js";
import { formatNumber } from "./format.js";

const PAGE_SIZE = 100;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => string | number} value search and sort key; default content
 * @property {(row: Row) => import("./dom.js").Child | import("./dom.js").Child[]} [cell]
 */

/**
 * Returns a case-insensitive predicate for text that contains every term of `query`.
 * @param {string} query
 * @returns {(text: string) => boolean}
 */
export function createMatcher(query) {
  const terms = query.toLowerCase().split(/\s+/);
  return (text) => terms.every((term) => text.toLowerCase().includes(term));
}

/**
 * A full-page view of one table.
 * @template Row
 */
export class Table {
  /** @type {Row[]} */ #rows = [];
  #rowLimit = PAGE_SIZE;
  #sort = { column: 0, direction: 1 };
  #body = createElement("tbody");
  #rowCount = createElement("span", { class: "muted", role: "status" });
  #statusMessage = createElement("div");
  #showMoreButton = createElement(
    "button",
    { onclick: () => this.#setRowLimit(this.#rowLimit + PAGE_SIZE) },
    "Show more",
  );
  #searchInput;
  #headerCells;
  #columns;
  #emptyState;

  /**
   * @param {string} title
   * @param {Column<Row>[]} columns
   * @param {HTMLElement} emptyState shown when the unfiltered table has no rows
   */
  constructor(title, columns, emptyState) {
    this.#columns = columns;
    this.#emptyState = emptyState;
    const label = `Search ${title.toLowerCase()}`;
    const oninput = () => this.#setRowLimit(PAGE_SIZE);
    this.#searchInput = createElement("input", {
      type: "search",
      placeholder: label,
      "aria-label": label,
      oninput,
    });
    this.#headerCells = columns.map((column, index) =>
      createElement(
        "th",
        { scope: "col" },
        createElement("button", { onclick: () => this.#sortBy(index) }, column.title),
      ),
    );
    const table = createElement(
      "table",
      { "aria-label": title },
      createElement("thead", {}, createElement("tr", {}, this.#headerCells)),
      this.#body,
    );
    this.element = createElement(
      "section",
      { class: "table-view" },
      createElement(
        "header",
        {},
        createElement("h1", {}, title),
        this.#rowCount,
        this.#searchInput,
      ),
      createElement("div", { class: "card" }, table, this.#statusMessage),
      this.#showMoreButton,
    );
  }

  /** @param {Row[]} rows */
  setRows(rows) {
    this.#rows = rows;
    this.#render();
  }

  /** @param {number} rowLimit */
  #setRowLimit(rowLimit) {
    this.#rowLimit = rowLimit;
    this.#render();
  }

  /** @param {number} column */
  #sortBy(column) {
    this.#sort = { column, direction: column === this.#sort.column ? -this.#sort.direction : 1 };
    this.#render();
  }

  #render() {
    const columns = this.#columns;
    const { column, direction } = this.#sort;
    const matches = createMatcher(this.#searchInput.value);
    const matchingRows = this.#rows.filter((row) =>
      matches(columns.map(({ value }) => value(row)).join(" ")),
    );
    const getSortKey = columns[column].value;
    matchingRows.sort(
      (a, b) => direction * collator.compare(String(getSortKey(a)), String(getSortKey(b))),
    );

    this.#headerCells.forEach((headerCell, index) => {
      headerCell.ariaSort = index !== column ? null : direction > 0 ? "ascending" : "descending";
    });
    /** @param {Row} row */
    const createCells = (row) =>
      columns.map(({ cell, value }) => createElement("td", {}, (cell ?? value)(row)));
    setChildren(
      this.#body,
      matchingRows.slice(0, this.#rowLimit).map((row) => createElement("tr", {}, createCells(row))),
    );
    const total = this.#rows.length;
    setChildren(
      this.#rowCount,
      matchingRows.length === total
        ? formatNumber(total)
        : `${formatNumber(matchingRows.length)} of ${formatNumber(total)}`,
    );
    setChildren(
      this.#statusMessage,
      total === 0
        ? this.#emptyState
        : !matchingRows.length && createElement("p", { class: "empty-state" }, "No results."),
    );
    this.#showMoreButton.hidden = matchingRows.length <= this.#rowLimit;
  }
}
