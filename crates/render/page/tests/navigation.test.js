// Clicks, keys and the history lead where a person expects.

import assert from "node:assert/strict";
import { test } from "node:test";
import { reportOf } from "./browser.js";
import { chosenRow, rowsOf, stateOf, using, visit } from "./using.js";

/** @typedef {import("playwright-core").Page} Tab */

const ROW = 22;
/** Too low for the stacks of `workers`. */
const LOW = { viewport: { width: 1280, height: 480 } };

/** @type {(page: Tab) => Promise<string | null>} */
const pointed = (page) => page.locator(".status code").getAttribute("title");
/** @type {(page: Tab, selector: string) => Promise<number>} */
const scrollOf = (page, selector) =>
  page
    .locator(selector)
    .first()
    .evaluate(({ scrollTop }) => scrollTop);
/** @type {(page: Tab) => Promise<string>} */
const shownFunction = (page) => page.getByLabel("Function", { exact: true }).locator(":checked").innerText();

/**
 * Moves the flame graph's cursor down the heaviest path to a function, and returns its depth.
 * @param {Tab} page
 * @param {RegExp} name
 */
async function descendTo(page, name) {
  await page.locator(".flame").focus();
  let depth = 0;
  for (; !name.test((await pointed(page)) ?? ""); depth++) {
    assert.ok(depth < 80, `${name} is not on the heaviest path`);
    await page.keyboard.press("ArrowDown");
  }
  return depth;
}

test("a double click opens the frame that the first click was on", () =>
  using(
    "workers",
    "view=flame",
    async (page) => {
      const depth = await descendTo(page, /^workers::generate$/);
      const { x, y } = (await page.locator(".flame").boundingBox()) ?? assert.fail();
      await page.mouse.click(x + 5, y + depth * ROW - (await scrollOf(page, ".flame")) + 10);
      // Whatever moves the rows between the two clicks.
      await page.locator(".flame").evaluate((flame) => flame.scrollTo(0, 0));
      await page.mouse.down({ clickCount: 2 });
      await page.mouse.up({ clickCount: 2 });
      assert.match(await shownFunction(page), /workers::generate$/);
    },
    LOW,
  ));

test("zooming leaves the rows where they are", () =>
  using(
    "workers",
    "view=flame",
    async (page) => {
      await descendTo(page, /^workers::generate$/);
      const scroll = await scrollOf(page, ".flame");
      assert.ok(scroll > 0);
      for (const key of ["Enter", "Escape"]) {
        await page.keyboard.press(key);
        assert.equal(Boolean(stateOf(page, "zoom")), key === "Enter");
        assert.deepEqual(
          [await scrollOf(page, ".flame"), await pointed(page)],
          [scroll, "workers::generate"],
        );
      }
      const { height } = (await page.locator(".flame").boundingBox()) ?? assert.fail();
      await page.locator(".flame canvas").dblclick({ position: { x: 5, y: height - 10 } });
      assert.match(await shownFunction(page), /workers::generate$/);
      await page.goBack();
      await page.waitForSelector(".flame");
      assert.equal(await scrollOf(page, ".flame"), scroll);
    },
    LOW,
  ));

test("an inlined frame opens its own line, and not its host's hottest", async () => {
  for (const name of ["settle", "surcharge"]) {
    await using("objects", `view=flame&search=${name}`, async (page) => {
      assert.equal(await pointed(page), name);
      await page.locator(".flame").press("s");
      assert.match(await shownFunction(page), /settle/);
      assert.equal(
        (await chosenRow(page, "Source").innerText()).includes("in surcharge"),
        name === "surcharge",
      );
    });
  }
});

test("a search brings its match into view, however deep or narrow", () =>
  using(
    "workers",
    "view=flame",
    async (page) => {
      await page.getByRole("searchbox").fill("workers::generate");
      assert.equal(await pointed(page), "workers::generate");
      assert.ok((await scrollOf(page, ".flame")) > 0 && !stateOf(page, "zoom"));
      const names = reportOf("workers").functions.map((/** @type {any} */ { name }) => name);
      const rare = names.findLast((/** @type {string} */ name) => {
        const { total_share } = reportOf("workers").functions[names.indexOf(name)];
        return (
          total_share < 0.01 &&
          /^\w{12,}$/.test(name) &&
          names.filter((/** @type {string} */ other) => other.includes(name)).length === 1
        );
      });
      for (const invert of ["", "1"]) {
        await page.goto(page.url().replace(/#.*/, `#view=flame&invert=${invert}`));
        await page.getByRole("searchbox").fill(rare);
        assert.ok((await pointed(page))?.includes(rare) && stateOf(page, "zoom"), rare);
      }
    },
    LOW,
  ));

test("the table finds an inlined function, and leads to its code", () =>
  using("workers", "view=functions&search=workers::scramble", async (page) => {
    assert.match(await page.locator(".detail h2").innerText(), /^workers::scramble/);
    assert.ok(await page.getByRole("list", { name: "Called by" }).isVisible());
    await rowsOf(page, "Functions").first().dblclick();
    assert.match(await chosenRow(page, "Source").innerText(), /wrapping_mul/);
  }));

test("a reload and Back keep the scroll position, and Back keeps the theme", () =>
  using(
    "stored-memory-latency",
    "",
    async (page) => {
      const link = page.getByRole("link", { name: "All functions" });
      await link.scrollIntoViewIfNeeded();
      const scroll = await scrollOf(page, "main");
      assert.ok(scroll > 300);
      await page.reload();
      await link.waitFor();
      assert.equal(await scrollOf(page, "main"), scroll);
      await link.click();
      await page.getByRole("button", { name: "light and dark" }).click();
      await page.goBack();
      await link.waitFor();
      assert.equal(await scrollOf(page, "main"), scroll);
      assert.deepEqual(
        [await page.locator("html").getAttribute("data-theme"), stateOf(page, "theme")],
        ["dark", "dark"],
      );
    },
    LOW,
  ));

test("Page Down scrolls the Summary, and / searches from it", () =>
  using("stored-memory-latency", "", async (page) => {
    for (const _ of ["after the load", "after a click on its tab"]) {
      await page.keyboard.press("PageDown");
      await page.waitForFunction(() => (document.querySelector("main")?.scrollTop ?? 0) > 300);
      await visit(page, "Memory");
      await visit(page, "Summary");
    }
    await page.keyboard.type("/fee");
    assert.deepEqual([stateOf(page, "view"), stateOf(page, "search")], ["functions", "fee"]);
  }));

test("following a caller or a callee keeps the focus", () =>
  using("stored-copying", "view=functions&search=main", async (page) => {
    await page.getByRole("list", { name: "Calls" }).getByRole("link").first().focus();
    const seen = new Set();
    for (let step = 0; step < 2; step++) {
      await page.keyboard.press("Enter");
      assert.equal(await page.locator(".detail a:focus").count(), 1);
      seen.add(await page.locator(".detail h2").innerText());
    }
    assert.equal(seen.size, 2);
  }));
