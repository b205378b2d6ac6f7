// The frame around the views: the title, the tabs, the selection and the theme.

import { forgetColours } from "./canvas.js";
import { diffFlameView } from "./diff-flame.js";
import { diffSummaryView } from "./diff-summary.js";
import { button, fill, h, svg } from "./dom.js";
import { flameView } from "./flame.js";
import { functionsView } from "./functions.js";
import { load } from "./load.js";
import { memoryView } from "./memory.js";
import { sourceView } from "./source.js";
import { amend, currentState, go, indexIn, link, parseRange, watchState } from "./state.js";
import { summaryView } from "./summary.js";
import { timelineView } from "./timeline.js";
import { emptyState } from "./widgets.js";

/** @typedef {[key: string, title: string, build: () => View]} Tab */

const SCROLL_KEYS = ["PageDown", "PageUp", "ArrowDown", "ArrowUp", "Home", "End"];
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/**
 * @param {Page | DiffPage} page
 * @returns {Tab[]}
 */
function tabsOf(page) {
  if ("comparison" in page) {
    return [
      ["", "Summary", () => diffSummaryView(page)],
      ["flame", "Flame graph", () => diffFlameView(page)],
    ];
  }
  /** @type {Tab[]} */
  const tabs = [
    ["", "Summary", () => summaryView(page)],
    ["flame", "Flame graph", () => flameView(page)],
    ["functions", "Functions", () => functionsView(page)],
    ["source", "Source", () => sourceView(page)],
    ["timeline", "Timeline", () => timelineView(page)],
    ["memory", "Memory", () => memoryView(page)],
  ];
  // Probes see neither lines nor accesses, and keep no times of day.
  const lacking = page.hasTimes ? [] : ["source", "memory", !page.series.length && "timeline"];
  return tabs.filter(([key]) => !lacking.includes(key));
}

function themeButton() {
  const icon = svg(
    "svg",
    { width: 16, height: 16, viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("circle", { cx: 8, cy: 8, r: 6.5, fill: "none", stroke: "currentColor", "stroke-width": 1.5 }),
    svg("path", { d: "M8 1.5a6.5 6.5 0 0 1 0 13z", fill: "currentColor" }),
  );
  const label = "Switch between light and dark";
  const swap = () => amend({ theme: document.documentElement.dataset.theme === "dark" ? "light" : "dark" });
  return button({ class: "icon", title: label, "aria-label": label }, swap, icon);
}

/**
 * @param {Page["threads"]} threads
 * @param {State} state
 */
function selectionChips(threads, { range, thread }) {
  /** @type {(text: string, changes: Partial<State>) => Child} */
  const chip = (text, changes) =>
    button({ class: "selection", "aria-label": `Clear the selection of ${text}` }, () => go(changes), text);
  return [
    range && chip(`${range.replace("-", " – ")} s`, { range: "" }),
    thread && chip(`${threads[Number(thread)].name} (${threads[Number(thread)].tid})`, { thread: "" }),
  ];
}

/**
 * @param {KeyboardEvent} event
 * @param {Tab[]} tabs
 */
function shortcut(event, tabs) {
  const isTyping = event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement;
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const tab = tabs[Number(event.key) - 1];
  if (tab) go({ view: tab[0] });
  else if (event.key === "/") {
    // From a view with no search of its own, it searches the table, or in a comparison the flame graph.
    if (!document.querySelector("input"))
      go({ view: tabs.some(([key]) => key === "functions") ? "functions" : "flame" });
    document.querySelector("input")?.select();
  } else {
    // The browser scrolls only what is around the focus, and the header is around nothing that scrolls.
    if (SCROLL_KEYS.includes(event.key) && !document.activeElement?.closest("main")) focusView();
    return;
  }
  event.preventDefault();
}

function focusView() {
  const target =
    document.querySelector(".flame:not([hidden]), .panel:not([hidden]) > .rows") ??
    document.querySelector("main");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}

/** @param {Page | DiffPage} page */
function start(page) {
  const tabs = tabsOf(page);
  const threads = "threads" in page ? page.threads : [];
  const links = tabs.map(([view, title]) => link({ view }, "", title));
  const [selection, main] = [h("div", "selections"), h("main", { tabindex: -1 })];
  /** @type {Map<Tab, View>} */
  const views = new Map();
  document.title = `${page.title} · whyslow`;
  fill(
    document.body,
    h(
      "header",
      "top",
      h("span", "brand", "why", h("b", "", "slow")),
      h("h1", { title: page.title }, page.title),
      h("nav", { "aria-label": "Views" }, links),
      selection,
      themeButton(),
    ),
    main,
  );

  /** @type {View["update"]} */
  const show = (given, previous) => {
    const state = {
      ...given,
      range: "hasTimes" in page && page.hasTimes && parseRange(given.range) ? given.range : "",
      thread: String(indexIn(given.thread, threads.length)).replace("-1", ""),
    };
    const theme =
      ["light", "dark"].find((name) => name === state.theme) ?? (prefersDark.matches ? "dark" : "light");
    if (document.documentElement.dataset.theme !== theme) forgetColours();
    document.documentElement.dataset.theme = theme;
    const tab = tabs.find(([key]) => key === state.view) ?? tabs[0];
    for (const [index, anchor] of links.entries()) anchor.ariaCurrent = tabs[index] === tab ? "page" : null;
    fill(selection, selectionChips(threads, state));
    const view = views.get(tab) ?? tab[2]();
    views.set(tab, view);
    const hadFocus = main.contains(document.activeElement);
    if (main.firstChild !== view.root) {
      main.replaceChildren(view.root);
      main.scrollTop = 0;
    }
    view.update(state, previous);
    if (hadFocus && !main.contains(document.activeElement)) focusView();
  };

  addEventListener("keydown", (event) => shortcut(event, tabs));
  prefersDark.addEventListener("change", () => show(currentState()));
  watchState(show);
  if (!main.querySelector(".workspace")) focusView();
}

load(document.getElementById("profile")?.textContent ?? "").then(start, (error) => {
  const advice = "The file may have been cut short, or this browser may be older than 2024.";
  fill(document.body, emptyState("This report cannot be opened", `${advice} (${error})`));
});
