// The top-down tree as a picture: each node's bar lies under its parent's, and opens to show its children.

import { towards } from "./code-links.js";
import { button, h } from "./dom.js";
import { duration, wholePercent } from "./format.js";
import { amend, link } from "./state.js";
import { childrenOf, NODES, shareOf } from "./topdown.js";
import { card, codeName, patch } from "./widgets.js";

const SHOWN_FUNCTIONS = 4;

/** @type {(key: string) => string[]} */
function pathTo(key) {
  const node = NODES.find((entry) => entry.key === key);
  return node ? [key, ...pathTo(node.parent)] : [];
}

/**
 * The back end has the colour of its larger half.
 * @param {TopDown} topdown
 * @param {import("./topdown.js").TopDownNode} node
 */
function toneOf(topdown, { key, tone }) {
  const isCore = (shareOf(topdown, "core_bound") ?? 0) > (shareOf(topdown, "memory_bound") ?? 0);
  return key === "backend_bound" && isCore ? "core" : tone;
}

/**
 * The slices of the run, each with its start and end in nanoseconds.
 * @param {Page} page
 */
export function slicesOf(page) {
  const slices = page.report.topdown?.timeline ?? [];
  const length =
    Math.min(...slices.slice(1).map((slice, index) => slice.start_s - slices[index].start_s)) * 1e9;
  return slices.map(({ start_s, topdown }) => {
    return { start: start_s * 1e9, end: Math.min(page.durationNs, start_s * 1e9 + length), topdown };
  });
}

/**
 * The slices that a range touches, weighted by their time in it.
 * @param {Page} page
 * @param {[number, number]} range
 */
function within(page, [from, to]) {
  /** @type {TopDown} */
  const sum = { source: "model", user_s: null, bottleneck: [] };
  const parts = slicesOf(page).map(({ start, end, topdown }) => {
    const inside = Math.max(0, Math.min(to, end) - Math.max(from, start)) / (end - start);
    return { topdown, seconds: inside * (topdown.user_s ?? 0) || 0 };
  });
  const seconds = parts.reduce((all, part) => all + part.seconds, 0);
  for (const { key } of NODES.filter((node) => parts.some((part) => node.key in part.topdown))) {
    sum[key] =
      parts.reduce((all, part) => all + part.seconds * (shareOf(part.topdown, key) ?? 0), 0) / seconds;
  }
  return seconds > 0 ? sum : null;
}

/**
 * @param {Page} page
 * @param {import("./topdown.js").TopDownNode} node
 * @param {number} share
 * @param {boolean} isWhole Functions' trees are known only for the whole run.
 */
function explanation(page, node, share, isWhole) {
  const timeIn = (/** @type {TopDown | null} */ tree) =>
    (tree?.user_s ?? 0) * (tree ? (shareOf(tree, node.key) ?? 0) : 0);
  const functions = [...page.figures]
    .map(([fn, figures]) => ({ fn, figures, seconds: timeIn(figures.topdown) }))
    .filter(({ fn, seconds }) => fn >= 0 && seconds >= 0.001)
    .sort((a, b) => b.seconds - a.seconds)
    .slice(0, SHOWN_FUNCTIONS)
    .map(({ fn, figures, seconds }) =>
      h(
        "li",
        "",
        link(towards(page, fn), "", codeName(figures.name, 32)),
        h("span", "faint", duration(seconds * 1e9)),
      ),
    );
  return h(
    "aside",
    { class: "explanation", "aria-live": "polite" },
    h("h3", "", patch(node.tone), `${node.name}: ${wholePercent(share)}`),
    h("p", "", node.help),
    isWhole && functions.length > 0 && [h("h4", "", "Most of it is in"), h("ul", "pairs", functions)],
  );
}

/**
 * @param {Page} page
 * @param {State} state
 * @param {[number, number] | null} range Null for the whole run.
 */
export function topDownCard(page, state, range) {
  const topdown = range ? within(page, range) : page.report.topdown;
  if (!topdown) return null;
  const bottleneck = topdown.bottleneck?.at(-1);
  const largest = childrenOf(topdown, "").sort((a, b) => Number(topdown[b.key]) - Number(topdown[a.key]))[0];
  const wanted = state.node.replace("-", "");
  const chosen = NODES.find(({ key }) => key === wanted && shareOf(topdown, key) !== null);
  const current = chosen ?? NODES.find(({ key }) => key === bottleneck) ?? largest;
  if (!current) return null;
  // A dash marks a node that is chosen and closed.
  const open = pathTo(current.key).slice(state.node.startsWith("-") ? 1 : 0);

  /** @type {(parent: string, depth: number, offset: number) => HTMLElement[]} */
  const rows = (parent, depth, offset) =>
    childrenOf(topdown, parent).flatMap((node) => {
      const share = shareOf(topdown, node.key) ?? 0;
      const start = offset;
      offset += share;
      const hasChildren = childrenOf(topdown, node.key).length > 0;
      const isOpen = hasChildren && open.includes(node.key);
      const row = button(
        {
          class: `node${share < 0.005 ? " slight" : ""}`,
          style: `--depth: ${depth}`,
          "data-focus": node.key,
          "aria-expanded": hasChildren && String(isOpen),
          "aria-current": node === current && "true",
        },
        () => amend({ node: isOpen ? `-${node.key}` : node.key }),
        h("span", "label", node.name, node.key === bottleneck && h("span", "tag", "bottleneck")),
        h("span", "number", wholePercent(share)),
        h("span", "lane", patch(toneOf(topdown, node), `left: ${start * 100}%; width: ${share * 100}%`)),
        h("span", "faint meaning", node.meaning),
      );
      return [row, ...(isOpen ? rows(node.key, depth + 1, start) : [])];
    });
  const source = topdown.source === "counters" ? "measured by counters" : "modelled";
  return card(
    "What limits the core",
    `Shares of user time${range ? " in the selected range" : ""}, ${source}`,
    h(
      "div",
      "topdown",
      h("div", "tree", rows("", 0, 0)),
      explanation(page, current, shareOf(topdown, current.key) ?? 0, !range),
    ),
  );
}
