// The data that misses are on, with a picture of each struct's cache lines, and the sites that allocate.

import { h } from "./dom.js";
import { bytes, exact, percent, wholePercent } from "./format.js";
import { card, legend, meter, placeLink, table } from "./widgets.js";

const LINE_BYTES = 64;
const SHOWN_ROWS = 12;
const SHOWN_LAYOUTS = 3;
/** Of a larger struct, only the lines with a field in use are drawn. */
const MOST_LINES = 8;

/**
 * @param {DataField[]} fields
 * @param {number} line
 */
function lineOfFields(fields, line) {
  const start = line * LINE_BYTES;
  const inside = fields.filter(({ offset, bytes }) => offset < start + LINE_BYTES && offset + bytes > start);
  const boxes = inside.map(({ name, offset, bytes, time_share: share, used }) => {
    const [from, to] = [Math.max(offset, start), Math.min(offset + bytes, start + LINE_BYTES)];
    const title = `${name}: ${bytes} bytes at ${offset}${share ? `, ${percent(share)} of the time` : ""}`;
    const style = `grid-column: ${from - start + 1} / span ${to - from}`;
    return h("span", { class: share ? "missed" : used ? "used" : "", title, style }, name);
  });
  return h("li", "", h("span", "faint", String(start)), h("div", "cache-line", boxes));
}

/** @param {DataObject} object */
function picture({ type, bytes, layout, padding_bytes: padding, advice }) {
  const count = Math.ceil((bytes ?? 0) / LINE_BYTES);
  const inUse = layout.filter(({ used }) => used).map(({ offset }) => Math.floor(offset / LINE_BYTES));
  const lines = count > MOST_LINES ? [...new Set(inUse)] : [...Array(count).keys()];
  return h(
    "figure",
    "layout",
    h(
      "figcaption",
      "",
      h("code", "", type),
      h("span", "faint", ` ${bytes} bytes, of which ${padding} are padding`),
    ),
    h(
      "ol",
      "",
      lines.map((line) => lineOfFields(layout, line)),
    ),
    advice.map((text) => h("p", "", text)),
  );
}

/** @param {Page} page */
export function objectsCard(page) {
  const objects = page.report.objects.slice(0, SHOWN_ROWS);
  if (!objects.length) return null;
  const rows = objects.map((object) => [
    meter(object.time_share),
    h("code", "", object.type ?? "no type"),
    object.fields.map(({ name }) => name).join(", ") || object.variable,
    object.bytes && exact(object.bytes),
    object.level,
    wholePercent(object.tlb_share),
    placeLink(page, object),
    placeLink(page, object.allocated_at),
  ]);
  const pictures = objects
    .filter(({ layout }) => layout.length)
    .slice(0, SHOWN_LAYOUTS)
    .map(picture);
  return card(
    "Data that misses",
    pictures.length > 0 &&
      legend([
        ["heat-bar", "misses"],
        ["blocked", "used"],
        ["plain", "not used"],
      ]),
    table([">Time", "Type", "Fields", ">Bytes", "Served by", ">TLB", "Mostly in", "Allocated in"], rows),
    pictures,
  );
}

/** @param {Page} page */
export function allocationsCard(page) {
  const { heap, allocations } = page.report;
  if (!heap || !allocations) return null;
  const size = (/** @type {number} */ part, /** @type {number} */ whole) =>
    meter(part / whole, part ? bytes(part) : "");
  const rows = allocations
    .slice(0, SHOWN_ROWS)
    .map((site) => [
      meter(site.count / heap.count, exact(site.count)),
      size(site.bytes, heap.bytes),
      size(site.peak_bytes, heap.peak_bytes),
      size(site.leaked_bytes, heap.peak_bytes),
      placeLink(page, site),
      placeLink(page, site.callers[0] ?? null),
    ]);
  return card(
    "Allocations",
    `${exact(heap.count)} in all, and ${bytes(heap.peak_bytes)} at the peak. The flame graph has whole stacks`,
    table([">Count", ">Bytes", ">At peak", ">Leaked", "Allocated in", "Mostly under"], rows),
  );
}
