// The timeline's rows for the program's phases, its marked regions, and the kernel's counters.

import { bins } from "./bins.js";
import { colour, paintColumns, paintScale } from "./canvas.js";
import { amount, bytes, capitalized, causeTitle, duration, exact, wholePercent } from "./format.js";
import { valueAt } from "./tracks.js";

/** @typedef {import("./tracks.js").Track} Track */

/** These are shown from the start, if they moved at all. The rest are a click away. */
const MAIN_SERIES = ["resident", "page_faults", "context_switches", "disk_read", "disk_written", "throttled"];
const MAIN_MACHINE_SERIES = ["busy", "steal", "swap_in", "disk_busy"];
/** @type {Record<string, (value: number) => string>} */
const UNITS = {
  CPUs: (value) => `${value.toFixed(value < 0.095 ? 2 : 1)} CPUs`,
  share: wholePercent,
  "/s": (value) => `${amount(value)}/s`,
  "B/s": (value) => `${bytes(value)}/s`,
  B: bytes,
  threads: (value) => value.toFixed(1),
  Hz: (value) => `${(value / 1e9).toFixed(2)} GHz`,
};

/**
 * @param {number} width
 * @param {[number, number]} window
 */
function scale(width, [from, to]) {
  return (/** @type {number} */ time) =>
    Math.round(Math.min(width + 1, Math.max(-1, ((time - from) / (to - from)) * width)));
}

/**
 * @param {Page} page
 * @returns {Track[]}
 */
export function phaseTracks({ report: { phases } }) {
  if (!phases.length) return [];
  const titleOf = (/** @type {Phase} */ phase) =>
    `${capitalized(phase.activity)}${phase.function ? ` in ${phase.function}` : ""}`;
  /** @type {Track["paint"]} */
  const paint = (context, width, height, window) => {
    const x = scale(width, window);
    Object.assign(context, {
      font: `12px ${getComputedStyle(document.body).fontFamily}`,
      textBaseline: "middle",
    });
    for (const phase of phases) {
      const [left, right] = [phase.start_s, phase.end_s].map((seconds) => x(seconds * 1e9));
      context.save();
      context.beginPath();
      context.rect(left, 0, right - left - 2, height);
      context.clip();
      context.fillStyle = colour("plain");
      context.fill();
      context.fillStyle = colour("text");
      context.fillText(titleOf(phase), left + 8, height / 2);
      context.restore();
    }
    return (time) => {
      const phase = phases.find(({ end_s }) => time < end_s * 1e9);
      const cause = phase?.findings?.[0]?.cause;
      return phase ? `${titleOf(phase)}${cause ? `: ${causeTitle(cause)}` : ""}` : "";
    };
  };
  return [{ name: "Phases", note: "", height: 24, paint }];
}

/**
 * A column's height is how many threads were inside.
 * @param {Page} page
 * @returns {Track[]}
 */
export function regionTracks(page) {
  return page.report.regions.slice(0, page.regionCount).map(({ name, count }, region) => ({
    name,
    note: `${exact(count)}×`,
    height: 24,
    paint(context, width, height, window) {
      const { start, length } = page.instancesOf(region);
      const inside = bins(window, Math.ceil(width / 2));
      const longest = new Float64Array(inside.values.length);
      const x = scale(longest.length, window);
      for (let index = 0; index < start.length; index++) {
        inside.add(start[index], length[index], length[index]);
        const last = Math.min(longest.length - 1, x(start[index] + length[index]));
        for (let column = Math.max(0, x(start[index])); column <= last; column++)
          longest[column] = Math.max(longest[column], length[index]);
      }
      const top = Math.max(1, ...inside.values);
      // Even the briefest instance leaves a mark.
      const marks = inside.values.map((level, column) => (longest[column] ? Math.max(level, top / 4) : 0));
      paintColumns(context, width, height, [["region", marks]], top);
      return (time) => {
        const ns = valueAt(longest, window, time);
        return ns ? `The longest here lasted ${duration(ns)}` : "";
      };
    },
  }));
}

/**
 * Those that are shown from the start, and the others. A counter that stayed at 0 has none.
 * @param {Page} page
 * @param {boolean} isOfProgram
 * @returns {Track[][]}
 */
export function seriesTracks(page, isOfProgram) {
  /** @type {(series: Series) => Track} */
  const track = (series) => ({
    name: series.title.includes("()") ? series.title : capitalized(series.title),
    note: `mean ${UNITS[series.unit](series.mean)}`,
    height: 24,
    paint(context, width, height, window) {
      const points = page.pointsOf(series);
      const x = scale(width, window);
      const top =
        series.unit === "share"
          ? 1
          : Math.max(series.unit === "CPUs" ? 1 : 0, ...points.map(([, , value]) => value));
      context.fillStyle = colour("counter");
      for (const [start, end, value] of points)
        context.fillRect(x(start), height, Math.max(1, x(end) - x(start)), (-value / top) * height);
      paintScale(context, width, `scale to ${UNITS[series.unit](top)}`);
      return (time) => {
        const point = points.find(([start, end]) => time >= start && time < end);
        return point ? UNITS[series.unit](point[2]) : "Not measured";
      };
    },
  });
  const active = page.series.filter((series) => series.isOfProgram === isOfProgram && series.mean > 0);
  const main = isOfProgram ? MAIN_SERIES : MAIN_MACHINE_SERIES;
  return [true, false].map((isMain) => active.filter(({ key }) => main.includes(key) === isMain).map(track));
}
