// Client-side cache of the fleet. Events from the server invalidate entries, which are then
// refetched.
import { describeError, ApiError } from "./api.js";

/** @import { ApiClient } from "./api.js" */
/** @import { ChangeEvent, Cluster, FleetNode, Grant, Placement } from "./api-types.js" */

/**
 * @typedef {{state: "live"}
 *   | {state: "disconnected" | "unauthorized", message: string}} ConnectionState
 */

const MIN_REFRESH_INTERVAL_MS = 400;
const RECONNECT_DELAY_MS = 2000;
/** Above this number of invalidated groups, one unfiltered list request is cheaper. */
const MAX_FILTERED_REQUESTS = 50;

/** The parts of the cache that must be refetched. */
export class Invalidation {
  all = false;
  clusters = false;
  access = false;
  /** @type {Set<string>} members whose nodes changed */ nodes = new Set();
  /** @type {Set<string>} */ namespaces = new Set();

  /**
   * Invalidates the data that `change` affects.
   * @param {ChangeEvent} change
   */
  recordChange(change) {
    if (change.kind === "Resync") this.all = true;
    else if (change.kind === "Access") this.access = true;
    else if (change.kind === "Placement") this.namespaces.add(change.namespace);
    else if (change.kind === "Cluster" || change.kind === "Nodes") {
      // A member's node counts depend on its nodes, and node readiness depends on the member's
      // health, so either event invalidates both.
      this.clusters = true;
      this.nodes.add(change.kind === "Nodes" ? change.cluster : change.name);
    }
  }

  get isPending() {
    return this.all || this.clusters || this.access || this.namespaces.size > 0;
  }
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Caches the members, nodes, placements and grants that the user may read. */
export class FleetStore {
  /** @type {Cluster[]} */ clusters = [];
  /** @type {FleetNode[]} */ nodes = [];
  /** @type {Placement[]} */ placements = [];
  /** @type {Grant[]} */ grants = [];
  #invalidation = new Invalidation();

  /** @param {ApiClient} api */
  constructor(api) {
    this.api = api;
  }

  /**
   * Keeps the cache synchronized, reconnecting after errors, until the server returns HTTP 401.
   * @param {(invalidation: Invalidation) => void} onRefresh
   * @param {(connection: ConnectionState) => void} onConnectionChange
   * @returns {Promise<void>}
   */
  async watch(onRefresh, onConnectionChange) {
    for (;;) {
      const controller = new AbortController();
      const eventStream = this.api.watchEvents(
        (change) => this.#invalidation.recordChange(change),
        controller,
      );
      const refreshLoop = this.#runRefreshLoop(controller.signal, (invalidation) => {
        onConnectionChange({ state: "live" });
        onRefresh(invalidation);
      });
      try {
        await Promise.race([eventStream, refreshLoop]);
      } catch (error) {
        if (error instanceof ApiError && error.status === 401)
          return onConnectionChange({ state: "unauthorized", message: error.message });
        onConnectionChange({ state: "disconnected", message: describeError(error) });
      } finally {
        controller.abort();
      }
      await Promise.allSettled([eventStream, refreshLoop, sleep(RECONNECT_DELAY_MS)]);
    }
  }

  /**
   * @param {AbortSignal} signal
   * @param {(invalidation: Invalidation) => void} onRefresh
   */
  async #runRefreshLoop(signal, onRefresh) {
    while (!signal.aborted) {
      const invalidation = this.#invalidation;
      if (!invalidation.isPending) {
        await sleep(50);
        continue;
      }
      this.#invalidation = new Invalidation();
      const startTime = performance.now();
      await this.#refetchInvalidated(invalidation);
      if (signal.aborted) return;
      onRefresh(invalidation);
      // Limit refreshes of a large or frequently changing fleet to a third of wall-clock time.
      await sleep(
        Math.min(10_000, Math.max(MIN_REFRESH_INTERVAL_MS, 2 * (performance.now() - startTime))),
      );
    }
  }

  /** @param {Invalidation} invalidation */
  async #refetchInvalidated({ all, clusters, access, nodes, namespaces }) {
    [this.clusters, this.grants, this.nodes, this.placements] = await Promise.all([
      all || clusters ? this.api.list("clusters") : this.clusters,
      all || access ? this.api.list("access") : this.grants,
      all ? this.api.list("nodes") : this.#refetchGroups(this.nodes, "nodes", "cluster", nodes),
      all
        ? this.api.list("placements")
        : this.#refetchGroups(this.placements, "placements", "namespace", namespaces),
    ]);
  }

  /**
   * Returns `items`, with the items whose `field` is in `groups` refetched from `route`.
   * @template {string} Field
   * @template {Record<Field, string>} Item
   * @param {Item[]} items
   * @param {string} route
   * @param {Field} field
   * @param {Set<string>} groups
   * @returns {Promise<Item[]>}
   */
  async #refetchGroups(items, route, field, groups) {
    if (groups.size === 0) return items;
    if (groups.size > MAX_FILTERED_REQUESTS) return this.api.list(route);
    const refetched = await Promise.all(
      [...groups].map((group) => this.api.list(route, { [field]: group })),
    );
    return items.filter((item) => !groups.has(item[field])).concat(...refetched);
  }
}
