// DOM construction helpers that never interpret strings as HTML.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {string | number | boolean | undefined | ((event: any) => unknown)} AttributeValue */

/**
 * Creates an element. String children become text nodes, which prevents HTML injection.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, AttributeValue>} attributes
 *   a function value is registered as an event listener, such as `onclick` for `click`
 * @param {...(Child | Child[])} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...toDomNodes(children));
  return element;
}

/**
 * Replaces the children of `parent`, and restores keyboard focus to the link with the same `href`,
 * so that live updates do not reset the focus.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 * @returns {void}
 */
export function setChildren(parent, ...children) {
  const focusedHref =
    parent.contains(document.activeElement) && document.activeElement?.getAttribute("href");
  parent.replaceChildren(...toDomNodes(children));
  if (focusedHref)
    [...parent.querySelectorAll("a")]
      .find((link) => link.getAttribute("href") === focusedHref)
      ?.focus();
}

/** @param {(Child | Child[])[]} children */
function toDomNodes(children) {
  return children
    .flat()
    .filter((child) => child !== false && child != null)
    .map((child) => (child instanceof Node ? child : String(child)));
}

/**
 * Returns the element of index.html with the given `id`. Throws if there is none.
 * @param {string} id
 * @returns {HTMLElement}
 */
export function getElement(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`index.html has no #${id}`);
  return element;
}
