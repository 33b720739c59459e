// Launches the browser for the tests and the benchmark.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

/**
 * Launches headless Chromium from the CHROMIUM environment variable, or else from PATH.
 * @returns {Promise<import("playwright-core").Browser>}
 */
export function launchChromium() {
  const candidatePaths = (process.env.PATH ?? "")
    .split(delimiter)
    .map((directory) => join(directory, "chromium"));
  const executablePath = process.env.CHROMIUM ?? candidatePaths.find(existsSync);
  if (!executablePath) throw new Error("chromium is not on PATH: install it, or set CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}
