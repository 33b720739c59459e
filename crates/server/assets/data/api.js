// Client for Landfall's HTTP API.

/** @import { ChangeEvent } from "./api-types.js" */

const MAX_PAGE_SIZE = "10000";
/** The server sends a keep-alive every 15 s, so a stream idle for this long is disconnected. */
const IDLE_TIMEOUT_MS = 40_000;

/** An HTTP error response, with the `detail` of its problem document as the message. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/**
 * Percent-encodes `segments`, which may contain any character, and joins them into a URL path.
 * @param {string[]} segments
 * @returns {string}
 */
export const encodePath = (...segments) => segments.map(encodeURIComponent).join("/");

/**
 * Returns the user-facing message for a failed request.
 * @param {unknown} error
 * @returns {string}
 */
export const describeError = (error) =>
  error instanceof ApiError ? error.message : "The Landfall server is unreachable.";

/** Sends requests to `/api/v1` with an optional bearer token. */
export class ApiClient {
  /** @type {Record<string, string>} */ #headers;

  /** @param {string | null} token */
  constructor(token) {
    this.#headers = token ? { authorization: `Bearer ${token}` } : {};
  }

  /**
   * Sends a GET request and returns the parsed JSON body.
   * @param {string} route
   * @param {Record<string, string>} query
   * @returns {Promise<any>}
   */
  async get(route, query = {}) {
    return (await this.#send(`${route}?${new URLSearchParams(query)}`)).json();
  }

  /**
   * Returns the items of all pages of a list endpoint.
   * @param {string} route
   * @param {Record<string, string>} query
   * @returns {Promise<any[]>}
   */
  async list(route, query = {}) {
    const pages = [];
    let continueToken = null;
    do {
      const page = await this.get(route, {
        ...query,
        limit: MAX_PAGE_SIZE,
        ...(continueToken && { continue: continueToken }),
      });
      pages.push(page.items);
      continueToken = page.continue;
    } while (continueToken);
    return pages.flat();
  }

  /**
   * Requests a dry run of the manifest `yaml`.
   * @param {string} yaml a SelectiveDeployment
   * @returns {Promise<import("./api-types.js").Plan>}
   */
  async plan(yaml) {
    const headers = { "content-type": "application/yaml" };
    return (await this.#send("plan", { method: "POST", headers, body: yaml })).json();
  }

  /**
   * Calls `onChange` for each server-sent event until the stream ends. Parses the stream manually
   * because EventSource cannot send an Authorization header.
   * @param {(change: ChangeEvent) => void} onChange
   * @param {AbortController} controller
   * @returns {Promise<void>}
   */
  async watchEvents(onChange, controller) {
    let watchdog = setTimeout(() => controller.abort(), IDLE_TIMEOUT_MS);
    try {
      const { body } = await this.#send("events", { signal: controller.signal });
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      let partialLine = "";
      for (let chunk; (chunk = (await reader?.read())?.value) !== undefined;) {
        clearTimeout(watchdog);
        watchdog = setTimeout(() => controller.abort(), IDLE_TIMEOUT_MS);
        const lines = (partialLine + chunk).split("\n");
        partialLine = lines.pop() ?? "";
        for (const line of lines) if (line.startsWith("data:")) onChange(JSON.parse(line.slice(5)));
      }
    } finally {
      clearTimeout(watchdog);
    }
  }

  /**
   * @param {string} route
   * @param {RequestInit & {headers?: Record<string, string>}} request
   */
  async #send(route, request = {}) {
    const headers = { ...this.#headers, ...request.headers };
    const response = await fetch(`api/v1/${route}`, {
      signal: AbortSignal.timeout(IDLE_TIMEOUT_MS),
      ...request,
      headers,
    });
    if (response.ok) return response;
    const problem = await response.json().catch(() => ({}));
    throw new ApiError(
      response.status,
      problem.detail ?? `The server returned HTTP ${response.status}.`,
    );
  }
}
