// The first view: the run's figures, the findings, and where the time went.

import { criticalPath } from "./calls.js";
import { towards } from "./code-links.js";
import { fill, h, remembered } from "./dom.js";
import { findingCard } from "./findings.js";
import { amount, duration, exact, margin, measureName, percent, position, wholePercent } from "./format.js";
import { provenanceCard } from "./provenance.js";
import { phasesCard, regionsCard } from "./regions.js";
import { loopsCard } from "./roofline.js";
import { link, parseRange } from "./state.js";
import { topDownBar } from "./topdown.js";
import { topDownCard } from "./topdown-tree.js";
import { byFunction, heaviest, weightsOf } from "./weights.js";
import { card, codeName, emptyState, legend, meter, placeLink, prose, stackedBar, table } from "./widgets.js";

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
  const { user = 0, kernel = 0, waiting = 0 } = run.wall_shares ?? {};
  const parts = [
    { tone: "running", name: "user", share: user },
    { tone: "kernel", name: "kernel", share: kernel },
    { tone: "blocked", name: run.target === "system" ? "idle" : "waiting", share: waiting },
  ].map((part) => ({ ...part, title: `${wholePercent(part.share)} ${part.name}` }));
  const split = run.wall_shares
    ? [stackedBar(parts), legend(parts.map(({ tone, title }) => [tone, title]))]
    : [];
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
 * @param {boolean} isPart Whether the weights are a selection's, beside which the whole run's figures would mislead.
 */
export function hottestCard(page, weights, title, isPart) {
  const { self, total } = byFunction(page, weights, false);
  const figuresOf = (/** @type {number} */ fn) => (isPart ? undefined : page.figures.get(fn));
  const hottest = heaviest(self)
    .slice(0, SHOWN_ROWS)
    .filter((fn, rank) => !rank || self[fn] >= weights.sum * 0.002);
  const hasTopDown = hottest.some((fn) => figuresOf(fn)?.topdown);
  const rows = hottest.map((fn) => {
    const figures = figuresOf(fn);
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
 * The command that reports on the selection, as a shell takes it.
 * @param {Page} page
 * @param {State} state
 */
function reportCommand({ path, options, threads }, { range, thread }) {
  const values = new Map(options);
  if (range) values.set("time", range.replace("-", ","));
  if (thread) values.set("thread", String(threads[Number(thread)].tid));
  const words = [path ?? "PROFILE", ...[...values].flatMap(([name, value]) => [`--${name}`, value])];
  const quoted = (/** @type {string} */ word) =>
    /^[\w,./:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return `whyslow report ${words.map(quoted).join(" ")}`;
}

/**
 * @param {Page} page
 * @returns {View}
 */
export function summaryView(page) {
  const { report } = page;
  const [selection, topdown, hottest] = [
    h("section", { class: "part", "aria-label": "Your selection" }),
    h("div"),
    h("div"),
  ];
  const wholeTitle = h("h2", "part-title", "The whole run");
  const findings = report.findings?.length
    ? report.findings.map((finding) => findingCard(page, finding))
    : !report.calls && h("section", "card verdict", h("h2", "", "No finding"), h("p", "", report.verdict));
  const part = `This page has a part of the recording: ${percent(report.samples.selected_share)} of it.`;
  const hottestOf = remembered(hottestCard);
  return {
    root: h(
      "div",
      "document",
      page.isPart && h("p", "notice", part),
      selection,
      wholeTitle,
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
      const isPart = Boolean(state.range || state.thread);
      const functions = hottestOf(
        page,
        weightsOf(page, { ...state, measure: "" }),
        "Where the time goes",
        isPart,
      );
      // The tree is known by time, and not by thread.
      const range = state.thread ? null : parseRange(state.range);
      const inRange = range && topDownCard(page, state, range);
      wholeTitle.hidden = !isPart;
      fill(
        selection,
        isPart && [
          h("h2", "part-title", "Your selection"),
          h(
            "p",
            "notice",
            "For its own findings and figures, run ",
            h("code", "", reportCommand(page, state)),
          ),
          functions,
          inRange,
        ],
      );
      fill(topdown, !inRange && topDownCard(page, state, null));
      fill(hottest, !isPart && functions);
    },
  };
}
