// Measures frame times while panning and zooming over simulated fleets, with an empty fleet as the
// baseline.
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { launchChromium } from "./test/chromium.js";

const ASSETS = join(import.meta.dirname, "../crates/server/assets");
const CONTENT_TYPES = new Map(
  Object.entries({
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
  }),
);

/** @param {number} nodeCount */
function generateFleet(nodeCount) {
  let seed = 1;
  /** @type {(low: number, high: number) => number} */
  const random = (low, high) =>
    low + ((high - low) * (seed = (seed * 48271) % 2147483647)) / 2147483647;
  const clusters = Array.from({ length: nodeCount / 100 }, (_, index) => {
    return { name: `member-${index}`, ready: true, lat: random(-40, 60), lon: random(-130, 150) };
  });
  const nodes = clusters.flatMap(({ name, lat, lon }) =>
    Array.from({ length: 100 }, (_, index) => {
      const place = { lat: lat + random(-2, 2), lon: lon + random(-2, 2) };
      return { cluster: name, name: `node-${index}`, ready: random(0, 1) > 0.001, place };
    }),
  );
  return new Map(Object.entries({ clusters, nodes, placements: [], access: [] }));
}

/** Runs in the page. Dispatches one key event per frame and returns the sorted frame times. */
async function panAndZoom() {
  const keys = [..."+++", ...Array(8).fill("ArrowLeft"), ...Array(8).fill("ArrowRight"), ..."---"];
  const frameTimes = [];
  for (const key of [...keys, ...keys, ...keys, ...keys, ...keys]) {
    const startTime = performance.now();
    document.getElementById("map")?.dispatchEvent(new KeyboardEvent("keydown", { key }));
    await new Promise(requestAnimationFrame);
    frameTimes.push(performance.now() - startTime);
  }
  return frameTimes.sort((a, b) => a - b);
}

/** @param {number} nodeCount */
async function startServer(nodeCount) {
  const lists = generateFleet(nodeCount);
  const server = createServer(async ({ url = "" }, response) => {
    const path = url.split("?")[0];
    if (path === "/api/v1/events") return response.write('data: {"kind":"Resync"}\n\n');
    const items = lists.get(path.replace("/api/v1/", ""));
    if (items) return response.end(JSON.stringify({ items }));
    const file = join(ASSETS, path === "/" ? "index.html" : path.replace("/assets/", ""));
    response
      .setHeader("content-type", CONTENT_TYPES.get(extname(file)) ?? "text/plain")
      .end(await readFile(file));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return /** @type {import("node:net").AddressInfo} */ (server.address()).port;
}

const browser = await launchChromium();
for (const nodeCount of [0, 10_000, 100_000]) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  await page.goto(`http://127.0.0.1:${await startServer(nodeCount)}/`);
  await page.getByRole("heading", { name: "Fleet" }).waitFor();
  const frameTimes = await page.evaluate(panAndZoom);
  const [median, p95] = [0.5, 0.95].map((quantile) =>
    frameTimes[Math.floor(quantile * frameTimes.length)].toFixed(1),
  );
  console.log(
    `${String(nodeCount).padStart(7)} nodes: median frame ${median} ms, 95th percentile ${p95} ms`,
  );
  await page.close();
}
await browser.close();
