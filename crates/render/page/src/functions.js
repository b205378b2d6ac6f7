// Every function in a table that sorts, with the chosen one beside it.

import { callsOf, countText, criticalPath, timeText } from "./calls.js";
import { towards } from "./code-links.js";
import { button, fill, h, remembered } from "./dom.js";
import { exact, margin, percent, position, weighed } from "./format.js";
import { functionDetail } from "./function-detail.js";
import { rowTable } from "./rows.js";
import { amend, go, indexIn } from "./state.js";
import { rangeStrip } from "./strip.js";
import { ipcOf, shareOf, TOP_DOWN_LEGEND, topDownBar } from "./topdown.js";
import { byFunction, heaviest, weightsOf } from "./weights.js";
import {
  codeName,
  emptyState,
  legend,
  matching,
  measureMenu,
  meter,
  searchBox,
  toggle,
  toolbar,
} from "./widgets.js";

/**
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {string} width
 * @property {string} [kind] `number` to align it right.
 * @property {(fn: number) => number | string | null | undefined} value Numbers sort down, texts up, and the unknown last.
 * @property {(fn: number) => Child} cell
 */

/**
 * A function that is only ever inlined has no row among those that were compiled, unless it is `wanted`.
 * @param {Page} page
 * @param {Weights} weights
 * @param {boolean} splitsInlined
 * @param {((fn: number) => boolean) | null} wanted
 */
function sumsOf(page, weights, splitsInlined, wanted) {
  const sums = byFunction(page, weights, splitsInlined);
  const split = wanted ? byFunction(page, weights, true) : sums;
  const isInlined = (/** @type {number} */ fn) =>
    !sums.total[fn] && split.total[fn] > 0 && Boolean(wanted?.(fn));
  const merged = (/** @type {"self" | "total"} */ key) =>
    sums[key].map((weight, fn) => (isInlined(fn) ? split[key][fn] : weight));
  return { self: merged("self"), total: merged("total"), isInlined };
}

/**
 * @param {Page} page
 * @param {Weights} weights
 * @param {boolean} splitsInlined
 * @param {ReturnType<typeof sumsOf>} sums
 * @returns {Column[]}
 */
function columnsOf(page, weights, splitsInlined, { self, total, isInlined }) {
  const figures = (/** @type {number} */ fn) => (splitsInlined ? undefined : page.figures.get(fn));
  const calls = callsOf(page);
  const module = (/** @type {number} */ fn) => page.modules[page.functions.module[fn]];
  // The end of a name says most, so it is shortened from the front to about the column's width.
  const nameRoom = Math.max(28, Math.floor((innerWidth - 1040) / 7.6));
  /** @type {Column[]} */
  const always = [
    {
      key: "self",
      title: "Self",
      width: "104px",
      kind: "number",
      value: (fn) => self[fn],
      cell: (fn) => meter(self[fn] / weights.sum || 0),
    },
    {
      key: "amount",
      title: weights.measure.isTime ? "Time" : weights.measure.isBytes ? "Bytes" : "Count",
      width: "88px",
      kind: "number",
      value: (fn) => self[fn],
      cell: (fn) =>
        self[fn] > 0 &&
        h("span", "faint", calls.get(fn)?.too_short && "≈ ", weighed(weights.measure, self[fn])),
    },
    {
      key: "total",
      title: "Total",
      width: "72px",
      kind: "number",
      value: (fn) => total[fn],
      cell: (fn) => percent(total[fn] / weights.sum || 0),
    },
    {
      key: "name",
      title: "Function",
      width: "minmax(220px, 1fr)",
      value: (fn) => page.functions.name[fn],
      cell: (fn) => [
        codeName(page.functions.name[fn], nameRoom),
        h("span", "where", isInlined(fn) ? "inlined" : position(figures(fn)?.hottest_line)),
      ],
    },
    {
      key: "module",
      title: "Module",
      width: "120px",
      value: module,
      cell: (fn) => h("span", { class: "faint", title: module(fn) }, module(fn)),
    },
  ];
  /** @type {Column[]} */
  const ifKnown = [
    {
      key: "calls",
      title: "Calls",
      width: "110px",
      kind: "number",
      value: (fn) => calls.get(fn)?.count,
      cell: (fn) => countText(calls.get(fn)),
    },
    {
      key: "typical",
      title: "Typical",
      width: "80px",
      kind: "number",
      value: (fn) => calls.get(fn)?.median_s,
      cell: (fn) => timeText(calls.get(fn)?.median_s),
    },
    {
      key: "slowest",
      title: "Slowest",
      width: "80px",
      kind: "number",
      value: (fn) => calls.get(fn)?.slowest_s,
      cell: (fn) => timeText(calls.get(fn)?.slowest_s),
    },
    {
      key: "ipc",
      title: "IPC",
      width: "56px",
      kind: "number",
      value: (fn) => ipcOf(figures(fn))?.value,
      cell(fn) {
        const ipc = ipcOf(figures(fn));
        return ipc && h("span", { title: margin(ipc) }, ipc.value.toFixed(2));
      },
    },
    {
      key: "topdown",
      title: "Top-down",
      width: "150px",
      value(fn) {
        const topdown = figures(fn)?.topdown;
        return topdown && 1 - (shareOf(topdown, "retiring") ?? 0);
      },
      cell(fn) {
        const topdown = figures(fn)?.topdown;
        return topdown && topDownBar(topdown);
      },
    },
  ];
  const known = [...page.figures.keys(), ...calls.keys()];
  return [...always, ...ifKnown.filter(({ value }) => known.some((fn) => typeof value(fn) === "number"))];
}

/**
 * @param {Page} page
 * @param {Weights} weights
 * @param {boolean} splitsInlined
 * @param {string} sort A column's key, after a dash for the reverse order.
 * @param {string} search
 * @param {number} extra An inlined function to list too, or -1.
 */
function arrange(page, weights, splitsInlined, sort, search, extra) {
  const matches = matching(page, search);
  const wanted = matches
    ? (/** @type {number} */ fn) => matches[fn]
    : extra < 0
      ? null
      : (/** @type {number} */ fn) => fn === extra;
  const sums = sumsOf(page, weights, splitsInlined, wanted);
  const columns = columnsOf(page, weights, splitsInlined, sums);
  const sorted = columns.find(({ key }) => key === sort.replace("-", "")) ?? columns[0];
  const sign = sort.startsWith("-") ? -1 : 1;
  const { total, isInlined } = sums;
  const untimed = [...callsOf(page).keys()].filter((fn) => !total[fn]);
  const keyed = [...heaviest(total), ...untimed]
    .filter((fn) => !matches || matches[fn])
    .map((fn) => ({ fn, value: sorted.value(fn) ?? null }));
  keyed.sort(({ value: a }, { value: b }) => {
    if (a === b || a === null || b === null) return Number(a === null) - Number(b === null);
    return sign * (a < b === (typeof a === "string") ? -1 : 1);
  });
  return {
    columns,
    sorted,
    isInlined,
    isUp: sign > 0 === (typeof keyed[0]?.value === "string"),
    order: keyed.map(({ fn }) => fn),
  };
}

/**
 * @param {Page} page
 * @returns {View}
 */
export function functionsView(page) {
  /** @type {number[]} */
  let order = [];
  const controls = [
    measureMenu(page),
    ...(page.report.calls
      ? []
      : [toggle("Inlined functions", "Give inlined functions rows of their own", "inline")]),
    searchBox(),
  ];
  const strip = rangeStrip(page);
  const rows = rowTable({
    label: "Functions",
    height: 28,
    choose: (index) => amend({ fn: String(order[index]) }),
    open: (index) => go(towards(page, order[index])),
  });
  const [count, key, detail] = [
    h("span", { class: "faint", role: "status" }),
    h("div"),
    h("aside", "panel detail"),
  ];
  const arranged = remembered(arrange);
  return {
    root: h(
      "div",
      "workspace",
      toolbar(controls),
      strip.root,
      criticalPath(page),
      h("div", "panes with-detail", h("div", "panel", rows.root, h("footer", "", count, key)), detail),
    ),
    update(state, previous = state) {
      for (const control of [...controls, strip]) control.update(state);
      const weights = weightsOf(page, state);
      const splitsInlined = state.inline !== "";
      const named = indexIn(state.fn, page.functions.name.length);
      const extra = state.search || byFunction(page, weights, splitsInlined).total[named] > 0 ? -1 : named;
      const { columns, sorted, isUp, isInlined, ...rest } = arranged(
        page,
        weights,
        splitsInlined,
        state.sort,
        state.search,
        extra,
      );
      order = rest.order;
      const chosen = Math.max(0, state.fn ? order.indexOf(Number(state.fn)) : 0);
      const heading = (/** @type {Column} */ column) =>
        button(
          { class: column === sorted && (isUp ? "sorted up" : "sorted"), "data-focus": column.key },
          () =>
            amend({ sort: column === sorted && !state.sort.startsWith("-") ? `-${column.key}` : column.key }),
          column.title,
        );
      rows.show({
        columns: columns.map((column) => [heading(column), column.width, column.kind]),
        count: order.length,
        chosen,
        reveal: previous.sort === state.sort ? chosen : 0,
        row: (index) =>
          h(
            "div",
            "",
            columns.map(({ kind, cell }) => h("span", kind ?? "", cell(order[index]))),
          ),
      });
      fill(count, `${exact(order.length)} function${order.length === 1 ? "" : "s"}`);
      fill(key, columns.some((column) => column.key === "topdown") && legend(TOP_DOWN_LEGEND));
      fill(
        detail,
        order.length
          ? functionDetail(page, weights, order[chosen], splitsInlined || isInlined(order[chosen]))
          : emptyState("No function", "Nothing matches in this selection."),
      );
    },
  };
}
