// Browser tests against a running Landfall server. integration/tests/e2e/install/browser.rs starts
// the fleet and runs this file.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { launchChromium } from "./chromium.js";

/**
 * @type {{url: string, pid: number, admin: string, unprivileged: string, markup: string,
 *   kubectl: string}}
 */
const fixture = JSON.parse(process.env.LAB ?? "");
const browser = await launchChromium();
after(() => browser.close());

/** @type {(line: string, input?: string) => string} */
const runKubectl = (line, input) =>
  execFileSync(fixture.kubectl, line.split(" "), { input, encoding: "utf8" });

/** @typedef {import("playwright-core").Page} Page */
/** @type {(page: Page, text: string | RegExp, selector?: string) => Promise<void>} */
const waitForText = (page, text, selector = "body") =>
  page.locator(selector).getByText(text).filter({ visible: true }).first().waitFor();

/**
 * Defines a test that runs in a new tab. The test also fails on a script error, a Content Security
 * Policy violation or a cross-origin request.
 * @param {string} name
 * @param {string} token
 * @param {(page: Page) => Promise<void>} runSteps
 */
function testPage(name, token, runSteps) {
  test(name, async () => {
    const page = await browser.newPage({ permissions: ["clipboard-read", "clipboard-write"] });
    /** @type {string[]} */
    const errors = [];
    page.on("pageerror", (error) => errors.push(String(error.stack)));
    page.on(
      "console",
      (line) => line.text().includes("Content Security Policy") && errors.push(line.text()),
    );
    page.on(
      "request",
      (request) => request.url().startsWith(fixture.url) || errors.push(request.url()),
    );
    try {
      await page.goto(token ? `${fixture.url}/#token=${token}` : fixture.url);
      await runSteps(page);
      assert.equal(await page.locator("main img").count(), 0);
      assert.deepEqual(errors, []);
    } catch (error) {
      console.error(errors, await page.locator("body").innerText());
      throw error;
    } finally {
      await page.close();
    }
  });
}

/** @type {(page: Page, variable: string) => Promise<unknown>} */
const waitForCanvasColor = (page, variable) =>
  page.waitForFunction(
    (variable) => {
      const canvas = /** @type {HTMLCanvasElement} */ (document.getElementById("map"));
      const color = parseInt(getComputedStyle(canvas).getPropertyValue(variable).slice(1), 16);
      const pixels =
        canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
      return pixels.some(
        (red, offset) =>
          offset % 4 === 0 &&
          (red << 16) + (pixels[offset + 1] << 8) + pixels[offset + 2] === color,
      );
    },
    variable,
    { polling: 200 },
  );

testPage(
  "sign-in rejects an invalid token and accepts a valid one; sign-out clears it",
  "",
  async (page) => {
    await page.getByLabel("Token").fill("wrong");
    await page.keyboard.press("Enter");
    await page.locator("#sign-in-error").waitFor();
    await page.getByLabel("Token").fill(`Bearer ${fixture.admin} `);
    await page.keyboard.press("Enter");
    await waitForText(page, "Live");
    await page.getByRole("button", { name: "Sign out" }).click();
    await waitForText(page, "Sign in to see your fleet");
  },
);

testPage("an unprivileged user sees an empty fleet", fixture.unprivileged, async (page) => {
  await waitForText(page, "No members found");
  await waitForText(page, "No placements found");
  assert.ok(!page.url().includes(fixture.unprivileged));
});

testPage(
  "a placement shows selected and unselected nodes in both themes",
  fixture.admin,
  async (page) => {
    await waitForCanvasColor(page, "--success");
    await page.getByRole("link", { name: /^web/ }).press("Enter");
    await waitForText(page, "paris-1", "section:has(> h2:text('Members'))");
    await waitForText(
      page,
      "1 of 1 pod · revision 1 · stage 2",
      "section:has(> h2:text('Members'))",
    );
    await waitForText(page, "berlin-1", "section:has(> h2:text('Not selected'))");
    await waitForText(page, fixture.markup);
    await waitForCanvasColor(page, "--selected");
    await page.getByRole("button", { name: "Dark theme" }).click();
    await waitForText(page, "Light theme");
    await waitForCanvasColor(page, "--map-water");
  },
);

testPage("tables are searchable, and markup in names is escaped", fixture.admin, async (page) => {
  for (const [tab, row] of [
    ["Placements", "typo"],
    ["Access", "oncall"],
  ]) {
    await page.getByRole("link", { name: tab, exact: true }).click();
    await page.getByLabel(`Search ${tab.toLowerCase()}`).fill("ONERROR");
    await waitForText(page, fixture.markup, "tbody");
    assert.deepEqual(await page.locator("tbody td:first-child").allInnerTexts(), [row]);
  }
  await page.getByRole("link", { name: "Members", exact: true }).click();
  await waitForText(page, "InvalidKubeconfig", "tbody");
  await page.getByRole("link", { name: "eu", exact: true }).click();
  await waitForText(page, fixture.markup, "#panel");
});

testPage(
  "a circle drawn by keyboard yields a manifest that schedules the planned nodes",
  fixture.admin,
  async (page) => {
    await page.getByRole("link", { name: "Plan a placement" }).press("Enter");
    await waitForText(page, "Click the center");
    for (const key of ["Enter", ...Array(16).fill("ArrowRight"), "Enter"])
      await page.keyboard.press(key);
    await waitForText(page, "Would run 3 pods in 1 member");
    await page.getByLabel("Nodes").fill("2");
    await waitForText(page, "Would run 2 pods in 1 member");
    const plannedNodes = await page.locator("#panel .chips code").allInnerTexts();

    await page.getByRole("button", { name: "Copy YAML" }).click();
    await waitForText(page, "Copied");
    runKubectl("apply -f -", await page.evaluate(() => navigator.clipboard.readText()));
    await page.getByRole("link", { name: "Fleet" }).click();
    await waitForText(page, "2 of 2 pods", "a:has-text('hello')");
    const scheduledNodes = runKubectl(
      "get sd hello -n shop -o jsonpath={.status.placements[0].nodes}",
    );
    assert.deepEqual(JSON.parse(scheduledNodes).sort(), plannedNodes.sort());
  },
);

testPage("a polygon drawn by mouse selects the nodes inside it", fixture.admin, async (page) => {
  await page.getByRole("link", { name: "Plan a placement" }).click();
  await page.getByRole("button", { name: "Polygon" }).click();
  await page.getByLabel("Name", { exact: true }).fill("west");
  // The viewport fits the fleet: Berlin is in the right half, Paris and Lyon in the left half.
  for (const [x, y] of [
    [410, 60],
    [825, 60],
    [825, 715],
    [410, 715],
  ])
    await page.mouse.click(x, y);
  await waitForText(page, "Would run 2 pods in 1 member");
  assert.deepEqual(await page.locator("#panel .chips code").allInnerTexts(), ["lyon-1", "paris-1"]);
});

testPage(
  "updates are streamed, and cached data remains after a disconnect",
  fixture.admin,
  async (page) => {
    await page.getByRole("link", { name: "Members", exact: true }).click();
    await page.getByRole("link", { name: "eu", exact: true }).click();
    await waitForText(page, "berlin-1");
    runKubectl("--context eu cordon berlin-1");
    await waitForText(page, "Cordoned", "#panel");
    process.kill(fixture.pid);
    await waitForText(page, "Disconnected");
    await waitForText(page, "Showing data from");
    await waitForText(page, "berlin-1");
  },
);
