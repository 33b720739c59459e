// Formats numbers, times, locations and selectors for display.
const numberFormat = new Intl.NumberFormat("en");
const compactFormat = new Intl.NumberFormat("en", { notation: "compact" });
const relativeTimeFormat = new Intl.RelativeTimeFormat("en", { style: "short" });

/**
 * Formats `value` with thousands separators.
 * @type {(value: number) => string}
 */
export const formatNumber = numberFormat.format;

/**
 * Formats `value` in compact notation, such as "1.2K".
 * @type {(value: number) => string}
 */
export const formatCompactNumber = compactFormat.format;

/**
 * Formats `count` followed by the singular or plural of `noun`.
 * @param {number} count
 * @param {string} noun
 * @returns {string}
 */
export function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const TIME_UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

/**
 * Formats `timestamp` relative to `now`, such as "5 min. ago" or "in 4 hr.".
 * @param {string} timestamp
 * @param {number} now
 * @returns {string}
 */
export function formatRelativeTime(timestamp, now = Date.now()) {
  const seconds = (Date.parse(timestamp) - now) / 1000;
  const unit = TIME_UNITS.find(([, unitSeconds]) => Math.abs(seconds) >= unitSeconds);
  if (unit) return relativeTimeFormat.format(Math.round(seconds / unit[1]), unit[0]);
  return seconds > 5 ? "within a minute" : "just now";
}

/**
 * Formats a node's location as its city and its country or state.
 * @param {import("../data/api-types.js").FleetNode["place"]} place
 * @returns {string}
 */
export function formatLocation({ city, state, country }) {
  return [city, country ?? state].filter(Boolean).join(", ") || "Unknown location";
}

/**
 * Formats the time of the last contact with `member`.
 * @param {import("../data/api-types.js").Cluster} member
 * @returns {string}
 */
export function formatLastContact({ ready, lastContact }) {
  return ready ? "now" : lastContact ? formatRelativeTime(lastContact) : "never";
}

/**
 * Describes `selector`, such as "3 nodes within 300 km of 45.76, 4.84, spread by city".
 * @param {import("../data/api-types.js").Selector} selector
 * @returns {string}
 */
export function formatSelector({
  continents,
  countries,
  states,
  cities,
  near,
  polygon,
  nodes,
  count,
  spreadBy,
}) {
  const terms = [
    count ? formatCount(count, "node") : "All nodes",
    ...[cities, states, countries, continents].map((names) => names && `in ${names.join(" or ")}`),
    near &&
      `${near.radiusKm == null ? "nearest" : `within ${formatNumber(near.radiusKm)} km of`} ` +
        `${near.lat}, ${near.lon}`,
    polygon && "inside a polygon",
    nodes && "with matching labels",
  ];
  return terms.filter(Boolean).join(" ") + (spreadBy ? `, spread by ${spreadBy}` : "");
}
