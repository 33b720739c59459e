// Stores the bearer token in sessionStorage, and removes it from the URL and the browser history.

/**
 * Moves a token from the URL fragment to sessionStorage. Returns whether the URL had a token.
 * @returns {boolean}
 */
export function consumeUrlToken() {
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (token === null) return false;
  history.replaceState(null, "", "#/map");
  saveToken(token);
  return true;
}

/**
 * Returns the stored token, or null if there is none.
 * @returns {string | null}
 */
export const loadToken = () => sessionStorage.getItem("token");

/**
 * Stores the token in `input`, without a `Bearer` prefix, whitespace or non-ASCII characters.
 * @param {string} input
 * @returns {void}
 */
export function saveToken(input) {
  sessionStorage.setItem("token", input.replace(/^\s*bearer\s/i, "").replace(/[^!-~]/g, ""));
}

/**
 * Deletes the stored token.
 * @returns {void}
 */
export function clearToken() {
  sessionStorage.removeItem("token");
}
