// The state of the page, which lives in the URL's fragment.

import { h } from "./dom.js";
import { currentScroll, restoreScroll } from "./scroll.js";

/** Browsers limit how often the history may be written. */
const SAVE_DELAY_MS = 150;

/** @type {State} */
const DEFAULTS = {
  view: "",
  theme: "",
  measure: "",
  range: "",
  thread: "",
  window: "",
  zoom: "",
  search: "",
  invert: "",
  fold: "",
  colour: "",
  fn: "",
  sort: "",
  inline: "",
  inlined: "",
  file: "",
  line: "",
  at: "",
  node: "",
};

/** @type {View["update"]} */
let listener = () => {};
/** @type {State | null} */
let shown = null;

/** @returns {State} */
export function currentState() {
  const given = [...new URLSearchParams(location.hash.slice(1))].filter(([key]) =>
    Object.hasOwn(DEFAULTS, key),
  );
  return { ...DEFAULTS, ...Object.fromEntries(given) };
}

/** @param {Partial<State>} changes */
function fragment(changes) {
  const entries = Object.entries({ ...currentState(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`;
}

/** @param {boolean} isReturn Whether the reader has been at this step before. */
function announce(isReturn) {
  const previous = isReturn ? undefined : (shown ?? DEFAULTS);
  shown = currentState();
  listener(shown, previous);
}

function saveScroll() {
  history.replaceState({ scroll: currentScroll() }, "");
}

/** After a load, a step through the history, or a URL that was typed. */
function arrive() {
  const visited = history.state;
  // The theme is the reader's choice, and no step to undo.
  const theme = visited && shown ? { theme: shown.theme } : {};
  history.replaceState(visited ?? {}, "", fragment(theme));
  announce(Boolean(visited));
  restoreScroll(visited?.scroll ?? []);
}

/** @param {View["update"]} show Called now, and after every change. */
export function watchState(show) {
  listener = show;
  let timer = 0;
  const saveSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(saveScroll, SAVE_DELAY_MS);
  };
  addEventListener("scroll", saveSoon, { capture: true, passive: true });
  addEventListener("beforeunload", saveScroll);
  addEventListener("hashchange", arrive);
  arrive();
}

/**
 * A step that the browser's back button undoes.
 * @param {Partial<State>} changes
 */
export function go(changes) {
  if (fragment(changes) === fragment({})) return;
  saveScroll();
  history.pushState({}, "", fragment(changes));
  announce(false);
}

/**
 * A change too small for a step of its own, such as a letter typed.
 * @param {Partial<State>} changes
 */
export function amend(changes) {
  if (fragment(changes) === fragment({})) return;
  history.replaceState(history.state, "", fragment(changes));
  announce(false);
}

/**
 * @param {Partial<State>} changes
 * @param {string} className
 * @param {Child[]} children
 */
export function link(changes, className, ...children) {
  const element = h("a", { href: fragment(changes), class: className || null }, children);
  element.addEventListener("click", (event) => {
    // The rest of the state may have moved on since the link was made.
    element.href = fragment(changes);
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  });
  return element;
}

/**
 * An index from the URL, or -1 if it is none below `count`.
 * @param {string} text
 * @param {number} count
 */
export function indexIn(text, count) {
  return /^\d+$/.test(text) && Number(text) < count ? Number(text) : -1;
}

/**
 * `START-END` in seconds, as nanoseconds.
 * @param {string} text
 * @returns {[number, number] | null}
 */
export function parseRange(text) {
  const [start, end] = text.split("-").map((seconds) => Number(seconds) * 1e9);
  return start < end && Number.isFinite(end) ? [start, end] : null;
}

/**
 * @param {number} start
 * @param {number} end
 */
export function rangeText(start, end) {
  const digits = Math.min(9, Math.max(0, Math.ceil(-Math.log10((end - start) / 1e9)) + 2));
  return [start, end].map((ns) => (ns / 1e9).toFixed(digits)).join("-");
}
