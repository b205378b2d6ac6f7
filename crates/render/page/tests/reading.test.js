// What the page shows is whole, explained, and of the part that it says.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { dirname } from "node:path";
import { test } from "node:test";
import { kept, reportOf, WHYSLOW } from "./browser.js";
import { assertShare, chosenRow, rowsOf, stateOf, using } from "./using.js";

/** @typedef {import("playwright-core").Page} Tab */

/** @type {(width: number) => import("playwright-core").BrowserContextOptions} */
const wide = (width) => ({ viewport: { width, height: 800 } });
/** @type {(page: Tab, title: string) => import("playwright-core").Locator} */
const cardOf = (page, title) => page.locator(".card", { has: page.getByRole("heading", { name: title }) });
/** @type {(cells: string[]) => number} */
const sumOf = (cells) => cells.reduce((sum, cell) => sum + (Number.parseFloat(cell) || 0), 0);

test("the Summary keeps a selection's figures apart from the whole run's", () =>
  using("stored-memory-latency", "range=0.00-0.20", async (page) => {
    const part = page.getByRole("region", { name: "Your selection" });
    const titles = ["Your selection", "Where the time goes", "What limits the core"];
    assert.deepEqual(await part.locator("h2").allInnerTexts(), titles);
    assert.equal(await part.locator(".tiles, .finding, td .stacked, .where:not(:empty), .pairs").count(), 0);
    assert.equal(await page.locator(".part + h2").innerText(), "The whole run");
    await page.screenshot({ path: kept("selection.png") });
    await page.getByRole("link", { name: "Show the code" }).first().click();
    assert.deepEqual([stateOf(page, "view"), stateOf(page, "range")], ["source", "0.00-0.20"]);
    assert.match(await page.locator(".notes").innerText(), /no samples in your selection/);
  }));

test("the command for a selection runs from any folder, with the page's own filters", async () => {
  const profile = kept("it's stored.data");
  execFileSync("cp", [kept("stored-memory-latency.data"), profile]);
  const options = ["--module", "[kernel]", "--time", "0,1", "--html", kept("filtered.html")];
  execFileSync(WHYSLOW, ["report", profile, ...options], { stdio: "ignore" });
  await using("filtered", "range=0.00-0.20", async (page) => {
    const command = await page.locator(".part .notice code").innerText();
    const env = { PATH: dirname(WHYSLOW) };
    const printed = execFileSync("/bin/sh", ["-c", `${command} --json`], { cwd: "/", env, encoding: "utf8" });
    assertShare(
      await page.locator(".part .meter").first().innerText(),
      JSON.parse(printed).functions[0].self_share,
    );
  });
});

test("a finding whose line is a call leads on to the instructions", () =>
  using("stored-copying", "", async (page) => {
    const { function: own, code } = reportOf("stored-copying").findings[0];
    assert.notEqual(code.function, own);
    await page.locator(".finding").first().getByRole("link", { name: "instructions" }).click();
    assert.ok(
      (await page.getByLabel("Function", { exact: true }).locator(":checked").innerText()).endsWith(
        code.function,
      ),
    );
    assert.ok(sumOf(await chosenRow(page, "Assembly").locator(".meter").allInnerTexts()) > 5);
  }));

test("an excerpt has the line that has the time, however far away", () =>
  using("stored-slow-decode", "", async (page) => {
    const { findings, functions } = reportOf("stored-slow-decode");
    const { line, share } = functions[0].hottest_line;
    assert.ok(Math.abs(line - findings[0].line) > 4);
    const row = page.locator(".excerpt .line", { has: page.locator(".lineno", { hasText: String(line) }) });
    assertShare(await row.locator(".meter").innerText(), share);
  }));

test("a line's own time and its calls' are shares of one whole", () =>
  using("stored-call-overhead", "", async (page) => {
    await page.getByRole("link", { name: "Show the code" }).first().click();
    const column = (/** @type {number} */ number) =>
      rowsOf(page, "Source").locator(`> .number:nth-child(${number})`).allInnerTexts();
    const [own, called] = [sumOf(await column(1)), sumOf(await column(2))];
    assert.ok(own > 5 && called > 5 && Math.abs(own + called - 100) < 2, `${own} and ${called}`);
    await page.goto(`${page.url()}&range=0.1-0.5`);
    assert.match((await column(2)).join(""), /^[^%]*s[^%]*$/);
  }));

test("Memory's chart is of the rows that it lists, and its headings are explained", async () => {
  await using("stored-allocator", "view=memory", async (page) => {
    const rows = cardOf(page, "Hot loads").locator("tbody tr");
    const listed = await rows.evaluateAll((all) =>
      all.map((row) => [row.children[5].textContent ?? "", row.querySelector(".stacked")?.ariaLabel ?? ""]),
    );
    const counts = listed.map(
      ([count]) => Number.parseFloat(count) * 1000 ** Math.max(0, " kMG".indexOf(count.slice(-1))) || 0,
    );
    const sum = (/** @type {RegExp} */ level) =>
      listed.reduce((all, [, served], row) => all + counts[row] * Number(level.exec(served)?.[1] ?? 0), 0);
    const fromL1 =
      (100 * sum(/(\d+)% L1/)) /
      listed.reduce((all, [, served], row) => all + (served ? 100 * counts[row] : 0), 0);
    const shown = await page.locator(".histogram li > :first-child").allInnerTexts();
    assert.ok(Math.abs(sumOf(shown.slice(0, 1)) - fromL1) < 1.5, `${shown} for ${fromL1}`);
  });
  for (const name of ["objects", "counters"]) {
    await using(name, "view=memory", async (page) => {
      for (const card of await page.locator(".card:has(> .scrolls)").all()) {
        const [headings, explained] = await Promise.all(
          ["th", "dt"].map((tag) => card.locator(tag).allInnerTexts()),
        );
        const obvious = ["Place", "Type"];
        assert.deepEqual(
          headings.filter((heading) => !explained.includes(heading) && !obvious.includes(heading)),
          [],
        );
      }
    });
  }
});

test("allocations and the data that misses have the report's figures, and lead to their lines", async (context) => {
  const { allocations, objects } = reportOf("objects");
  await using("objects", "view=memory", async (page) => {
    const site = cardOf(page, "Allocations").locator("tbody tr").first();
    assert.equal(await site.locator("td").first().innerText(), allocations[0].count.toLocaleString("en-US"));
    await site.getByRole("link").first().click();
    assert.equal(await chosenRow(page, "Source").locator(".lineno").innerText(), String(allocations[0].line));
  });
  const object = objects.find((/** @type {any} */ { layout }) => layout.length);
  if (!object) return context.skip("SKIPPED: lookahead saw no miss on a struct here");
  await using("objects", "view=memory", async (page) => {
    const row = cardOf(page, "Data that misses").locator("tbody tr").nth(objects.indexOf(object));
    assertShare(await row.locator(".meter").innerText(), object.time_share);
    const picture = page.locator(".layout").first();
    const { name, offset, bytes } = object.fields[0];
    const field = picture.locator(".missed", { hasText: name }).first();
    const [box, line] = await Promise.all(
      [field, field.locator("..")].map(async (own) => (await own.boundingBox()) ?? assert.fail()),
    );
    const inBytes = (/** @type {number} */ pixels) => Math.round((pixels / line.width) * 64);
    assert.deepEqual([inBytes(box.x - line.x), inBytes(box.width)], [offset % 64, bytes]);
    assert.ok((await picture.locator(".fields").innerText()).includes(name));
  });
});

test("a gap in a thread's track is in the legend, and says what it is", () =>
  using("stored-serial-section", "view=timeline", async (page) => {
    const gap = "Not started, ended or not seen";
    assert.ok((await page.locator(".group", { hasText: "Threads" }).innerText()).includes(gap));
    const { x, y } = (await page.locator(".track:has(button) canvas").last().boundingBox()) ?? assert.fail();
    await page.mouse.move(x + 20, y + 10);
    assert.ok((await page.locator(".tip").innerText()).includes(gap));
  }));

test("no chip of the assembly is cut off, and the keys step over their rows", async () => {
  for (const width of [1280, 1000, 800]) {
    await using(
      "stored-memory-latency",
      "view=source",
      async (page) => {
        const grid = page.getByRole("grid", { name: "Assembly" });
        const overhang = await grid.evaluate((root) => {
          const edge = root.getBoundingClientRect().left + root.clientWidth;
          return [...root.querySelectorAll(".chip")].map((chip) => chip.getBoundingClientRect().right - edge);
        });
        assert.ok(overhang.length > 4 && Math.max(...overhang) <= 0, `${width}: ${overhang}`);
        await page.screenshot({ path: kept(`assembly-${width}.png`) });
        const addresses = (await rowsOf(page, "Assembly").locator(".lineno").allInnerTexts()).filter(Boolean);
        await grid.press("Home");
        for (const address of addresses.slice(1)) {
          await grid.press("ArrowDown");
          assert.equal(await chosenRow(page, "Assembly").locator(".lineno").innerText(), address);
        }
      },
      wide(width),
    );
  }
});

test("at 800 px, threads and the two commands of a diff can be told apart", async () => {
  await using(
    "workers",
    "view=timeline",
    async (page) => {
      const labels = await page.locator(".track button.label").allInnerTexts();
      for (const { tid } of reportOf("workers").threads)
        assert.ok(
          labels.some((label) => label.includes(tid)),
          tid,
        );
      await page.screenshot({ path: kept("narrow-timeline.png") });
    },
    wide(800),
  );
  await using(
    "diff",
    "",
    async (page) => {
      assert.deepEqual(await page.locator(".runs mark").allInnerTexts(), ["/stages", "/doubled"]);
      assert.ok(
        await page
          .locator(".runs code")
          .evaluateAll((all) => all.every((own) => own.scrollWidth <= own.clientWidth)),
      );
      await page.screenshot({ path: kept("narrow-diff.png") });
    },
    wide(800),
  );
});
