// A small timeline above a view, to choose a range on without leaving it.

import { binCount, levels } from "./bins.js";
import { brush, ticks } from "./brush.js";
import { canvas, paintColumns } from "./canvas.js";
import { h, remembered } from "./dom.js";
import { chosenMeasure } from "./weights.js";

const levelsOf = remembered(levels);

/**
 * @param {Page} page
 * @returns {View}
 */
export function rangeStrip(page) {
  /** @type {[number, number]} */
  const window = [0, page.durationNs];
  let [measure, thread] = [page.measures[0], ""];
  const picture = canvas("picture", (context, width, height) => {
    const values = levelsOf(measure, window, Math.min(160, binCount(page, window, width)), thread);
    paintColumns(context, width, height, [["strip", values]], Math.max(measure.isTime ? 1 : 0, ...values));
  });
  const range = brush();
  const root = h(
    "div",
    { class: "strip", title: "Drag to select a range of time" },
    picture.root,
    h("div", "axis", ticks(window)),
    range.root,
  );
  return {
    root,
    update(state) {
      [measure, thread] = [chosenMeasure(page, state), state.thread];
      root.hidden = !page.hasTimes || measure.kind === "heap";
      picture.draw();
      range.show(window, state.range);
    },
  };
}
