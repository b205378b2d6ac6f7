// The differential flame graph: one tree for two runs, coloured by how each stack's time changed.

import { fill, h, remembered } from "./dom.js";
import { flameGraph } from "./flame-graph.js";
import { flameTree, matchedWeight } from "./flame-tree.js";
import { duration, signedDuration } from "./format.js";
import { currentState, link } from "./state.js";
import { codeName, emptyState, flameToggles, legend, matching, menu, searchBox, toolbar } from "./widgets.js";

/** @typedef {import("./flame-tree.js").Frame} Frame */

// These three are those of the analysis crate's test of a function's own time.
const STANDARD_ERRORS = 3.5;
const NOISE = 0.2;
const LEAST_SHARE = 0.01;
/** From these factors on, a change has the second and the third tone. */
const FACTORS = [1.5, 3];
/** @type {[string, string][]} */
const LEGEND = [
  ["less-2", "under ⅓ of the time"],
  ["less-1", "under ⅔"],
  ["less-0", "less"],
  ["plain", "within noise"],
  ["more-0", "more"],
  ["more-1", "over 1.5×"],
  ["more-2", "over 3×"],
];

/**
 * @param {DiffPage} page
 * @param {number[]} times Before and after.
 */
function toneOf({ comparison, sides }, [before, after]) {
  const [less, more] = [Math.min(before, after), Math.max(before, after)];
  const variance = before * comparison.sampleNs[0] + after * comparison.sampleNs[1];
  const noise = Math.hypot(STANDARD_ERRORS * Math.sqrt(variance), NOISE * less);
  if (more - less <= Math.max(noise, LEAST_SHARE * Math.max(sides[0].sum, sides[1].sum))) return "plain";
  const step = FACTORS.filter((factor) => more > factor * less).length;
  return `${after > before ? "more" : "less"}-${step}`;
}

/**
 * What a frame's width and its other weight are, and how its two times follow from them.
 * @param {Sums[]} sides
 * @param {string} width
 * @returns {[width: Sums, other: Sums, times: (frame: Frame) => number[]]}
 */
function widthsBy([before, after], width) {
  if (width === "before") return [before, after, ({ weight, other }) => [weight, other]];
  if (width === "after") return [after, before, ({ weight, other }) => [other, weight]];
  const both = {
    self: before.self.map((ns, node) => ns + after.self[node]),
    total: before.total.map((ns, node) => ns + after.total[node]),
    sum: before.sum + after.sum,
  };
  return [both, before, ({ weight, other }) => [other, weight - other]];
}

/**
 * @param {DiffPage} page
 * @returns {View}
 */
export function diffFlameView(page) {
  const widthsOf = remembered(widthsBy);
  let [, , timesOf] = widthsOf(page.sides, "");
  const controls = [
    menu("Width by", "measure", [
      ["", "Both runs"],
      ["before", "Before"],
      ["after", "After"],
    ]),
    ...flameToggles(),
    searchBox(),
  ];
  const found = h("span", { class: "faint", role: "status" });
  const status = h("div", { class: "status", "aria-live": "polite" });
  const empty = h("div");

  const nameOf = (/** @type {Frame} */ { fn }) => (fn < 0 ? "All CPU time" : page.functions.name[fn]);
  const changeOf = (/** @type {number[]} */ [before, after]) => signedDuration(after - before);
  const figuresOf = (/** @type {number[]} */ times) =>
    `${times.map(duration).join(" → ")} · ${changeOf(times)}`;

  /** @param {Frame} frame */
  function point(frame) {
    fill(
      status,
      codeName(nameOf(frame), 50),
      h("span", "faint", figuresOf(timesOf(frame))),
      currentState().zoom && link({ zoom: "" }, "", "Zoom out"),
    );
  }

  const graph = flameGraph({
    nameOf,
    noteOf: (frame) => changeOf(timesOf(frame)),
    describe: (frame) => [
      h("code", "", nameOf(frame)),
      h("strong", "", figuresOf(timesOf(frame))),
      toneOf(page, timesOf(frame)) === "plain" && h("span", "faint", "Within noise"),
    ],
    point,
    open() {},
  });
  const colouring = { toneOf: (/** @type {Frame} */ frame) => toneOf(page, timesOf(frame)), legend: LEGEND };
  const [treeOf, matchesOf] = [remembered(flameTree), remembered(matching)];
  return {
    root: h(
      "div",
      "workspace",
      toolbar(controls, found),
      h("div", "panel", empty, graph.root, h("footer", "", status, legend(LEGEND))),
    ),
    update(state, previous) {
      for (const control of controls) control.update(state);
      const [width, other, times] = widthsOf(page.sides, state.measure);
      timesOf = times;
      const tree = treeOf(page, width, other, state.invert !== "", state.fold !== "");
      const [focus, matches] = [tree.follow(state.zoom), matchesOf(page, state.search)];
      fill(
        found,
        matches &&
          `Matches: ${figuresOf(page.sides.map((side) => matchedWeight(page.nodes, side, matches)))}`,
      );
      fill(empty, !width.sum && emptyState("No samples", "The run was too short to be sampled."));
      graph.root.hidden = !width.sum;
      graph.show({ tree, focus, colouring, matches }, state, previous);
    },
  };
}
