// The program's phases, and the regions that it marked.

import { timeText } from "./calls.js";
import { h } from "./dom.js";
import { causeTitle, exact } from "./format.js";
import { link, rangeText } from "./state.js";
import { topDownBar } from "./topdown.js";
import { card, placeLink, table } from "./widgets.js";

/**
 * @param {Page} page
 * @param {Phase | Region} part
 */
function explanationCells(page, { function: name, topdown, findings }) {
  return [
    placeLink(page, { function: name, file: null, line: null }),
    findings?.length ? causeTitle(findings[0].cause) : topdown && topDownBar(topdown),
  ];
}

/**
 * Leads to the flame graph of the slowest instance. A longer one may have been stretched by lookahead's pauses.
 * @param {Page} page
 * @param {number} region
 * @param {number | null} seconds
 */
function slowestLink(page, region, seconds) {
  if (seconds === null) return null;
  const { start, length, tid } = page.instancesOf(region);
  const miss = (/** @type {number} */ index) => Math.abs(length[index] - seconds * 1e9);
  const index = length.reduce((best, _, at) => (miss(at) < miss(best) ? at : best), 0);
  const isSampled = page.hasTimes && length[index] >= (page.report.samples.period_s ?? Infinity) * 1e9;
  if (!isSampled) return timeText(seconds);
  const thread = page.threads.findIndex((thread) => thread.tid === tid[index]);
  const range = rangeText(start[index], start[index] + length[index]);
  return link(
    { view: "flame", range, thread: thread < 0 ? "" : String(thread), zoom: "" },
    "",
    timeText(seconds),
  );
}

/** @param {Page} page */
export function regionsCard(page) {
  const { regions } = page.report;
  const rows = regions
    .slice(0, page.regionCount)
    .map((row, region) => [
      timeText(row.total_s),
      h("span", { class: "data", title: row.name }, h("b", "", row.name)),
      exact(row.count),
      timeText(row.p50_s),
      timeText(row.p99_s),
      slowestLink(page, region, row.max_s),
      ...explanationCells(page, row),
    ]);
  const about =
    regions.length > rows.length ? `The largest ${rows.length} of ${regions.length}` : "Of the whole run";
  const titles = [
    ">Time",
    "Region",
    ">Count",
    ">Median",
    ">99th percentile",
    ">Slowest",
    "Mostly in",
    "Cause",
  ];
  return rows.length > 0 && card("Marked regions", about, table(titles, rows));
}

/** @param {Page} page */
export function phasesCard(page) {
  const rows = page.report.phases.map((phase) => {
    const range = rangeText(phase.start_s * 1e9, phase.end_s * 1e9);
    const when = `${phase.start_s.toFixed(2)} – ${phase.end_s.toFixed(2)} s`;
    return [
      link({ view: "flame", range, zoom: "" }, "", when),
      phase.activity,
      ...explanationCells(page, phase),
    ];
  });
  return (
    rows.length > 0 &&
    card("Phases", link({ view: "timeline" }, "", "Timeline"), table(["When", "Mostly", "In", "Cause"], rows))
  );
}
