// The hot loops under the machine's roofline, and why each is not vectorized.

import { h, svg } from "./dom.js";
import { amount, position, wholePercent } from "./format.js";
import { card, placeLink, prose, table } from "./widgets.js";

const [WIDTH, HEIGHT] = [720, 380];
const MARGIN = { left: 56, right: 110, top: 12, bottom: 40 };
const SHOWN_LOOPS = 8;

/**
 * A logarithmic axis that holds all the values, with a tick at each power of `base`.
 * @param {number[]} values
 * @param {number} base
 * @param {[number, number]} pixels
 */
function axis(values, base, [from, to]) {
  const power = (/** @type {number} */ value) => Math.log(value) / Math.log(base);
  const low = Math.floor(power(Math.min(...values)) - 0.1);
  const high = Math.ceil(power(Math.max(...values)) + 0.1);
  return {
    least: base ** low,
    ticks: Array.from({ length: high - low + 1 }, (_, index) => base ** (low + index)),
    at: (/** @type {number} */ value) => from + ((to - from) * (power(value) - low)) / (high - low),
  };
}

/**
 * Moves labels apart, from the top down.
 * @param {number[]} heights In order.
 */
function spaced(heights) {
  let latest = Number.NEGATIVE_INFINITY;
  return heights.map((height) => {
    latest = Math.max(height, latest + 13);
    return latest;
  });
}

/**
 * @param {Roofline} roofline
 * @param {LoopVerdict[]} loops
 */
function chart({ operations, bytes }, loops) {
  const peaks = operations.toSorted((a, b) => b.per_s - a.per_s);
  const [top, fastest] = [peaks[0].per_s, Math.max(...bytes.map(({ per_s }) => per_s))];
  const points = loops.flatMap((loop, index) => {
    const point = loop.roofline;
    return point?.operations_per_byte
      ? [{ loop, index, x: point.operations_per_byte, y: point.operations_per_s }]
      : [];
  });
  const right = WIDTH - MARGIN.right;
  const across = axis([1 / 16, ...bytes.map(({ per_s }) => top / per_s), ...points.map(({ x }) => x)], 4, [
    MARGIN.left,
    right,
  ]);
  const starts = bytes.map(({ per_s }) => per_s * across.least);
  const up = axis([top, ...starts, ...points.map(({ y }) => y)], 10, [HEIGHT - MARGIN.bottom, MARGIN.top]);
  /** @type {(x1: number, y1: number, x2: number, y2: number, kind: string) => Child} */
  const line = (x1, y1, x2, y2, kind) => svg("line", { x1, y1, x2, y2, class: kind });
  /** @type {(x: number, y: number, anchor: string, words: string) => Child} */
  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  const labelHeights = spaced(peaks.map(({ per_s }) => up.at(per_s) + 4));
  return svg(
    "svg",
    { class: "roofline", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Roofline" },
    across.ticks.map((tick) => [
      line(across.at(tick), MARGIN.top, across.at(tick), HEIGHT - MARGIN.bottom, "grid"),
      text(
        across.at(tick),
        HEIGHT - MARGIN.bottom + 15,
        "middle",
        tick < 1 ? `1/${Math.round(1 / tick)}` : amount(tick),
      ),
    ]),
    up.ticks.map((tick) => [
      line(MARGIN.left, up.at(tick), right, up.at(tick), "grid"),
      text(MARGIN.left - 6, up.at(tick) + 4, "end", amount(tick).replace(/\.0+/, "")),
    ]),
    text((MARGIN.left + right) / 2, HEIGHT - 6, "middle", "Operations a second, by operations for each byte"),
    bytes.map(({ name, per_s }, level) => {
      const [x1, y1, x2, y2] = [MARGIN.left, up.at(starts[level]), across.at(top / per_s), up.at(top)];
      const turn = `translate(${x1} ${y1}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`;
      return [
        line(x1, y1, x2, y2, "bandwidth"),
        svg("g", { transform: turn }, text(8, -3, "start", `${name} ${amount(per_s)}B/s`)),
      ];
    }),
    peaks.map(({ name, per_s }, index) => [
      line(Math.max(MARGIN.left, across.at(per_s / fastest)), up.at(per_s), right, up.at(per_s), "peak"),
      text(right + 6, labelHeights[index], "start", name),
    ]),
    points
      .toReversed()
      .map(({ loop, index, x, y }) =>
        svg(
          "g",
          { class: "point" },
          svg("title", {}, `${loop.function} ${position(loop)}: ${amount(y)} operations a second`),
          svg("circle", { cx: across.at(x), cy: up.at(y), r: 7 + 6 * Math.sqrt(loop.user_share) }),
          text(across.at(x), up.at(y) + 4, "middle", String(index + 1)),
        ),
      ),
  );
}

/** @param {Page} page */
export function loopsCard(page) {
  const { roofline } = page.report;
  const loops = (page.report.loops ?? []).slice(0, SHOWN_LOOPS);
  const rows = loops.map((loop, index) => [
    String(index + 1),
    wholePercent(loop.user_share),
    placeLink(page, loop),
    amount(loop.trips),
    loop.vector_bits ? `${loop.vector_bits} bits` : "scalar",
    loop.roofline &&
      `${wholePercent(loop.roofline.operations_per_s / loop.roofline.roof_per_s)} of ${loop.roofline.roof}`,
    h("span", "reason", prose(loop.reason), loop.advice && [" ", h("b", "", prose(loop.advice))]),
  ]);
  const titles = [">No.", ">User time", "Loop in", ">Trips", "Width", "Roof", "Could it use vectors?"];
  const drawn = roofline && roofline.bytes.length > 0 && chart(roofline, loops);
  return (
    rows.length > 0 &&
    card("Hot loops", drawn && "Under the roofline of one core", drawn, table(titles, rows))
  );
}
