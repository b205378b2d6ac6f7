// The nodes of the top-down tree, in words for someone who has never heard of it.

import { wholePercent } from "./format.js";
import { stackedBar } from "./widgets.js";

/** @typedef {{key: string, parent: string, tone: string, name: string, meaning: string, help: string}} TopDownNode */

/** @type {[key: string, parent: string, tone: string, name: string, meaning: string, help: string][]} */
// biome-ignore format: a table
const TABLE = [
  ["frontend_bound", "", "front", "Front end", "waiting for instructions", "The core could do more, but the next instructions have not been fetched and decoded yet. Large programs with scattered hot code suffer most. Profile-guided and link-time optimization usually help."],
  ["fetch_latency", "frontend_bound", "front", "Fetch latency", "code misses its caches", "The hot code does not fit in the instruction cache or its TLB. Move cold paths out of line, and inline and unroll less."],
  ["fetch_bandwidth", "frontend_bound", "front", "Fetch bandwidth", "decoding cannot keep up", "Instructions arrive, but too few in each cycle: there are many taken branches, or instructions that are slow to decode."],
  ["bad_speculation", "", "speculation", "Bad speculation", "work is thrown away", "The core guesses where each branch goes and runs ahead. A wrong guess costs 15 to 20 cycles. Sort the data, or replace branches that depend on it with arithmetic."],
  ["branch_mispredicts", "bad_speculation", "speculation", "Mispredicts", "branches were guessed wrongly", "Branches whose direction or target follows no pattern. The source view shows which."],
  ["machine_clears", "bad_speculation", "speculation", "Machine clears", "the pipeline was restarted", "The core had to start again, most often because another thread wrote to memory that it had read ahead."],
  ["backend_bound", "", "memory", "Back end", "waiting for data or for a unit", "Instructions are ready, but wait: for memory, for an earlier result, or for a unit that is busy. The level below says which."],
  ["memory_bound", "backend_bound", "memory", "Memory", "waiting for loads and stores", "Each level of cache is several times slower than the one before. Use less data, keep what is used together, and go through it in order."],
  ["l1_bound", "memory_bound", "memory", "L1", "loads that hit, blocked loads, atomics", "The data is in the nearest cache, yet loads are slow: each needs the one before, waits for a recent store, crosses a line, or is atomic."],
  ["l2_bound", "memory_bound", "memory", "L2", "loads that the second cache serves", "The data in use is larger than the first cache. Work on it in blocks of a few tens of kilobytes."],
  ["l3_bound", "memory_bound", "memory", "L3", "loads that the shared cache serves", "The data in use is larger than the core's own caches. Make it smaller, or finish with one block before the next."],
  ["dram_bound", "memory_bound", "memory", "DRAM", "loads that miss every cache", "Each such load takes hundreds of cycles. Arrays read in order are prefetched; pointers and random indexes are not."],
  ["tlb_bound", "memory_bound", "memory", "TLB", "translating addresses", "The accesses are spread over more pages than the core remembers. Huge pages or denser data help."],
  ["store_bound", "memory_bound", "memory", "Stores", "stores wait to be written", "The queue of stores is full, because they go to lines that are not in the cache. Write less, and in order."],
  ["core_bound", "backend_bound", "core", "Core", "waiting for arithmetic", "The data is there, and the computation itself is the limit."],
  ["divider", "core_bound", "core", "Divider", "divides and square roots", "These take ten or more cycles and barely overlap. Multiply by a reciprocal, or divide by a constant."],
  ["ports", "core_bound", "core", "Ports", "the right kind of unit is busy", "Many instructions need the same few execution units. Use other instructions, or wider vectors."],
  ["chains", "core_bound", "core", "Chains", "each result needs the one before", "The core can do several things at once only if they are independent. Split the chain, for example into several sums."],
  ["retiring", "", "retiring", "Retiring", "useful work at full speed", "Nothing holds the core up. To go faster, run fewer instructions: a better algorithm, or vector instructions."],
  ["light_operations", "retiring", "retiring", "Light operations", "ordinary instructions", "Instructions that the core runs as one operation."],
  ["heavy_operations", "retiring", "retiring", "Heavy operations", "microcoded instructions", "Instructions that become many operations, such as string copies and arithmetic on denormal numbers."],
  ["smt_contention", "", "unknown", "Other thread", "the core's other hardware thread ran", "Two hardware threads share this core, and these slots went to the other one."],
  ["unexplained", "", "unknown", "Unexplained", "time that is not accounted for", "Measured time that the rest does not match. Cache lines shared between threads and busy neighbours both show here."],
];

/** @type {TopDownNode[]} */
export const NODES = TABLE.map(([key, parent, tone, name, meaning, help]) => ({
  key,
  parent,
  tone,
  name,
  meaning,
  help,
}));

/**
 * @param {TopDown} topdown
 * @param {string} key
 */
export function shareOf(topdown, key) {
  const share = topdown[key];
  return typeof share === "number" ? share : null;
}

/**
 * The nodes under `parent` that are known.
 * @param {TopDown} topdown
 * @param {string} parent
 */
export function childrenOf(topdown, parent) {
  return NODES.filter((node) => node.parent === parent && shareOf(topdown, node.key) !== null);
}

/**
 * The top level, with the back end split in two where that is known.
 * @param {TopDown} topdown
 */
export function mainParts(topdown) {
  const halves = childrenOf(topdown, "backend_bound");
  return childrenOf(topdown, "")
    .flatMap((node) => (node.key === "backend_bound" && halves.length === 2 ? halves : node))
    .map((node) => ({ ...node, share: shareOf(topdown, node.key) ?? 0 }));
}

/** @param {TopDown} topdown */
export function largestPart(topdown) {
  return mainParts(topdown).sort((a, b) => b.share - a.share)[0];
}

/** @param {TopDown} topdown */
export function topDownBar(topdown) {
  return stackedBar(
    mainParts(topdown).map((part) => ({ ...part, title: `${part.name} ${wholePercent(part.share)}` })),
  );
}

/** @type {[string, string][]} */
export const TOP_DOWN_LEGEND = [
  ["front", "Front end"],
  ["speculation", "Bad speculation"],
  ["memory", "Memory"],
  ["core", "Core"],
  ["retiring", "Retiring"],
  ["unknown", "Unexplained"],
];

/** @param {FunctionFigures | undefined} figures */
export function ipcOf(figures) {
  const ipc = figures?.ratios?.IPC ?? figures?.ipc;
  // An interval that reaches 0 tells nothing.
  return ipc?.low ? ipc : null;
}
