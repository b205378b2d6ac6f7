// The flame graph with its controls.

import { towards } from "./code-links.js";
import { fill, h, remembered } from "./dom.js";
import { byBottleneck, byModule } from "./flame-colours.js";
import { flameGraph } from "./flame-graph.js";
import { flameTree, matchedWeight } from "./flame-tree.js";
import { measureName, percent, weighed } from "./format.js";
import { currentState, go, link } from "./state.js";
import { rangeStrip } from "./strip.js";
import { topDownBar } from "./topdown.js";
import { weightsOf } from "./weights.js";
import {
  codeName,
  emptyState,
  flameToggles,
  legend,
  matching,
  measureMenu,
  menu,
  searchBox,
  toolbar,
} from "./widgets.js";

/** @typedef {import("./flame-tree.js").Frame} Frame */

/**
 * @param {Page} page
 * @returns {View}
 */
export function flameView(page) {
  const { functions } = page;
  /** @type {Weights} */
  let weights;
  const hasTopDown = [...page.figures.values()].some(({ topdown }) => topdown);
  /** @type {[string, string][]} */
  const colourings = [
    ["", "Module"],
    ["bottleneck", "Bottleneck"],
  ];
  const controls = [
    measureMenu(page),
    menu("Colour by", "colour", colourings.slice(0, hasTopDown ? 2 : 1)),
    ...flameToggles(),
    searchBox(),
  ];
  const strip = rangeStrip(page);
  const [found, key, empty] = [h("span", { class: "faint", role: "status" }), h("div"), h("div")];
  const status = h("div", { class: "status", "aria-live": "polite" });

  const nameOf = (/** @type {Frame} */ { fn }) =>
    fn < 0 ? `All ${measureName(weights.measure).replace("W", "w")}` : functions.name[fn];
  const figuresOf = (/** @type {Frame} */ frame) =>
    `${weighed(weights.measure, frame.weight)} · ${percent(frame.weight / weights.sum)}`;
  const originOf = (/** @type {Frame} */ { fn, host }) =>
    [page.modules[functions.module[fn]], host !== fn && "inlined"].filter(Boolean).join(", ");

  /**
   * A frame may stand for copies of a function in several others, and opens the heaviest.
   * @param {Frame} frame
   */
  function codeOf({ fn, nodes, leaves }) {
    const weightAt = (/** @type {number} */ index) =>
      leaves.length ? weights.self[leaves[index]] : weights.total[nodes[index]];
    /** @type {Map<number, number>} */
    const byHost = new Map();
    for (const [index, node] of nodes.entries())
      byHost.set(page.nodes.host[node], (byHost.get(page.nodes.host[node]) ?? 0) + weightAt(index));
    const [[host]] = [...byHost].sort((a, b) => b[1] - a[1]);
    return towards(page, fn, { host });
  }

  /** @param {Frame} frame */
  function point(frame) {
    const code = frame.fn >= 0 && codeOf(frame);
    fill(
      status,
      codeName(nameOf(frame), 70),
      weights.sum > 0 && h("span", "faint", figuresOf(frame)),
      code && code.view === "source" && link(code, "", "Source"),
      frame.fn >= 0 &&
        link(
          { view: "functions", fn: String(frame.fn), search: "", inline: frame.fn === frame.host ? "" : "1" },
          "",
          "Callers",
        ),
      currentState().zoom
        ? link({ zoom: "" }, "", "Zoom out")
        : h("span", "faint", "Click to zoom, double-click for the source"),
    );
  }

  const graph = flameGraph({
    nameOf,
    noteOf: (frame) => percent(frame.weight / weights.sum),
    describe(frame) {
      const topdown = page.figures.get(frame.host)?.topdown;
      return [
        h("code", "", nameOf(frame)),
        h("strong", "", figuresOf(frame)),
        h("span", "faint", originOf(frame)),
        topdown && topDownBar(topdown),
      ];
    },
    point,
    open: (frame) => frame.fn >= 0 && go(codeOf(frame)),
  });
  const treeOf = remembered(flameTree);
  const matchesOf = remembered(matching);
  const weightOfMatches = remembered(matchedWeight);
  const colouringOf = remembered((/** @type {string} */ name) =>
    (name === "bottleneck" && hasTopDown ? byBottleneck : byModule)(page),
  );
  return {
    root: h(
      "div",
      "workspace",
      toolbar(controls, found),
      strip.root,
      h("div", "panel", empty, graph.root, h("footer", "", status, key)),
    ),
    update(state, previous) {
      for (const control of [...controls, strip]) control.update(state);
      weights = weightsOf(page, state);
      const tree = treeOf(page, weights, null, state.invert !== "", state.fold !== "");
      const [focus, matches, colouring] = [
        tree.follow(state.zoom),
        matchesOf(page, state.search),
        colouringOf(state.colour),
      ];
      fill(
        found,
        matches &&
          weights.sum > 0 &&
          `${percent(weightOfMatches(page.nodes, weights, matches) / weights.sum)} matches`,
      );
      fill(key, legend(colouring.legend));
      fill(empty, !weights.sum && emptyState("No samples", "Nothing was recorded in this selection."));
      graph.root.hidden = !weights.sum;
      graph.show({ tree, focus, colouring, matches }, state, previous);
    },
  };
}
