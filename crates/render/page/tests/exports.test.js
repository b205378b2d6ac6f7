// Each export is read by the tool that it is for, and must give the totals of `whyslow report --json`.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { kept, launch, reportOf, WHYSLOW } from "./browser.js";

const PROFILES = ["workers", "lock-wait", "hostile"];
/** @type {(program: string, args: string[]) => string} */
const run = (program, args) =>
  execFileSync(program, args, { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });

/** @type {(name: string, format: string) => string} */
function exported(name, format) {
  const path = kept(`${name}.${format}`);
  run(WHYSLOW, ["export", kept(`${name}.data`), "--format", format, "-o", path]);
  return path;
}

/**
 * @param {string} name Of the profile.
 * @param {number} total In nanoseconds, as the tool has it.
 * @param {Map<string, number>} self The same for each innermost function.
 */
function assertTotals(name, total, self) {
  const { rows } = JSON.parse(
    run(WHYSLOW, ["report", kept(`${name}.data`), "--by", "function", "--inline", "--json"]),
  );
  const expected = new Map();
  for (const row of rows) expected.set(row.function, (expected.get(row.function) ?? 0) + row.cpu_s * 1e9);
  assert.ok(
    expected.size > 0 && Math.abs([...expected.values()].reduce((sum, ns) => sum + ns) - total) < 10,
    `total ${total}`,
  );
  for (const [fn, ns] of expected) {
    const theirs = self.get(fn) ?? self.get(fn.replaceAll(";", ":"));
    assert.ok(Math.abs((theirs ?? 0) - ns) < 10, `${fn}: ${theirs} for ${ns}`);
  }
}

/** @type {(sums: Map<string, number>, key: string, amount: number) => void} */
const add = (sums, key, amount) => sums.set(key, (sums.get(key) ?? 0) + amount);

for (const name of PROFILES) {
  test(`go tool pprof reads ${name}`, () => {
    const top = (/** @type {string} */ type) =>
      run("go", [
        "tool",
        "pprof",
        "-top",
        "-unit=ns",
        "-nodefraction=0",
        "-symbolize=none",
        `-sample_index=${type}`,
        exported(name, "pprof"),
      ]);
    const totalOf = (/** @type {string} */ text) => Number(/of (\d+)ns total/.exec(text)?.[1]);
    const [text, self] = [top("cpu"), new Map()];
    for (const [, ns, fn] of text.matchAll(/^ *(\d+)ns(?: +\S+){4} +(.*?)(?: \((?:partial-)?inline\))?$/gm))
      add(self, fn, Number(ns));
    assertTotals(name, totalOf(text), self);
    const waited = reportOf(name).waits.reduce(
      (/** @type {number} */ sum, /** @type {any} */ own) => sum + own.seconds * 1e9,
      0,
    );
    if (waited > 0) assert.ok(Math.abs(totalOf(top("waiting")) - waited) < 10);
  });

  test(`speedscope reads ${name} as folded stacks`, async (context) => {
    const browser = await launch();
    context.after(() => browser.close());
    const page = await browser.newPage();
    await page.goto(pathToFileURL("node_modules/speedscope/dist/release/index.html").href);
    await page.setInputFiles("input[type=file]", exported(name, "folded"));
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Export").click()]);
    const { profiles, shared } = JSON.parse(readFileSync(await download.path(), "utf8"));
    const self = new Map();
    /** @type {string[]} */
    const stack = [];
    let last = 0;
    for (const { type, frame, at } of profiles[0].events) {
      if (stack.length) add(self, stack[stack.length - 1], at - last);
      if (type === "O") stack.push(shared.frames[frame].name);
      else stack.pop();
      last = at;
    }
    assertTotals(name, profiles[0].endValue, self);
  });

  test(`the Firefox Profiler reads ${name}`, async (context) => {
    const sessions = mkdtempSync(join(tmpdir(), "whyslow-"));
    const env = { ...process.env, PROFILER_CLI_SESSION_DIR: sessions };
    const cli = (/** @type {string[]} */ ...args) =>
      spawnSync("node_modules/.bin/profiler-cli", [...args, "--session", "own"], {
        env,
        encoding: "utf8",
        maxBuffer: 1 << 28,
      });
    context.after(() => {
      cli("stop");
      rmSync(sessions, { recursive: true });
    });
    const path = exported(name, "firefox");
    const loaded = cli("load", path);
    // On a busy machine `load` gives up before its own daemon has started.
    for (let tries = 0; cli("status").status !== 0; tries++) {
      assert.ok(tries < 40, loaded.stderr);
      await setTimeout(500);
    }
    const self = new Map();
    for (const index of JSON.parse(readFileSync(path, "utf8")).threads.keys()) {
      const { stdout, stderr } = cli(
        "thread",
        "functions",
        "--thread",
        `t-${index}`,
        "--limit",
        "100000",
        "--json",
      );
      assert.ok(stdout, stderr);
      for (const own of JSON.parse(stdout).functions) add(self, own.name, own.selfSamples * 1e6);
    }
    assertTotals(
      name,
      [...self.values()].reduce((sum, ns) => sum + ns),
      self,
    );
  });
}
