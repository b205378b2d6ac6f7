// The ways to colour a flame graph. Each gives a frame's tone, and a legend.

import { largestPart, TOP_DOWN_LEGEND } from "./topdown.js";
import { byFunction, heaviest, weigh } from "./weights.js";

/** @typedef {import("./flame-tree.js").Frame} Frame */
/** @typedef {{toneOf(frame: Frame): string, legend: [string, string][]}} Colouring */

// These follow `Origin` in the analysis crate.
const LIBRARY = 1;
const KERNEL = 2;
const LABEL = 3;
const MODULE_TONES = 4;

/**
 * The busiest modules have a tone each.
 * @param {Page} page
 * @returns {Colouring}
 */
export function byModule(page) {
  const { functions, modules } = page;
  const { self, total } = byFunction(page, weigh(page.nodes, page.measures[0], "", ""), false);
  const sums = new Float64Array(modules.length);
  const isProgram = new Set();
  for (const [fn, module] of functions.module.entries()) {
    if (functions.origin[fn] < KERNEL) sums[module] += self[fn] + total[fn] * 1e-6 + 1e-9;
    if (functions.origin[fn] < LIBRARY) isProgram.add(module);
  }
  const ranked = heaviest(sums).sort((a, b) => Number(isProgram.has(b)) - Number(isProgram.has(a)));
  const named = ranked.slice(0, MODULE_TONES);
  const tones = functions.module.map((module, fn) => {
    const rank = named.indexOf(module);
    if (functions.origin[fn] >= KERNEL) return functions.origin[fn] === LABEL ? "plain" : "flame-kernel";
    if (rank === 0 && isProgram.has(module) && functions.origin[fn] === LIBRARY) return "module-0-library";
    return rank < 0 ? "module-other" : `module-${rank}`;
  });
  /** @type {[string, string][]} */
  const legend = named.map((module, rank) => [`module-${rank}`, modules[module]]);
  legend.splice(1, 0, ["module-0-library", "library code in it"]);
  legend.push(["module-other", "other modules"], ["flame-kernel", "kernel"]);
  return {
    toneOf: ({ fn }) => tones[fn] ?? "plain",
    legend: legend.filter(([tone]) => tones.includes(tone)),
  };
}

/**
 * By the largest part of the function's own top-down.
 * @param {Page} page
 * @returns {Colouring}
 */
export function byBottleneck(page) {
  const tones = new Map();
  for (const [fn, figures] of page.figures) {
    const topdown = figures.topdown;
    const tone = topdown && largestPart(topdown).tone;
    if (tone && tone !== "unknown") tones.set(fn, `flame-${tone}`);
  }
  /** @type {[string, string][]} */
  const legend = TOP_DOWN_LEGEND.slice(0, -1).map(([tone, name]) => [`flame-${tone}`, name]);
  return {
    toneOf: ({ host }) => tones.get(host) ?? "plain",
    legend: [...legend, ["plain", "Unexplained, or too little time"]],
  };
}
