// A time axis, and the choice of a range on it by dragging or by keys.

import { fill, h } from "./dom.js";
import { currentState, go, parseRange, rangeText } from "./state.js";

/** A shorter drag, in pixels, is a click. */
const LEAST_DRAG = 3;
const KEY_STEPS = 40;

/**
 * Labels at round times.
 * @param {[number, number]} window
 */
export function ticks([from, to]) {
  const rough = (to - from) / 8;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const [unit, unitNs] = to < 1e8 ? ["ms", 1e6] : ["s", 1e9];
  const digits = Math.min(9, Math.max(0, -Math.floor(Math.log10(step / unitNs) + 1e-9)));
  const labels = [];
  for (let time = Math.ceil(from / step) * step; time < to - step / 2; time += step) {
    labels.push(
      h(
        "span",
        { style: `left: ${((time - from) / (to - from)) * 100}%` },
        `${(time / unitNs).toFixed(digits)} ${unit}`,
      ),
    );
  }
  return labels;
}

/**
 * It covers the element that it is put in.
 * @param {(time: number, event: PointerEvent) => void} [hover]
 */
export function brush(hover) {
  const band = h("div", { class: "band", hidden: true });
  const label =
    "Time range. Drag to select, or use the arrows to move it and Shift with them to resize it. Escape clears it.";
  const root = h("div", { class: "brush", tabindex: 0, role: "application", "aria-label": label });
  /** @type {[number, number]} */
  let [from, to] = [0, 1];
  /** @type {PointerEvent | null} */
  let pressed = null;
  fill(root, band);

  const clamp = (/** @type {number} */ time) => Math.min(to, Math.max(from, time));
  const timeAt = (/** @type {PointerEvent} */ { clientX }) => {
    const { left, width } = root.getBoundingClientRect();
    return clamp(from + ((clientX - left) / width) * (to - from));
  };
  /** @type {(a: PointerEvent, b: PointerEvent) => [number, number] | null} */
  const between = (a, b) =>
    Math.abs(a.clientX - b.clientX) < LEAST_DRAG
      ? null
      : [Math.min(timeAt(a), timeAt(b)), Math.max(timeAt(a), timeAt(b))];
  const choose = (/** @type {number[] | null} */ range) =>
    go({ range: range && range[0] < range[1] ? rangeText(range[0], range[1]) : "" });

  /** @param {[number, number] | null} range */
  function mark(range) {
    band.hidden = !range;
    if (!range) return;
    const [start, end] = range.map((time) => ((clamp(time) - from) / (to - from)) * 100);
    Object.assign(band.style, { left: `${start}%`, width: `${end - start}%` });
  }

  root.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    pressed = event;
    root.setPointerCapture(event.pointerId);
  });
  root.addEventListener("pointermove", (event) =>
    pressed ? mark(between(pressed, event)) : hover?.(timeAt(event), event),
  );
  root.addEventListener("pointerup", (event) => {
    if (pressed) choose(between(pressed, event));
    pressed = null;
  });
  root.addEventListener("pointercancel", () => {
    pressed = null;
    mark(parseRange(currentState().range));
  });
  root.addEventListener("keydown", (event) => {
    const step = ((to - from) / KEY_STEPS) * ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0);
    const range = parseRange(currentState().range);
    if (event.key === "Escape") choose(null);
    else if (!step || event.altKey) return;
    else if (!range) choose([from, from + (to - from) / 4]);
    else if (event.shiftKey) choose([range[0], clamp(Math.max(range[0] + Math.abs(step), range[1] + step))]);
    else choose(range.map((time) => time + Math.min(to - range[1], Math.max(from - range[0], step))));
    event.preventDefault();
  });
  return {
    root,
    /**
     * @param {[number, number]} window
     * @param {string} range
     */
    show(window, range) {
      [from, to] = window;
      mark(parseRange(range));
    },
  };
}
