// The rows of the timeline.

import { binCount, bins, levels } from "./bins.js";
import { colour, paintColumns, paintScale } from "./canvas.js";
import { duration, measureName, weighed, wholePercent } from "./format.js";
import { mainParts } from "./topdown.js";
import { slicesOf } from "./topdown-tree.js";

/** @typedef {[number, number]} Span */
/**
 * @typedef {object} Track
 * @property {string} name
 * @property {string} note
 * @property {number} height
 * @property {string} [thread] The thread that it is of.
 * @property {(context: CanvasRenderingContext2D, width: number, height: number, window: Span) => (time: number) => string} paint
 *   It returns what there is to say of a moment.
 */

/**
 * @param {ArrayLike<number>} values
 * @param {Span} window
 * @param {number} time
 */
export function valueAt(values, [from, to], time) {
  return values[Math.min(values.length - 1, Math.floor(((time - from) / (to - from)) * values.length))];
}

/**
 * @param {Measure} measure
 * @param {number} thread
 */
function weightOf(measure, thread) {
  const run = measure.runs.find((run) => run.thread === thread);
  return run ? measure.weight.subarray(run.start, run.end).reduce((sum, weight) => sum + weight, 0) : 0;
}

/**
 * @param {Page} page
 * @returns {Track[]}
 */
export function measureTracks(page) {
  return page.measures
    .filter(({ kind }) => kind !== "waiting" && kind !== "heap")
    .map((measure, index) => ({
      name: measureName(measure),
      note: weighed(
        measure,
        measure.weight.reduce((sum, weight) => sum + weight, 0),
      ),
      height: index ? 36 : 56,
      paint(context, width, height, window) {
        const values = levels(measure, window, Math.min(160, binCount(page, window, width)), "");
        const top = Math.max(measure.isTime ? 1 : 0, ...values);
        const text = (/** @type {number} */ level) =>
          measure.isTime ? `${level.toFixed(1)} cores` : `${weighed(measure, level * 1e9)} a second`;
        paintColumns(context, width, height, [["running", values]], top);
        paintScale(context, width, `scale to ${text(top)}`);
        return (time) => text(valueAt(values, window, time));
      },
    }));
}

/**
 * @param {Page} page
 * @returns {Track[]}
 */
export function topDownTracks(page) {
  const slices = slicesOf(page).map((slice) => ({ ...slice, parts: mainParts(slice.topdown) }));
  if (!slices.length) return [];
  /** @type {Track["paint"]} */
  const paint = (context, width, height, [from, to]) => {
    for (const { start, end, parts } of slices) {
      const [left, right] = [start, end].map((time) => Math.round(((time - from) / (to - from)) * width));
      let y = 0;
      for (const { tone, share } of parts) {
        context.fillStyle = colour(tone);
        context.fillRect(left, y, right - left - 1, share * height);
        y += share * height;
      }
    }
    return (time) =>
      (slices.find(({ start, end }) => time >= start && time < end)?.parts ?? [])
        .filter(({ share }) => share >= 0.02)
        .map(({ name, share }) => `${name} ${wholePercent(share)}`)
        .join(", ");
  };
  return [{ name: "Top-down", note: "modelled", height: 56, paint }];
}

/** @type {[string, string][]} */
export const THREAD_LEGEND = [
  ["running", "Running"],
  ["runnable", "Waiting for a CPU"],
  ["blocked", "Blocked"],
  ["paused", "Paused by lookahead"],
  ["sunken", "Not started, ended or not seen"],
];

/**
 * Busiest first.
 * @param {Page} page
 * @returns {Track[]}
 */
export function threadTracks(page) {
  const [lead] = page.measures;
  const waiting = page.measures.find(({ kind }) => kind === "waiting");
  const threads = page.threads
    .map((thread, id) => ({
      ...thread,
      id,
      weight: weightOf(lead, id),
      waited: waiting ? weightOf(waiting, id) : 0,
    }))
    .filter(({ weight, waited }) => weight + waited > 0)
    .sort((a, b) => b.weight - a.weight);
  return threads.map(({ id, name, tid, weight }) => ({
    name,
    note: `${tid} · ${lead.isTime ? duration(weight) : weighed(lead, weight)}`,
    height: 28,
    thread: String(id),
    paint(context, width, height, window) {
      const count = binCount(page, window, width);
      const paused = bins(window, count);
      for (const [thread, start, end] of page.pauses)
        if (thread === id) paused.add(start, end - start, end - start);
      const states = [
        levels(lead, window, count, String(id)),
        levels(waiting, window, count, String(id), true),
        levels(waiting, window, count, String(id), false),
        paused.values,
      ];
      const top = lead.isTime ? 1 : Math.max(...states[0]);
      paintColumns(
        context,
        width,
        height,
        states.map((values, state) => [THREAD_LEGEND[state][0], values]),
        top,
      );
      return (time) =>
        lead.isTime
          ? states
              .map((values, state) => ({ state, share: Math.min(1, valueAt(values, window, time)) }))
              .filter(({ share }) => share >= 0.02)
              .map(({ state, share }) => `${THREAD_LEGEND[state][1]} ${wholePercent(share)}`)
              .join(", ") || THREAD_LEGEND[states.length][1]
          : `${weighed(lead, valueAt(states[0], window, time) * 1e9)} ${lead.name} a second`;
    },
  }));
}
