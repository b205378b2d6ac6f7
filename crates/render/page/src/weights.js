// Adds samples up, for the thread and the time that are chosen.

import { remembered } from "./dom.js";
import { indexIn, parseRange } from "./state.js";

/** @typedef {Pick<State, "range" | "thread">} Part */

/**
 * @param {Page} page
 * @param {Pick<State, "measure">} state
 */
export function chosenMeasure(page, state) {
  return page.measures[Math.max(0, indexIn(state.measure, page.measures.length))];
}

/**
 * @param {Measure} measure
 * @param {Part} chosen
 * @param {(sample: number, weight: number) => void} visit A wait comes with its weight inside the range.
 */
function eachSample({ runs, time, weight, span, kind }, chosen, visit) {
  // Allocations have no time, and no thread.
  const part = kind === "heap" ? { range: "", thread: "" } : chosen;
  const [from, to] = parseRange(part.range) ?? [0, Infinity];
  for (const { thread, start, end } of runs) {
    if (part.thread && String(thread) !== part.thread) continue;
    for (let sample = start; sample < end && time[sample] < to; sample++) {
      if (span.length && span[sample]) {
        const inside = Math.min(to, time[sample] + span[sample]) - Math.max(from, time[sample]);
        if (inside > 0) visit(sample, (weight[sample] * inside) / span[sample]);
      } else if (time[sample] >= from) {
        visit(sample, weight[sample]);
      }
    }
  }
}

/**
 * @param {Nodes} nodes
 * @param {Measure} measure
 * @param {string} range
 * @param {string} thread
 * @returns {Weights}
 */
export function weigh(nodes, measure, range, thread) {
  const self = new Float64Array(nodes.count);
  eachSample(measure, { range, thread }, (sample, weight) => {
    self[measure.node[sample]] += weight;
  });
  return { measure, ...summed(nodes, self) };
}

/**
 * @param {Nodes} nodes
 * @param {Float64Array} self
 * @returns {Sums}
 */
export function summed({ count, parent }, self) {
  const total = self.slice();
  for (let node = count - 1; node > 0; node--) total[parent[node]] += total[node];
  return { self, total, sum: total[0] };
}

const weighOnce = remembered(weigh);

/**
 * @param {Page} page
 * @param {Part & Pick<State, "measure">} state
 */
export function weightsOf(page, state) {
  return weighOnce(page.nodes, chosenMeasure(page, state), state.range, state.thread);
}

/** Each function's own weight, and that with its callees. Recursion counts once. */
export const byFunction = remembered(
  /**
   * @param {Page} page
   * @param {Weights} weights
   * @param {boolean} splitsInlined
   */
  ({ nodes, functions }, weights, splitsInlined) => {
    const count = functions.name.length;
    const [self, total, countedUntil] = [
      new Float64Array(count),
      new Float64Array(count),
      new Int32Array(count),
    ];
    const owners = splitsInlined ? nodes.fn : nodes.host;
    for (let node = 1; node < nodes.count; node++) {
      const fn = owners[node];
      self[fn] += weights.self[node];
      if (node < countedUntil[fn]) continue;
      total[fn] += weights.total[node];
      countedUntil[fn] = nodes.end[node];
    }
    return { self, total };
  },
);

/**
 * The functions that have any of `values`, heaviest first.
 * @param {Float64Array} values
 */
export function heaviest(values) {
  return [...values.keys()].filter((fn) => values[fn] > 0).sort((a, b) => values[b] - values[a]);
}

/**
 * The weight that passes between a function and each of its direct callers and callees.
 * @param {Page} page
 * @param {Weights} weights
 * @param {number} fn
 * @param {boolean} splitsInlined
 */
export function neighbours({ nodes, functions }, weights, fn, splitsInlined) {
  const owners = splitsInlined ? nodes.fn : nodes.host;
  const [callers, callees] = [0, 0].map(() => new Float64Array(functions.name.length));
  const [callersUntil, calleesUntil] = [0, 0].map(() => new Int32Array(functions.name.length));
  for (let node = 1; node < nodes.count; node++) {
    const above = owners[nodes.parent[node]];
    const owner = owners[node];
    if (above < 0 || (owner === fn) === (above === fn)) continue;
    const [sums, until, other] =
      owner === fn ? [callers, callersUntil, above] : [callees, calleesUntil, owner];
    if (node < until[other]) continue;
    sums[other] += weights.total[node];
    until[other] = nodes.end[node];
  }
  return { callers, callees };
}

/**
 * The weight of each instruction in a function's listing.
 * @param {Page} page
 * @param {Measure} measure
 * @param {Part} part
 * @param {number} fn
 */
export function byInstruction(page, measure, part, fn) {
  const weights = new Float64Array(page.listing(fn)?.instructions.length ?? 0);
  let all = 0;
  eachSample(measure, part, (sample, weight) => {
    all += weight;
    if (page.nodes.host[measure.node[sample]] === fn && measure.spot[sample]) {
      weights[measure.spot[sample] - 1] += weight;
    }
  });
  return { weights, own: weights.reduce((sum, weight) => sum + weight, 0), all };
}
