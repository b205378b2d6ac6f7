// Times the large page for `cargo xtask page-speed`. Each figure ends when the browser has drawn the result.

import assert from "node:assert/strict";
import { kept, launch, open } from "./browser.js";

const ROW = 22;
/** @type {Record<string, number[]>} */
const figures = {};
/** @type {(key: string, ms: number) => void} */
const note = (key, ms) => {
  figures[key] = [...(figures[key] ?? []), ms];
};

/** @typedef {import("playwright-core").Page} Tab */

/**
 * Milliseconds since the page was asked for, once the next frame is out.
 * @param {Tab} page
 * @returns {Promise<number>}
 */
const drawn = (page) =>
  page.evaluate(
    () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(() => resolve(performance.now())))),
  );

/**
 * From the last real input event of an action.
 * @param {Tab} page
 * @param {() => Promise<unknown>} action
 */
async function timed(page, action) {
  const before = page.url();
  await page.evaluate(() => {
    for (const name of ["pointerup", "input"]) {
      addEventListener(
        name,
        ({ timeStamp }) => document.body.setAttribute("data-input", String(timeStamp)),
        true,
      );
    }
  });
  await action();
  const end = await drawn(page);
  assert.notEqual(page.url(), before);
  return end - Number(await page.locator("body").getAttribute("data-input"));
}

/**
 * Into frames from the widest down, and out again after each.
 * @param {Tab} page
 */
async function slowestZoom(page) {
  const times = [];
  for (const [x, row] of [
    [5, 1],
    [5, 2],
    [5, 4],
    [900, 2],
    [900, 1],
    [5, 7],
  ]) {
    const click = (/** @type {number} */ own) =>
      page.locator(".flame canvas").click({ position: { x, y: own * ROW + 10 } });
    await page.locator(".flame canvas").hover({ position: { x, y: row * ROW + 10 } });
    if (await page.locator(".tip").isHidden()) continue;
    times.push(await timed(page, () => click(row)), await timed(page, () => click(0)));
  }
  assert.ok(times.length >= 6);
  return Math.max(...times);
}

const browser = await launch();
for (let run = 0; run < Number(process.argv[2]); run++) {
  const first = await open(browser, "large");
  note("summary", await drawn(first.page));
  await first.page.close();
  const { page, trouble } = await open(browser, "large", "view=flame");
  const press = (/** @type {"link" | "button"} */ role, /** @type {string} */ name) =>
    timed(page, () => page.getByRole(role, { name, exact: true }).first().click());
  note("flame", await drawn(page));
  await page.screenshot({ path: kept("large.png") });
  note("zoom", await slowestZoom(page));
  note("invert", await press("button", "Invert"));
  note("invertedZoom", await slowestZoom(page));
  await press("button", "Invert");
  note("search", await timed(page, () => page.getByRole("searchbox").fill("row12")));
  await page.getByRole("searchbox").fill("");
  const brush = page.locator(".brush");
  note(
    "range",
    await timed(page, () =>
      brush.dragTo(brush, { sourcePosition: { x: 100, y: 9 }, targetPosition: { x: 900, y: 9 } }),
    ),
  );
  note("functions", await press("link", "Functions"));
  note("sort", await press("button", "Function"));
  note("source", await press("link", "Source"));
  note("timeline", await press("link", "Timeline"));
  assert.deepEqual([...first.trouble, ...trouble], []);
  await page.close();
}
await browser.close();
console.log(JSON.stringify(figures));
