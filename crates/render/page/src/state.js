// The state of the page, which lives in the URL's fragment.

import { h } from "./dom.js";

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
  file: "",
  line: "",
  at: "",
  node: "",
};

/** @type {(state: State) => void} */
let listener = () => {};
/** @type {string | null} */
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

function announce() {
  if (shown === location.hash) return;
  shown = location.hash;
  listener(currentState());
}

/** @param {(state: State) => void} show Called now, and after every change. */
export function watchState(show) {
  listener = show;
  addEventListener("hashchange", announce);
  announce();
}

/**
 * A step that the browser's back button undoes.
 * @param {Partial<State>} changes
 */
export function go(changes) {
  location.hash = fragment(changes);
  announce();
}

/**
 * A change too small for a step of its own, such as a letter typed.
 * @param {Partial<State>} changes
 */
export function amend(changes) {
  location.replace(fragment(changes));
  announce();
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
