// Drawing at the screen's own resolution, in the style sheet's colours.

import { h } from "./dom.js";

/** @type {Map<string, string>} */
const colours = new Map();

/** The colours that were looked up are those of one theme. */
export function forgetColours() {
  colours.clear();
}

/** @param {string} name Of a custom property, without its dashes. */
export function colour(name) {
  let value = colours.get(name);
  if (!value) {
    const probe = document.body.appendChild(h("i", { style: `color: var(--${name})` }));
    value = getComputedStyle(probe).color;
    probe.remove();
    colours.set(name, value);
  }
  return value;
}

/**
 * A canvas that is as large as its style says, and is drawn again when that changes.
 * @param {string} className
 * @param {(context: CanvasRenderingContext2D, width: number, height: number) => void} paint
 */
export function canvas(className, paint) {
  const root = h("canvas", className);
  let drawnSize = "";
  const size = () => `${root.clientWidth}×${root.clientHeight}`;
  function draw() {
    const { clientWidth: width, clientHeight: height } = root;
    const context = root.getContext("2d");
    drawnSize = size();
    if (!context || !width) return;
    root.width = Math.round(width * devicePixelRatio);
    root.height = Math.round(height * devicePixelRatio);
    context.scale(root.width / width, root.height / height);
    paint(context, width, height);
  }
  new ResizeObserver(() => size() !== drawnSize && draw()).observe(root);
  return { root, draw };
}

/**
 * Says in a chart's corner what its top edge stands for.
 * @param {CanvasRenderingContext2D} context
 * @param {number} width
 * @param {string} text
 */
export function paintScale(context, width, text) {
  Object.assign(context, { font: `11px ${getComputedStyle(document.body).fontFamily}`, textAlign: "right" });
  Object.assign(context, {
    fillStyle: colour("text"),
    strokeStyle: colour("sunken"),
    lineWidth: 3,
    lineJoin: "round",
  });
  context.strokeText(text, width - 4, 11);
  context.fillText(text, width - 4, 11);
}

/**
 * Layers of columns, each on top of the one before.
 * @param {CanvasRenderingContext2D} context
 * @param {number} width
 * @param {number} height
 * @param {[tone: string, values: ArrayLike<number>][]} layers
 * @param {number} top The value at the top edge.
 */
export function paintColumns(context, width, height, layers, top) {
  const count = layers[0]?.[1].length ?? 0;
  const reached = new Float64Array(count);
  const edge = (/** @type {number} */ column) => Math.round((column * width) / count);
  for (const [tone, values] of layers) {
    context.fillStyle = colour(tone);
    for (let column = 0; column < count; column++) {
      const size = Math.min(height - reached[column], (values[column] / top) * height);
      if (!(size > 0)) continue;
      reached[column] += size;
      context.fillRect(edge(column), height - reached[column], edge(column + 1) - edge(column), size);
    }
  }
}
