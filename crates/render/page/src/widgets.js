// The small parts that several views are made of.

import { towards } from "./code-links.js";
import { button, h } from "./dom.js";
import { measureName, percent, position, shortName } from "./format.js";
import { amend, go, link } from "./state.js";

/** @typedef {{root: HTMLElement, update(state: State): void}} Control */

/**
 * A patch of one of the style sheet's colours.
 * @param {string} tone
 * @param {string} style
 */
export function patch(tone, style = "") {
  return h("i", {
    class: tone === "sunken" ? "patch outlined" : "patch",
    style: `background: var(--${tone}); ${style}`,
  });
}

/**
 * A figure over a bar of its size.
 * @param {number} share
 * @param {string} text
 * @param {string} tone
 */
export function meter(share, text = share > 0 ? percent(share) : "", tone = "") {
  const element = h("span", `meter ${tone}`, text);
  element.style.setProperty("--share", String(Math.min(1, share || 0)));
  return element;
}

/**
 * Shares of a whole, side by side.
 * @param {{share: number, tone: string, title: string}[]} parts
 */
export function stackedBar(parts) {
  const shown = parts.filter(({ share }) => share >= 0.005);
  const title = shown.map((part) => part.title).join(", ");
  const pieces = shown.map(({ share, tone }) => patch(tone, `flex: ${share * 100}`));
  return h("span", { class: "stacked", role: "img", "aria-label": title, title }, pieces);
}

/**
 * The report's own words, in which backticks mark a command.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? h("code", "", piece) : piece));
}

/** @param {[tone: string, label: string][]} entries */
export function legend(entries) {
  return h(
    "span",
    "legend",
    entries.map(([tone, label]) => h("span", "", patch(tone), label)),
  );
}

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} children
 */
export function card(title, aside, ...children) {
  return h("section", "card", h("header", "", h("h2", "", title), h("span", "aside", aside)), children);
}

/**
 * @param {string} title
 * @param {Child[]} explanation
 */
export function emptyState(title, ...explanation) {
  return h("div", "empty", h("strong", "", title), h("p", "", explanation));
}

/**
 * A title that starts with `>` is of a column of numbers.
 * @param {string[]} titles
 * @param {Child[][]} rows
 */
export function table(titles, rows) {
  const align = (/** @type {number} */ column) => (titles[column].startsWith(">") ? "number" : "");
  const head = titles.map((title, column) => h("th", align(column), title.replace(/^>/, "")));
  const body = rows.map((cells) =>
    h(
      "tr",
      "",
      cells.map((cell, column) => h("td", align(column), cell)),
    ),
  );
  return h("div", "scrolls", h("table", "", h("thead", "", h("tr", "", head)), h("tbody", "", body)));
}

/**
 * @param {string} name
 * @param {number} room
 */
export function codeName(name, room = 60) {
  return h("code", { class: "name", title: name }, shortName(name, room));
}

/**
 * A function's name and line, which lead to its code.
 * @param {Page} page
 * @param {Place & {module?: string, address?: string} | null} place
 */
export function placeLink(page, place) {
  if (!place?.function) return null;
  const fn = page.find(place.function, place.module);
  const text = [codeName(place.function, 40), h("span", "where", position(place))];
  return fn < 0 ? h("span", "place", text) : link(towards(page, fn, place), "place", text);
}

/**
 * To a caller or a callee. The focus goes on to the same list of that function, so that Enter walks along the calls.
 * @param {number} fn
 * @param {string} list
 * @param {Child} name
 */
export function neighbourLink(fn, list, name) {
  const element = link({ fn: String(fn), search: "" }, "", name);
  element.dataset.focus = list;
  return element;
}

/**
 * What a table's headings mean.
 * @param {[heading: string, meaning: string][]} entries
 */
export function glossary(entries) {
  return h(
    "dl",
    "glossary",
    entries.map(([heading, meaning]) => h("div", "", h("dt", "", heading), h("dd", "", meaning))),
  );
}

/**
 * @param {string} label
 * @param {keyof State} key
 * @param {[value: string, text: string][]} options
 * @param {Partial<State>} also What else a choice changes.
 * @returns {Control}
 */
export function menu(label, key, options, also = {}) {
  const select = h(
    "select",
    { "aria-label": label },
    options.map(([value, text]) => h("option", { value }, text)),
  );
  select.addEventListener("change", () => go({ ...also, [key]: select.value }));
  return {
    root: h("label", { class: "field", hidden: options.length < 2 }, h("span", "", label), select),
    update(state) {
      select.selectedIndex = Math.max(
        0,
        options.findIndex(([value]) => value === state[key]),
      );
    },
  };
}

/** @param {Page} page */
export function measureMenu(page) {
  return menu(
    "Show",
    "measure",
    page.measures.map((measure, index) => [String(index || ""), measureName(measure)]),
  );
}

/**
 * @param {string} label
 * @param {string} title
 * @param {keyof State} key
 * @param {Partial<State>} also
 * @returns {Control}
 */
export function toggle(label, title, key, also = {}) {
  let isOn = false;
  const root = button({ class: "toggle", title }, () => go({ ...also, [key]: isOn ? "" : "1" }), label);
  return {
    root,
    update(state) {
      isOn = state[key] !== "";
      root.setAttribute("aria-pressed", String(isOn));
    },
  };
}

/** Both change the tree, and so lose the zoom. */
export function flameToggles() {
  const also = { zoom: "" };
  return [
    toggle("Invert", "Start from the functions that ran, and go down to their callers", "invert", also),
    toggle(
      "Fold plumbing",
      "Hide iterator adapters, thread pools, executors and start-up code",
      "fold",
      also,
    ),
  ];
}

/** @returns {Control} */
export function searchBox() {
  const label = "Search functions";
  const root = h("input", {
    type: "search",
    placeholder: `${label}  /`,
    "aria-label": label,
    spellcheck: "false",
  });
  root.addEventListener("input", () => amend({ search: root.value }));
  return {
    root,
    update(state) {
      if (root.value !== state.search) root.value = state.search;
    },
  };
}

/**
 * By function, whether its name or its module's has one of the texts that `|` separates.
 * @param {TreePage} page
 * @param {string} search
 */
export function matching({ functions, modules }, search) {
  const texts = search
    .toLowerCase()
    .split("|")
    .map((text) => text.trim())
    .filter(Boolean);
  const fits = (/** @type {string} */ name) => texts.some((text) => name.toLowerCase().includes(text));
  const isModule = modules.map((name) => texts.includes(name.toLowerCase()));
  return texts.length ? functions.name.map((name, fn) => fits(name) || isModule[functions.module[fn]]) : null;
}

/**
 * @param {{ root: HTMLElement }[]} controls
 * @param {HTMLElement[]} after
 */
export function toolbar(controls, ...after) {
  return h("div", "toolbar", ...controls.map(({ root }) => root), ...after);
}
