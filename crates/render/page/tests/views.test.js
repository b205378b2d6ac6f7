// Uses the page as a person would, and holds what it shows against `whyslow report --json`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { gunzipSync } from "node:zlib";
import { kept, reportOf, WHYSLOW } from "./browser.js";
import { assertShare, chosenRow, rowsOf, stateOf, using, visit } from "./using.js";
import { leastDistance } from "./vision.js";

/** @typedef {import("playwright-core").Page} Tab */

const EXAMPLES = ["memory-latency", "branch-mispredict", "lock-wait"];
const TOO_BUSY = "SKIPPED: on this busy machine, the examples mostly waited for a CPU";
/** @type {(name: string, cause: string) => boolean} */
const hasFinding = (name, cause) =>
  reportOf(name).findings?.some((/** @type {any} */ own) => own.cause === cause);
const wasStarved = (/** @type {string} */ name) => hasFinding(name, "cpu-contention");

/**
 * @param {Tab} page
 * @param {number} from
 * @param {number} to
 */
async function drag(page, from, to) {
  const { x, y, width } = (await page.locator(".brush").boundingBox()) ?? assert.fail();
  await page.mouse.move(x + width * from, y + 10);
  await page.mouse.down();
  await page.mouse.move(x + width * to, y + 10, { steps: 3 });
  await page.mouse.up();
}

for (const name of [
  ...EXAMPLES,
  "workers",
  "counters",
  "regions",
  "objects",
  "phases",
  "calls",
  "instant",
  "hostile",
  "diff",
  "diff-unlike",
  "diff-instant",
]) {
  test(`every view of ${name}, light and dark`, () =>
    using(name, "", async (page) => {
      for (const title of await page.locator("nav a").allInnerTexts()) {
        await visit(page, title);
        const text = await page.locator("main").innerText();
        assert.ok(text.length > 20 && !/NaN|undefined|Infinity|\[object/.test(text), `${title}: ${text}`);
        assert.equal(await page.locator("img").count(), 0);
        for (const _ of ["light", "dark"]) {
          const theme = await page.locator("html").getAttribute("data-theme");
          await page.screenshot({ path: kept(`${name}-${title.split(" ")[0].toLowerCase()}-${theme}.png`) });
          await page.getByRole("button", { name: "light and dark" }).click();
          assert.notEqual(await page.locator("html").getAttribute("data-theme"), theme);
        }
      }
    }));
}

test("one click leads from a finding to its line, with the fix beside it", async (context) => {
  const found = EXAMPLES.map((name) => ({ name, findings: reportOf(name).findings })).filter(({ findings }) =>
    findings.some((/** @type {any} */ { line, source }) => line && source === "model"),
  );
  if (!found.length && EXAMPLES.every(wasStarved)) return context.skip(TOO_BUSY);
  assert.ok(found.length > 0, "no example has a finding");
  for (const { name, findings } of found) {
    const index = findings.findIndex((/** @type {any} */ { line, source }) => line && source === "model");
    const { line, advice } = findings[index];
    await using(name, "", async (page) => {
      const card = page.locator(".finding").nth(index);
      assert.equal(await card.locator(".blamed .lineno").innerText(), String(line));
      await card.locator("summary").click();
      assert.ok((await card.locator(".lesson pre").count()) >= 2);
      await card.getByRole("link", { name: "Show the code" }).click();
      assert.equal(await chosenRow(page, "Source").locator(".lineno").innerText(), String(line));
      assert.ok((await page.locator(".notes").innerText()).includes(advice));
      await page.goBack();
      await page.waitForSelector(".finding");
    });
  }
});

test("the top-down tree opens level by level, and has every node of the JSON", () =>
  using("memory-latency", "node=retiring", async (page) => {
    const { topdown } = reportOf("memory-latency");
    const seen = new Set();
    assert.equal(await page.locator(".node").count(), 5);
    for (const key of ["frontend_bound", "backend_bound", "memory_bound", "core_bound"]) {
      await page.locator(`[data-focus="${key}"]`).click();
      assert.ok(
        (await page.locator(".explanation h3").innerText()).includes(
          `${Math.round(topdown[key] * 100) || ""}%`,
        ),
      );
      for (const node of await page.locator(".node").all()) seen.add(await node.getAttribute("data-focus"));
    }
    const others = ["user_s", "modelled_over_measured", "sibling_share", "replayed_share"];
    const nodes = Object.keys(topdown).filter(
      (key) => typeof topdown[key] === "number" && !others.includes(key),
    );
    assert.deepEqual([...seen].sort(), nodes.sort());
  }));

test("the wall time is split as in the report", () =>
  using("lock-wait", "", async (page) => {
    const text = await page.locator(".tiles .split").innerText();
    for (const [name, share] of Object.entries(reportOf("lock-wait").run.wall_shares)) {
      const shown = Number(text.match(new RegExp(`(\\d+)% ${name}`))?.[1]);
      assert.ok(Math.abs(shown - 100 * share) <= 1, `${name} is ${share}: ${text}`);
    }
  }));

test("the table has the report's shares, sorts, and leads to callers", () =>
  using("workers", "view=functions", async (page) => {
    const [hottest] = reportOf("workers").functions;
    const cells = await rowsOf(page, "Functions").first().getByRole("gridcell").allInnerTexts();
    assertShare(cells[0], hottest.self_share);
    assertShare(cells[2], hottest.total_share);
    await page.getByRole("list", { name: "Called by" }).getByRole("link").first().click();
    assert.equal(await page.locator(".detail h2").innerText(), hottest.main_caller);
    await page.getByRole("button", { name: "Function", exact: true }).click();
    const names = await rowsOf(page, "Functions")
      .locator("code")
      .evaluateAll((all) => all.map((own) => own.getAttribute("title")));
    assert.deepEqual(names, names.toSorted());
    await page.getByRole("searchbox").fill("scramble");
    assert.match(await rowsOf(page, "Functions").first().innerText(), /inlined/);
    await page.getByRole("button", { name: "Inlined functions" }).click();
    assert.doesNotMatch(await rowsOf(page, "Functions").first().innerText(), /inlined/);
  }));

test("the flame graph zooms, searches, inverts and folds, and the URL keeps it", () =>
  using("workers", "view=flame", async (page) => {
    const { functions } = reportOf("workers");
    const status = () => page.locator(".status code").getAttribute("title");
    const clickRow = (/** @type {number} */ row) =>
      page.locator(".flame canvas").click({ position: { x: 20, y: row * 22 + 10 } });
    await clickRow(2);
    const zoomed = await status();
    assert.equal(stateOf(page, "zoom").split(".").length, 2);
    assert.doesNotMatch(zoomed ?? "", /^workers::/);
    await page.reload();
    assert.equal(await status(), zoomed);

    await page.getByRole("button", { name: "Fold plumbing" }).click();
    await clickRow(1);
    assert.match((await status()) ?? "", /^workers::/);

    await page.getByRole("button", { name: "Fold plumbing" }).click();
    await page.getByRole("button", { name: "Invert" }).click();
    await clickRow(1);
    const [innermost] = JSON.parse(
      execFileSync(WHYSLOW, ["report", kept("workers.data"), "--inline", "--json"], { encoding: "utf8" }),
    ).functions;
    assert.equal(await status(), innermost.name);
    assertShare((await page.locator(".status").innerText()).split("·")[1], innermost.self_share);

    await page.getByRole("searchbox").fill("workers::generate");
    const generate = functions.find((/** @type {any} */ { name }) => name === "workers::generate");
    assertShare(await page.getByRole("status").innerText(), generate.total_share);
    await page.getByLabel("Colour by").selectOption("bottleneck");
    assert.match(await page.locator("footer .legend").innerText(), /Retiring/);
  }));

test("the flame graph shows waiting, and any event", async () => {
  await using("lock-wait", "view=flame&invert=1", async (page) => {
    await page.getByLabel("Show", { exact: true }).selectOption("Waiting");
    await page.getByRole("searchbox").fill("[waiting for a lock");
    const { waits } = reportOf("lock-wait");
    const sum = (/** @type {string} */ reason) =>
      waits.reduce(
        (/** @type {number} */ all, /** @type {any} */ own) =>
          all + (own.reason.includes(reason) ? own.seconds : 0),
        0,
      );
    assertShare(await page.getByRole("status").innerText(), sum("a lock") / sum(""));
  });
  await using("counters", "view=flame&measure=1", async (page) =>
    assert.match(await page.locator(".status").innerText(), /140 · 100/),
  );
});

test("a range dragged on the timeline filters the other views as --time does", () =>
  using("memory-latency", "view=timeline", async (page) => {
    await drag(page, 0.01, 0.3);
    await page.waitForURL(/range=\d/);
    const time = stateOf(page, "range").replace("-", ",");
    const { functions } = JSON.parse(
      execFileSync(WHYSLOW, ["report", kept("memory-latency.data"), "--time", time, "--json"], {
        encoding: "utf8",
      }),
    );
    await page.getByRole("link", { name: "Zoom in" }).click();
    await page.screenshot({ path: kept("range.png") });
    await visit(page, "Functions");
    assertShare(
      await rowsOf(page, "Functions").first().locator(".meter").innerText(),
      functions[0].self_share,
    );
    await visit(page, "Summary");
    assert.ok((await page.locator(".notice:visible").first().innerText()).includes(`--time ${time}`));
    await page.getByRole("button", { name: "Clear the selection" }).click();
    assert.equal(stateOf(page, "range"), "");
  }));

test("source and assembly are linked, with annotate's shares", () =>
  using("branch-mispredict", "view=source", async (page) => {
    const name = reportOf("branch-mispredict").functions[0].name;
    const { instructions } = JSON.parse(
      execFileSync(WHYSLOW, ["annotate", name, "-i", kept("branch-mispredict.data"), "--json"], {
        encoding: "utf8",
      }),
    );
    const hottest = instructions.toSorted(
      (/** @type {any} */ a, /** @type {any} */ b) => b.share - a.share,
    )[0];
    assertShare(await chosenRow(page, "Assembly").locator(".meter").innerText(), hottest.share);
    await page.getByRole("grid", { name: "Assembly" }).press("Home");
    assert.equal(
      await chosenRow(page, "Source").locator(".lineno").innerText(),
      String(instructions[0].line),
    );
    await rowsOf(page, "Source")
      .filter({ has: page.locator(".lineno", { hasText: new RegExp(`^${hottest.line}$`) }) })
      .click();
    assert.equal(`0x${await chosenRow(page, "Assembly").locator(".lineno").innerText()}`, hottest.address);
    assert.ok((await page.locator(".arrows path").count()) > 4);
    assert.match(
      await page.locator("main").innerText(),
      /taken.*mispredicted.*Busiest ports.*Critical chain/s,
    );
  }));

test("memory shows patterns, levels, latencies and shared lines", async () => {
  await using("memory-latency", "view=memory", async (page) => {
    assert.match(await page.locator("tbody").last().innerText(), /scattered/);
    await page.locator("tbody").last().locator("a").first().click();
    assert.match(await chosenRow(page, "Assembly").innerText(), /\[/);
  });
  await using("counters", "view=memory", async (page) => {
    assert.match(await page.locator(".histogram").innerText(), /43%\s+0–7.*29%\s+256–511/s);
    assert.match(await page.locator(".shared").innerText(), /tallies.*False sharing.*add_left.*add_right/s);
  });
});

test("the differential flame graph has the times of whyslow diff, whatever its widths are", () =>
  using("diff-unlike", "", async (page) => {
    const { changed } = reportOf("diff-unlike");
    const gone = changed.find((/** @type {any} */ own) => own.after_s === 0);
    await page.locator(`a:has([title="${gone.name}"])`).click();
    await page.getByRole("button", { name: "Invert" }).click();
    /** @param {string} width */
    const firstFrames = async (width) => {
      await page.getByLabel("Width by").selectOption(width);
      const seen = new Map();
      await page.locator(".flame").focus();
      for (const key of ["ArrowDown", "ArrowRight", "ArrowRight", "ArrowRight"]) {
        await page.keyboard.press(key);
        seen.set(
          await page.locator(".status code").getAttribute("title"),
          await page.locator(".status .faint").innerText(),
        );
      }
      return seen;
    };
    for (const width of ["Before", "Both runs"]) {
      const [, number, unit] =
        /^([\d.]+) (m?s) → 0 s · −/.exec((await firstFrames(width)).get(gone.name)) ?? assert.fail(width);
      assert.ok(Math.abs(Number(number) / (unit === "s" ? 1 : 1000) / gone.before_s - 1) < 0.01);
    }
    assert.ok(!(await firstFrames("After")).has(gone.name));
  }));

test("exact calls have their counts, their callers and the critical path", () =>
  using("calls", "view=functions", async (page) => {
    const { calls, call_graph } = reportOf("calls");
    assert.equal(await page.getByRole("status").innerText(), `${calls.length} functions`);
    const steps = await page.getByLabel("Critical path").locator("code").allInnerTexts();
    assert.equal(steps.at(-1), call_graph.critical_path.at(-1).name);
    await page.getByRole("searchbox").fill("fibonacci");
    assert.match(await rowsOf(page, "Functions").first().innerText(), /\s21,891\s/);
    assert.match(await page.getByRole("list", { name: "Called by" }).innerText(), /21,890×\s+fibonacci/);
    await page.getByRole("list", { name: "Called by" }).getByRole("link", { name: "plain" }).click();
    assert.equal(await page.locator(".detail h2").innerText(), "plain");
  }));

test("a region's slowest instance leads to its own flame graph", () =>
  using("regions", "view=timeline", async (page) => {
    const query = reportOf("regions").regions.find((/** @type {any} */ { name }) => name === "query");
    assert.match(await page.locator(".track", { hasText: "query" }).innerText(), /500×/);
    await page.getByRole("row", { name: "query" }).getByRole("link").first().click();
    const [start, end] = stateOf(page, "range").split("-").map(Number);
    assert.ok(Math.abs((end - start) / query.max_s - 1) < 0.5, `${end - start} s for ${query.max_s}`);
    assert.deepEqual([stateOf(page, "view"), await page.locator(".selection").count()], ["flame", 2]);
  }));

test("the timeline has every counter that moved", () =>
  using("phases", "view=timeline", async (page) => {
    const { program, machine } = reportOf("phases").system;
    const moved = [program, machine].flatMap(Object.values).filter(({ mean }) => mean > 0);
    while (await page.locator(".more").count()) await page.locator(".more").first().click();
    assert.equal(await page.locator(".group:has-text('counters') ~ .track").count(), moved.length);
    const { x, y, width } =
      (await page.locator(".track", { hasText: "In memory" }).boundingBox()) ?? assert.fail();
    await page.mouse.move(x + width / 2, y + 10);
    assert.match(await page.locator(".tip").innerText(), /^In memory at .*(B|Not measured)$/s);
  }));

test("the keyboard alone reaches a function's code", () =>
  using("memory-latency", "", async (page) => {
    const tabTo = async (/** @type {string} */ selector) => {
      for (let presses = 0; !(await page.locator(`${selector}:focus`).count()); presses++) {
        assert.ok(presses < 40, `Tab never reaches ${selector}`);
        await page.keyboard.press("Tab");
      }
    };
    await page.keyboard.press("2");
    await tabTo(".brush");
    for (const key of ["ArrowRight", "ArrowRight", "Shift+ArrowRight"]) await page.keyboard.press(key);
    assert.match(stateOf(page, "range"), /^0\.0*[1-9].*-/);
    await page.keyboard.press("Escape");
    await tabTo(".flame");
    for (const key of ["ArrowDown", "ArrowDown", "Enter"]) await page.keyboard.press(key);
    assert.equal(stateOf(page, "zoom").split(".").length, 2);
    await page.keyboard.press("3");
    await tabTo(".rows");
    for (const key of ["ArrowDown", "ArrowUp", "Enter"]) await page.keyboard.press(key);
    assert.equal(stateOf(page, "view"), "source");
    await tabTo(".rows");
    const before = await chosenRow(page, "Source").innerText();
    await page.keyboard.press("ArrowUp");
    assert.notEqual(await chosenRow(page, "Source").innerText(), before);
  }));

test("markup in names, paths, commands and source stays text", () =>
  using("hostile", "view=source", async (page) => {
    assert.match(await page.title(), /^\.\/<img src=x> 0.3 <img src=x>/);
    assert.match(await page.locator("main").innerText(), /<\/script><img src=x onerror=alert\(1\)>/);
  }));

test("a URL of nonsense still shows a view", async () => {
  const keys = [
    "theme",
    "measure",
    "range",
    "thread",
    "window",
    "zoom",
    "colour",
    "fn",
    "sort",
    "file",
    "line",
    "at",
    "node",
  ];
  await using("lock-wait", "", async (page) => {
    for (const value of ["constructor", "99999", "-1", "5-1e999", "900-901"]) {
      for (const view of ["", "flame", "functions", "source", "timeline", "memory", "toString"]) {
        await page.goto(
          `${page.url().split("#")[0]}#view=${view}&${keys.map((key) => `${key}=${value}`).join("&")}`,
        );
        assert.doesNotMatch(await page.locator("main").innerText(), /NaN|undefined|^$/);
      }
    }
  });
});

test("the colours of each legend stay apart without red or green", () =>
  using("instant", "", async (page) => {
    const topdown = ["front", "speculation", "memory", "core", "retiring"];
    const legends = [
      [...topdown, "unknown"],
      [...topdown.map((tone) => `flame-${tone}`), "plain"],
      ["module-0", "module-0-library", "module-1", "module-2", "module-3", "module-other", "flame-kernel"],
      ["running", "runnable", "blocked", "paused"],
      ["less-2", "less-0", "plain", "more-0", "more-2"],
    ];
    for (const _ of ["light", "dark"]) {
      for (const tones of legends) {
        const colours = await page.evaluate((names) => {
          const probe = document.body.appendChild(document.createElement("i"));
          return names.map((name) => {
            probe.style.color = `var(--${name})`;
            return getComputedStyle(probe).color;
          });
        }, tones);
        for (const [index, own] of colours.entries()) {
          for (const [other, colour] of colours.slice(0, index).entries())
            assert.ok(leastDistance(own, colour) > 0.05, `${tones[index]} is like ${tones[other]}: ${own}`);
        }
      }
      await page.getByRole("button", { name: "light and dark" }).click();
    }
  }));

test(
  "a finding about a call shows its line",
  { skip: !hasFinding("lock-wait", "lock-wait") && wasStarved("lock-wait") && TOO_BUSY },
  () =>
    using("lock-wait", "", async (page) => {
      const card = page.locator(".finding", { hasText: "Lock wait" });
      const waiting = card.locator(".excerpt").first();
      assert.match(await waiting.innerText(), /pthread_mutex_lock.*pthread_mutex_unlock/s);
      assert.match(await card.innerText(), /The lock is held in .*slow\.c:22/);
    }),
);

test("no view is wider than a phone", () =>
  using(
    "memory-latency",
    "",
    async (page) => {
      for (const title of await page.locator("nav a").allInnerTexts()) {
        await visit(page, title);
        await page.screenshot({ path: kept(`phone-${title.split(" ")[0].toLowerCase()}.png`) });
        assert.ok(await page.locator("main").evaluate((main) => main.scrollWidth <= innerWidth), title);
      }
    },
    { viewport: { width: 400, height: 800 } },
  ));

test("--no-source leaves every line out of the file", async () => {
  execFileSync(WHYSLOW, ["report", kept("hostile.data"), "--html", kept("no-source.html"), "--no-source"], {
    stdio: "ignore",
  });
  const contents = (/** @type {string} */ name) => {
    const [, payload] =
      /id="profile"[^>]*>([^<]*)/.exec(readFileSync(kept(`${name}.html`), "utf8")) ?? assert.fail();
    return gunzipSync(Buffer.from(payload, "base64")).toString("latin1");
  };
  // Every line of that program ends in this comment.
  assert.deepEqual(
    ["hostile", "no-source"].map((name) => contents(name).includes("// </script>")),
    [true, false],
  );
  await using("no-source", "view=source", async (page) =>
    assert.ok((await rowsOf(page, "Source").count()) > 1),
  );
});
