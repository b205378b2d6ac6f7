// One browser for a file of tests, and the steps that they share.

import assert from "node:assert/strict";
import { after } from "node:test";
import { launch, open } from "./browser.js";

/** @typedef {import("playwright-core").Page} Tab */

const browser = await launch();
after(() => browser.close());

/**
 * @param {string} name
 * @param {string} fragment
 * @param {(page: Tab) => Promise<void>} use
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export async function using(name, fragment, use, options = {}) {
  const { page, trouble } = await open(browser, name, fragment, options);
  try {
    await use(page);
  } finally {
    await page.close();
    assert.deepEqual(trouble, []);
  }
}

/** @type {(page: Tab, key: string) => string} */
export const stateOf = (page, key) => new URLSearchParams(page.url().split("#")[1]).get(key) ?? "";
/** @type {(page: Tab, title: string) => Promise<void>} */
export const visit = (page, title) => page.locator("nav").getByRole("link", { name: title }).click();
/** @type {(page: Tab, grid: string) => import("playwright-core").Locator} */
export const rowsOf = (page, grid) => page.getByRole("grid", { name: grid }).locator(".body > .row");
/** @type {(page: Tab, grid: string) => import("playwright-core").Locator} */
export const chosenRow = (page, grid) =>
  page.getByRole("grid", { name: grid }).locator('[aria-selected="true"]');

/** @type {(shown: string, share: number) => void} */
export const assertShare = (shown, share) =>
  assert.ok(Math.abs(Number.parseFloat(shown) - share * 100) < 0.11, `${shown} for ${share}`);
