// One function beside the table: its figures, its callers and its callees.

import { callFacts, callsOf, pairLists } from "./calls.js";
import { towards } from "./code-links.js";
import { h } from "./dom.js";
import { amount, margin, percent, weighed, wholePercent } from "./format.js";
import { link } from "./state.js";
import { ipcOf, mainParts, topDownBar } from "./topdown.js";
import { byFunction, heaviest, neighbours } from "./weights.js";
import { codeName, legend, meter, neighbourLink } from "./widgets.js";

const SHOWN_NEIGHBOURS = 12;

/**
 * What is known of a function's own code over the whole run.
 * @param {FunctionFigures | undefined} figures
 * @returns {[string, string][]}
 */
export function wholeRunFacts(figures) {
  const ipc = ipcOf(figures);
  const { instructions, misses, mispredicts, ratios } = figures ?? {};
  /** @type {[string, unknown][]} */
  const facts = [
    ["Instructions", instructions && `${amount(instructions.value)} ${margin(instructions)}`],
    ["IPC", ipc && `${ipc.value.toFixed(2)} ${margin(ipc)}`],
    ["L1 misses, modelled", misses && amount(misses.l1)],
    ["Mispredicts, modelled", typeof mispredicts === "number" && amount(mispredicts)],
  ];
  for (const [name, ratio] of Object.entries(ratios ?? {})) {
    if (ratio && name !== "IPC")
      facts.push([name, name.endsWith("rate") ? percent(ratio.value) : ratio.value.toFixed(2)]);
  }
  return facts.flatMap(([name, value]) => (typeof value === "string" ? [[name, value]] : []));
}

/**
 * @param {Page} page
 * @param {Weights} weights
 * @param {number} fn
 * @param {boolean} splitsInlined
 */
export function functionDetail(page, weights, fn, splitsInlined) {
  const { self, total } = byFunction(page, weights, splitsInlined);
  const { callers, callees } = neighbours(page, weights, fn, splitsInlined);
  const figures = page.figures.get(fn);
  const counted = callsOf(page).get(fn);
  const topdown = figures?.topdown;
  const both = (/** @type {number} */ weight) =>
    `${weighed(weights.measure, weight)} · ${percent(weight / weights.sum || 0)}`;
  const facts = [
    ["Self", both(self[fn])],
    ["With callees", both(total[fn])],
    ...wholeRunFacts(figures),
    ...(counted ? callFacts(counted) : []),
  ];
  /** @type {(title: string, sums: Float64Array, none: string) => Child} */
  const list = (title, sums, none) => {
    const others = heaviest(sums);
    const rows = others
      .slice(0, SHOWN_NEIGHBOURS)
      .map((other) =>
        h(
          "li",
          "",
          meter(sums[other] / total[fn]),
          neighbourLink(other, title, codeName(page.functions.name[other], 34)),
        ),
      );
    return [
      h(
        "h3",
        "",
        title,
        h(
          "span",
          "faint",
          others.length > SHOWN_NEIGHBOURS && `the first ${SHOWN_NEIGHBOURS} of ${others.length}`,
        ),
      ),
      rows.length ? h("ul", { class: "neighbours", "aria-label": title }, rows) : h("p", "faint", none),
    ];
  };
  const code = towards(page, fn);
  return [
    h("h2", "", h("code", "", page.functions.name[fn])),
    h("p", "faint", page.modules[page.functions.module[fn]]),
    h(
      "div",
      "actions",
      code.view === "source" && link(code, "button primary", "Show the code"),
      link({ view: "flame", search: page.functions.name[fn], zoom: "" }, "button", "Find in flame graph"),
    ),
    h(
      "ul",
      "pairs",
      facts.map(([name, value]) => h("li", "", h("span", "faint", name), h("span", "", value))),
    ),
    topdown && [
      h(
        "h3",
        "",
        "Top-down",
        h("span", "faint", topdown.source === "model" ? "modelled, whole run" : "measured, whole run"),
      ),
      topDownBar(topdown),
      legend(
        mainParts(topdown)
          .filter(({ share }) => share >= 0.02)
          .map(({ tone, name, share }) => [tone, `${name} ${wholePercent(share)}`]),
      ),
    ],
    counted
      ? pairLists(page, counted)
      : [
          list("Called by", callers, "It is the outermost function."),
          list("Calls", callees, "No sample is in anything that it calls."),
        ],
  ];
}
