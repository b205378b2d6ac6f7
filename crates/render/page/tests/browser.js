// Opens the pages that `cargo xtask page` has made, in headless Chromium.

import { existsSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const { WHYSLOW_PAGES, WHYSLOW_BINARY, CHROMIUM, PATH = "" } = process.env;
if (!WHYSLOW_PAGES || !WHYSLOW_BINARY) throw new Error("run this through `cargo xtask page`");
export const WHYSLOW = WHYSLOW_BINARY;

/** @param {string} name */
export const kept = (name) => join(WHYSLOW_PAGES, name);

/** @param {string} name */
export const reportOf = (name) => JSON.parse(readFileSync(kept(`${name}.json`), "utf8"));

export function launch() {
  const found = ["chromium", "chromium-browser", "google-chrome"].flatMap((name) =>
    PATH.split(delimiter).map((folder) => join(folder, name)),
  );
  const executablePath = CHROMIUM ?? found.find(existsSync);
  if (!executablePath)
    throw new Error("there is no Chromium on the PATH; install it, or name it in CHROMIUM");
  return chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
  });
}

/**
 * `trouble` gathers every error, warning, dialog and request.
 * @param {import("playwright-core").Browser} browser
 * @param {string} name
 * @param {string} fragment
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export async function open(browser, name, fragment = "", options = {}) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 860 }, ...options });
  const url = pathToFileURL(kept(`${name}.html`)).href;
  /** @type {string[]} */
  const trouble = [];
  page.setDefaultTimeout(60_000);
  page.on("console", (message) => trouble.push(`console: ${message.text()}`));
  page.on("pageerror", (error) => trouble.push(`error: ${error.stack}`));
  page.on(
    "request",
    (request) => request.url().split("#")[0] !== url && trouble.push(`request: ${request.url()}`),
  );
  page.on("dialog", (dialog) => {
    trouble.push(`dialog: ${dialog.message()}`);
    return dialog.dismiss();
  });
  await page.goto(`${url}#${fragment}`);
  await page.waitForSelector("main > *");
  return { page, trouble };
}
