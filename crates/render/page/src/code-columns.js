// The figures that stand beside lines of source and instructions.

import { h } from "./dom.js";
import { amount, duration, measureName, percent, weighed } from "./format.js";
import { byFunction, byInstruction, weightsOf } from "./weights.js";
import { meter } from "./widgets.js";

/** @typedef {{title: string, about: string, width: string, values: ArrayLike<number>, cell(value: number): Child}} CodeColumn */

const MOST_EVENTS = 3;
/** Interrupts put a little time under any instruction. More than this share is a fault's, and worth seeing. */
const INTERRUPTS = 0.02;

/** @param {Instruction} instruction */
export function isCall({ text, called = 0 }) {
  return called >= (/^(call|syscall|bl|svc)/.test(text) ? 0.001 : INTERRUPTS);
}

/**
 * The first is the function's share of `measure`. The others are left out where they have nothing to show.
 * @param {Page} page
 * @param {number} fn
 * @param {Measure} measure
 * @param {string} range
 * @param {string} thread
 */
export function codeColumns(page, fn, measure, range, thread) {
  const instructions = page.listing(fn)?.instructions ?? [];
  const { weights, own, all } = byInstruction(page, measure, { range, thread }, fn);
  /** @type {(title: string, about: string, values: ArrayLike<number>, text: (value: number) => string) => CodeColumn} */
  const counts = (title, about, values, text) => ({
    title,
    about,
    width: title.length > 9 ? "82px" : "62px",
    values,
    cell: (value) => h("span", "", text(value)),
  });
  const events = page.measures
    .filter((other) => other !== measure && !["waiting", "heap"].includes(other.kind))
    .slice(0, MOST_EVENTS)
    .map((other) =>
      counts(
        measureName(other),
        `${measureName(other)}, sampled`,
        byInstruction(page, other, { range, thread }, fn).weights,
        (value) => weighed(other, value),
      ),
    );
  const modelled = (/** @type {(row: Instruction) => number | undefined} */ rate) =>
    instructions.map((row) => ((rate(row) ?? 0) >= 0.005 ? (rate(row) ?? 0) * (row.modelledRuns ?? 0) : 0));
  // Calls are known only for the first measure over the whole run. Elsewhere they are amounts, so that no two shares
  // side by side are of different wholes.
  const [first] = page.measures;
  const firstSum = first.weight.reduce((sum, weight) => sum + weight, 0);
  const called = instructions.map((row) => (isCall(row) ? (row.called ?? 0) * firstSum : 0));
  const hasCalls = measure === first && !range && !thread && called.some(Boolean);
  const whole = hasCalls
    ? byFunction(page, weightsOf(page, { measure: "", range, thread }), false).total[fn]
    : own;
  const wholeName = hasCalls ? "this function with its calls" : "this function alone";
  /** @type {CodeColumn} */
  const share = {
    title: measure.isTime ? "Time" : measure.name,
    about: `Share of the ${measureName(measure)} of ${wholeName}. A sample often lands just after the slow instruction`,
    width: "68px",
    values: weights,
    cell: (value) => meter(value / whole),
  };
  const hasAny = (/** @type {CodeColumn} */ { values }) => Array.from(values).some((value) => value > 0);
  const sampled = [share, ...events.filter(hasAny)];
  const ofLines = [
    counts("In calls", `${measureName(first)} in what it calls, over the whole run`, called, (value) =>
      hasCalls ? percent(Math.min(1, value / whole)) : weighed(first, value),
    ),
    counts(
      "Waiting",
      "Waiting in what it calls, over the whole run",
      instructions.map(({ waited = 0 }) => (waited >= 1e6 ? waited : 0)),
      duration,
    ),
    counts(
      "Misses",
      "Misses of the L1 cache over the whole run, modelled",
      modelled(({ misses }) => misses?.l1),
      amount,
    ),
    counts(
      "Mispredicts",
      "Mispredicted branches over the whole run, modelled",
      modelled(({ mispredicted }) => mispredicted),
      amount,
    ),
  ];
  const runs = counts(
    "Runs",
    "Executions over the whole run, estimated from traces",
    instructions.map((row) => row.runs ?? 0),
    amount,
  );
  return {
    own,
    all,
    whole: wholeName,
    weights,
    source: [...sampled, ...ofLines.filter(hasAny)],
    assembly: [...sampled, ...[runs].filter(hasAny)],
  };
}

/**
 * @param {CodeColumn[]} columns
 * @returns {[Child, string, string][]}
 */
export function codeHeadings(columns) {
  return columns.map(({ title, about, width }) => [h("span", { title: about }, title), width, "number"]);
}

/**
 * @param {CodeColumn[]} columns
 * @param {number[]} instructions Those that the row stands for.
 */
export function codeCells(columns, instructions) {
  return columns.map(({ values, cell }) => {
    const sum = instructions.reduce((all, index) => all + values[index], 0);
    return h("span", "number", sum > 0 && cell(sum));
  });
}
