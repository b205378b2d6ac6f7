// The hot loads and stores: how they walk through memory, what serves them, and how long that takes.

import { fill, h } from "./dom.js";
import { amount, bytes, exact, wholePercent } from "./format.js";
import { allocationsCard, objectsCard } from "./objects.js";
import { sharedLinesCard } from "./shared-lines.js";
import { byFunction, weightsOf } from "./weights.js";
import { card, emptyState, glossary, legend, meter, patch, placeLink, stackedBar, table } from "./widgets.js";

const SHOWN_ROWS = 20;
const LEVELS = ["L1", "L2", "L3", "DRAM"];
/** @type {Record<string, number>} The nearest of `LEVELS` to each that the processor names. */
const SAMPLED_LEVELS = {
  L1: 0,
  "fill buffer": 1,
  "past L1": 1,
  L2: 1,
  L3: 2,
  "other cache": 2,
  memory: 3,
  device: 3,
};
/** @type {[string, string][]} */
const TRACED_HEADINGS = [
  ["Stalls", "the share of all CPU time in which the core waited for it"],
  ["Access", "what it does, and to how many bytes"],
  ["Pattern", "how its address moves from one execution to the next"],
  ["Served by", "the cache level that has its data"],
  ["Count", "its executions in the run"],
  ["Touches", "the most memory that it reached within one trace"],
  ["Line use", "the share of the bytes in its cache lines that any instruction used"],
  ["Data", "the variable or the mapping that it falls in"],
];
/** @type {[string, string][]} */
const SAMPLED_HEADINGS = [
  ["Share", "its part of all sampled accesses' latency, or of their number where none has a latency"],
  ["Access", "what it does, and to how many bytes"],
  ["Served by", "the cache level that had its data"],
  ["Cycles", "its mean latency"],
  ["Samples", "how often it was sampled"],
  ["Data", "the variable or the mapping that it falls in"],
];

/** @typedef {{name: string, share: number, tone: string}} Level */
/** @typedef {{access: Access, fn: number, cost: number, levels: Level[]}} AccessRow */

/**
 * @param {Service} service
 * @returns {Level[]}
 */
function sampledLevels({ levels }) {
  return levels
    .map(({ level, remote, share }) => ({
      name: remote ? `remote ${level}` : level,
      share,
      tone: level in SAMPLED_LEVELS ? `level-${SAMPLED_LEVELS[level]}` : "unknown",
    }))
    .sort((a, b) => a.tone.localeCompare(b.tone));
}

/**
 * Costliest first.
 * @param {Page} page
 * @returns {AccessRow[]}
 */
function accessRows(page) {
  const weights = weightsOf(page, { measure: "", range: "", thread: "" });
  const { self } = byFunction(page, weights, false);
  const rows = (page.report.memory ?? []).map((access) => {
    const fn = page.find(access.function, access.module);
    if (access.served) return { access, fn, cost: access.share ?? 0, levels: sampledLevels(access.served) };
    const { misses, stall = 0 } =
      page.listing(fn)?.instructions.find(({ address }) => `0x${address}` === access.address) ?? {};
    const shares = misses
      ? [1 - misses.l1, misses.served_by_l2, misses.served_by_l3, misses.served_by_dram]
      : [];
    const levels = shares.map((share, level) => ({
      name: LEVELS[level],
      share: Math.min(1, Math.max(0, share)),
      tone: `level-${level}`,
    }));
    return { access, fn, cost: (stall * self[fn]) / weights.sum || 0, levels };
  });
  return rows.sort((a, b) => b.cost - a.cost);
}

/** @param {Level[]} levels */
function served(levels) {
  if (!levels.length)
    return h(
      "span",
      { class: "faint", title: "The model keeps the instructions that stall or miss most" },
      "–",
    );
  const parts = levels.map((level) => ({ ...level, title: `${wholePercent(level.share)} ${level.name}` }));
  const farthest = parts.findLast(({ share }) => share >= 0.02);
  return h("span", "served", stackedBar(parts), farthest?.title);
}

/** @param {Access} access */
function pattern({ pattern, stride, size }) {
  if (pattern === "scattered") return h("span", "chip tint-speculation", "scattered");
  const step = Math.abs(stride ?? 0);
  return h(
    "span",
    step > 64 ? "chip tint-front" : "chip",
    !step ? "fixed" : step === size ? "sequential" : `stride ${stride} B`,
  );
}

/**
 * @param {Page} page
 * @param {AccessRow[]} rows
 */
function accessTable(page, rows) {
  const what = (/** @type {Access} */ { kind, size }) => [
    kind ?? "access",
    size && h("span", "faint", ` ${size} B`),
  ];
  const data = (/** @type {Access} */ { data }) =>
    h("span", { class: "data", title: data.map(({ name }) => name).join(", ") }, data[0]?.name);
  if (page.report.served) {
    return table(
      [">Share", "Place", "Access", "Served by", ">Cycles", ">Samples", "Data"],
      rows.map(({ access, cost, levels }) => [
        meter(cost),
        placeLink(page, access),
        /** @type {Child} */ (what(access)),
        served(levels),
        access.served?.mean_latency_cycles?.toFixed(0),
        exact(access.served?.samples ?? 0),
        data(access),
      ]),
    );
  }
  return table(
    [">Stalls", "Place", "Access", "Pattern", "Served by", ">Count", ">Touches", ">Line use", "Data"],
    rows.map(({ access, cost, levels }) => [
      meter(cost >= 0.0005 ? cost : 0),
      placeLink(page, access),
      /** @type {Child} */ (what(access)),
      pattern(access),
      served(levels),
      access.count && amount(access.count.value),
      `≥ ${bytes(access.min_footprint_bytes ?? 0)}`,
      wholePercent(access.line_use?.value ?? 0),
      data(access),
    ]),
  );
}

/**
 * With the empty bands put back, so that the axis is even. Each band ends at twice its start.
 * @param {NonNullable<RunReport["latency_bands"]>} bands
 */
function withGaps(bands) {
  return bands.flatMap((band, index) => {
    const all = [band];
    for (let least = band.below_cycles; least && least < bands[index + 1]?.least_cycles; least *= 2)
      all.push({ least_cycles: least, below_cycles: least * 2, samples: 0, latency_share: 0 });
    return all;
  });
}

/**
 * @param {Page} page
 * @param {AccessRow[]} rows
 */
function latencyCard({ report }, rows) {
  const cycles = report.topdown?.core?.latency_cycles ?? [];
  const bars = report.latency_bands
    ? withGaps(report.latency_bands).map(({ least_cycles: least, below_cycles: below, samples }) => ({
        label: below ? `${least}–${below - 1}` : `${least}+`,
        note: "",
        count: samples,
        tone: "level-2",
      }))
    : cycles.map((latency, level) => ({
        label: `≈ ${Math.round(latency)}`,
        note: LEVELS[level],
        count: rows.reduce(
          (sum, { access, levels }) => sum + (access.count?.value ?? 0) * (levels[level]?.share ?? 0),
          0,
        ),
        tone: `level-${level}`,
      }));
  const all = bars.reduce((sum, { count }) => sum + count, 0);
  const most = Math.max(...bars.map(({ count }) => count));
  const columns = bars.map(({ label, note, count, tone }) =>
    h(
      "li",
      "",
      h("span", "", wholePercent(count / all)),
      patch(tone, `height: ${(count / most) * 96}px`),
      h("span", "faint", note && h("b", "", `${note} `), label),
    ),
  );
  const about = report.latency_bands
    ? "Of all sampled accesses, listed or not; measured"
    : "Of the accesses listed below, modelled";
  return card(
    "Latency in cycles",
    about,
    all > 0 ? h("ol", "histogram", columns) : h("p", "faint padded", "No latency is known."),
  );
}

/**
 * @param {Page} page
 * @returns {View}
 */
export function memoryView(page) {
  const root = h("div", "document wide");
  const all = accessRows(page);
  return {
    root,
    update(state) {
      if (!all.length)
        return fill(
          root,
          objectsCard(page),
          allocationsCard(page),
          h("div", "card", emptyState("No memory accesses were seen", page.withoutMemory)),
        );
      const isPart = Boolean(state.range || state.thread);
      const { self } = byFunction(page, weightsOf(page, { ...state, measure: "" }), false);
      const rows = all.filter(({ fn }) => !isPart || self[fn] > 0).slice(0, SHOWN_ROWS);
      fill(
        root,
        isPart &&
          h(
            "p",
            "notice",
            "Only the accesses of functions that ran in your selection are listed. All figures here are of the whole run.",
          ),
        objectsCard(page),
        allocationsCard(page),
        h("div", "side-by-side", latencyCard(page, rows), sharedLinesCard(page)),
        card(
          "Hot loads and stores",
          legend(LEVELS.map((name, level) => [`level-${level}`, name])),
          accessTable(page, rows),
          glossary(page.report.served ? SAMPLED_HEADINGS : TRACED_HEADINGS),
        ),
      );
    },
  };
}
