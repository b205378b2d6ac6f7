// What `whyslow calls` counted exactly: each function's calls, who made them, and the critical path.

import { h, remembered } from "./dom.js";
import { duration, exact, percent } from "./format.js";
import { link } from "./state.js";
import { codeName, neighbourLink } from "./widgets.js";

const SHOWN_PAIRS = 12;
/** A longer critical path shows only its two ends. */
const SHOWN_STEPS = 12;

/** By function. Empty unless the profile is from `whyslow calls`. */
export const callsOf = remembered(
  (/** @type {Page} */ page) =>
    new Map((page.report.calls ?? []).map((row) => [page.find(row.name, row.module), row])),
);

/** @param {CallRow | undefined} row */
export function countText(row) {
  return row ? `${row.may_miss_calls ? "≥ " : ""}${exact(row.count)}` : "";
}

/** @param {number | null | undefined} seconds */
export function timeText(seconds) {
  return typeof seconds === "number" ? duration(seconds * 1e9) : "";
}

/**
 * @param {CallRow} row
 * @returns {[string, string][]}
 */
export function callFacts(row) {
  /** @type {[string, string][]} */
  const facts = [
    ["Calls", countText(row)],
    ["Not counted", row.may_miss_calls ? "calls from inside libraries, or through a pointer" : ""],
    ["A typical call", timeText(row.median_s)],
    ["The slowest call", timeText(row.slowest_s)],
    ["Blocked, with callees", timeText(row.total_wait_s || null)],
    [
      "Its own time",
      row.self_s === null ? "is in its caller's" : row.too_short ? "is too short to trust" : "",
    ],
  ];
  return facts.filter(([, value]) => value);
}

/**
 * A function's callers and then its callees, with the number of calls and their time.
 * @param {Page} page
 * @param {CallRow} row
 */
export function pairLists(page, { name }) {
  const pairs = page.report.call_graph?.pairs ?? [];
  /** @param {string} callee */
  const isPartial = (callee) => callsOf(page).get(page.find(callee))?.may_miss_calls;
  /** @type {(title: string, side: "caller" | "callee", other: "caller" | "callee") => Child} */
  const list = (title, side, other) => {
    const all = pairs.filter((pair) => pair[side] === name);
    const rows = all.slice(0, SHOWN_PAIRS).map((pair) => {
      const end = pair[other];
      return h(
        "li",
        "",
        h("span", "number", `${isPartial(pair.callee) ? "≥ " : ""}${exact(pair.count)}×`),
        end === null
          ? h("span", "faint", "no probed function")
          : neighbourLink(page.find(end), title, codeName(end, 22)),
        h("span", "faint number", timeText(pair.total_s || null)),
      );
    });
    const more = all.length > rows.length && h("span", "faint", `the first ${rows.length} of ${all.length}`);
    return [
      h("h3", "", title, more),
      rows.length
        ? h("ul", { class: "neighbours counted", "aria-label": title }, rows)
        : h("p", "faint", "No probed function."),
    ];
  };
  return [list("Called by", "callee", "caller"), list("Calls", "caller", "callee")];
}

/** @param {Page} page */
export function criticalPath(page) {
  const path = page.report.call_graph?.critical_path ?? [];
  if (!path.length) return null;
  const steps = path.map(({ name, count, total_s }) =>
    h(
      "li",
      "",
      link(
        { view: "functions", fn: String(page.find(name)), search: "" },
        "chip",
        codeName(name, 30),
        h("span", "faint", `${exact(count)}× · ${percent(total_s / path[0].total_s || 0)}`),
      ),
    ),
  );
  const hidden = steps.length - SHOWN_STEPS;
  if (hidden > 1) steps.splice(2, hidden, h("li", "faint", `${hidden} more`));
  return h(
    "section",
    { class: "card critical", "aria-label": "Critical path" },
    h(
      "h3",
      "",
      "Critical path",
      h("span", "faint", "each function's costliest callee, with its calls and its share of the time"),
    ),
    h("ol", "chain", steps),
  );
}
