// The first view: the run's figures, the findings, and where the time went.

import { criticalPath } from "./calls.js";
import { fill, h, remembered } from "./dom.js";
import { findingCard } from "./findings.js";
import { amount, duration, exact, margin, measureName, percent, position, wholePercent } from "./format.js";
import { provenanceCard } from "./provenance.js";
import { phasesCard, regionsCard } from "./regions.js";
import { loopsCard } from "./roofline.js";
import { link } from "./state.js";
import { topDownBar } from "./topdown.js";
import { topDownCard } from "./topdown-tree.js";
import { byFunction, heaviest, weightsOf } from "./weights.js";
import {
  card,
  codeName,
  emptyState,
  legend,
  meter,
  placeLink,
  prose,
  stackedBar,
  table,
  towards,
} from "./widgets.js";

const SHOWN_ROWS = 6;
/** A smaller share of kernel time or waiting is not worth a row. */
const LEAST_SHARE = 0.02;

/**
 * @param {string} label
 * @param {string} value
 * @param {string} note
 * @param {Child[]} more
 */
function tile(label, value, note, ...more) {
  return h(
    "div",
    more.length ? "tile wide" : "tile",
    h("dt", "", label),
    h("dd", "", h("strong", "", value), h("span", "faint", note)),
    more.length > 0 && h("dd", "split", more),
  );
}

/** @param {RunReport} report */
function tiles({ run, samples, instructions, ipc, clock_hz, call_graph }) {
  const wall = run.wall_s - run.paused_s;
  const busy = (run.user_s ?? 0) + (run.system_s ?? 0);
  const waiting = (run.waiting_s ?? 0) / wall;
  const parts = [
    { tone: "running", name: "user", share: ((1 - waiting) * (run.user_s ?? 0)) / busy || 0 },
    { tone: "kernel", name: "kernel", share: ((1 - waiting) * (run.system_s ?? 0)) / busy || 0 },
    { tone: "blocked", name: run.target === "system" ? "idle" : "waiting", share: waiting || 0 },
  ].map((part) => ({ ...part, title: `${wholePercent(part.share)} ${part.name}` }));
  const split =
    run.waiting_s === null ? [] : [stackedBar(parts), legend(parts.map(({ tone, title }) => [tone, title]))];
  const paused =
    run.paused_s > 0 ? `${duration(run.paused_s * 1e9)} of ${call_graph ? "probes" : "pauses"} left out` : "";
  return h(
    "dl",
    "tiles",
    tile("Wall time", duration(wall * 1e9), paused, ...split),
    run.cores_used !== null &&
      tile("Cores used", run.cores_used.toFixed(1), run.machine.cpus ? `of ${run.machine.cpus}` : ""),
    instructions && tile("Instructions", amount(instructions.value), margin(instructions)),
    ipc &&
      tile(
        "Instructions per cycle",
        ipc.value.toFixed(2),
        [margin(ipc), clock_hz && `at ${(clock_hz.value / 1e9).toFixed(1)} GHz`].filter(Boolean).join(" "),
      ),
    call_graph
      ? tile("Calls", exact(call_graph.count), "to probed functions")
      : tile("Samples", exact(samples.total), samples.lost ? `${exact(samples.lost)} lost` : ""),
    Boolean(run.exit_code) && tile("Exit status", String(run.exit_code), ""),
  );
}

/**
 * The functions with the most weight of their own.
 * @param {Page} page
 * @param {Weights} weights
 * @param {string} title
 */
export function hottestCard(page, weights, title) {
  const { self, total } = byFunction(page, weights, false);
  const hottest = heaviest(self)
    .slice(0, SHOWN_ROWS)
    .filter((fn, rank) => !rank || self[fn] >= weights.sum * 0.002);
  const hasTopDown = hottest.some((fn) => page.figures.get(fn)?.topdown);
  const rows = hottest.map((fn) => {
    const figures = page.figures.get(fn);
    const topdown = figures?.topdown;
    return [
      meter(self[fn] / weights.sum),
      percent(total[fn] / weights.sum),
      link(
        towards(page, fn),
        "place",
        codeName(page.functions.name[fn]),
        h("span", "where", position(figures?.hottest_line)),
      ),
      h("span", "faint", page.modules[page.functions.module[fn]]),
      ...(hasTopDown ? [topdown && topDownBar(topdown)] : []),
    ];
  });
  return card(
    title,
    link({ view: "functions", search: "" }, "", "All functions"),
    rows.length
      ? table([">Self", ">Total", "Function", "Module", ...(hasTopDown ? ["Top-down"] : [])], rows)
      : emptyState("No samples", `There is no ${measureName(weights.measure)} in this selection.`),
  );
}

/** @param {Page} page */
function outsideCards(page) {
  const { kernel, waits, run } = page.report;
  const inKernel = kernel.filter(({ share }) => share >= LEAST_SHARE).slice(0, SHOWN_ROWS);
  const waited = (waits ?? [])
    .filter(({ seconds }) => seconds >= LEAST_SHARE * run.wall_s)
    .slice(0, SHOWN_ROWS);
  const measure = String(page.measures.findIndex(({ kind }) => kind === "waiting"));
  const kernelRows = inKernel.map((row) => [
    meter(row.share, undefined, "kernel"),
    row.entry,
    placeLink(page, row.caller),
  ]);
  const waitRows = waited.map((row) => [
    meter(row.seconds / waited[0].seconds, duration(row.seconds * 1e9), "blocked"),
    row.reason,
    placeLink(page, row.caller),
  ]);
  const allWaits = link({ view: "flame", measure, zoom: "" }, "", "As a flame graph");
  return h(
    "div",
    "side-by-side",
    kernelRows.length > 0 && card("In the kernel", "", table([">Share", "Doing", "From"], kernelRows)),
    waitRows.length > 0 &&
      card("Waiting, summed over threads", allWaits, table([">Time", "For", "From"], waitRows)),
  );
}

/**
 * @param {Page} page
 * @returns {View}
 */
export function summaryView(page) {
  const { report } = page;
  const [notice, topdown, hottest] = [h("p", "notice"), h("div"), h("div")];
  const findings = report.findings?.length
    ? report.findings.map((finding) => findingCard(page, finding))
    : !report.calls && h("section", "card verdict", h("h2", "", "No finding"), h("p", "", report.verdict));
  const part = `This page has a part of the recording: ${percent(report.samples.selected_share)} of it.`;
  const showHottest = remembered((/** @type {Weights} */ weights) =>
    fill(hottest, hottestCard(page, weights, "Where the time goes")),
  );
  return {
    root: h(
      "div",
      "document",
      page.isPart && h("p", "notice", part),
      notice,
      tiles(report),
      report.system.limit && h("p", "notice fix", prose(report.system.limit.text)),
      findings,
      criticalPath(page),
      phasesCard(page),
      regionsCard(page),
      topdown,
      hottest,
      loopsCard(page),
      outsideCards(page),
      provenanceCard(page),
    ),
    update(state) {
      const options = [
        state.range && `--time ${state.range.replace("-", ",")}`,
        state.thread && `--thread ${page.threads[Number(state.thread)].tid}`,
      ].filter(Boolean);
      notice.hidden = !options.length;
      fill(
        notice,
        "The figures and findings below are of the whole run. For those of your selection, run ",
        h("code", "", `whyslow report ${options.join(" ")}`),
      );
      fill(topdown, topDownCard(page, state));
      showHottest(weightsOf(page, { ...state, measure: "" }));
    },
  };
}
