// The interface between the router and the views.
import type { Invalidation } from "../data/fleet-store.js";

/** A view shown beside the map, or a table shown instead of the map. */
export interface Panel {
  element: HTMLElement;
  /** Called without `invalidation` when the panel opens, then after each refresh of the store. */
  refresh(invalidation?: Invalidation): void;
  close?(): void;
}
