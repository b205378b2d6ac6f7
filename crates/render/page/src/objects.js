// The data that misses are on, with a picture of each struct's cache lines, and the sites that allocate.

import { h } from "./dom.js";
import { bytes, exact, percent, wholePercent } from "./format.js";
import { link } from "./state.js";
import { card, codeName, glossary, legend, meter, placeLink, prose, table } from "./widgets.js";

const LINE_BYTES = 64;
const SHOWN_ROWS = 12;
const SHOWN_LAYOUTS = 3;
/** Of a larger struct, only the lines with a field in use are drawn. */
const MOST_LINES = 8;
/** @type {[string, string][]} */
const OBJECT_HEADINGS = [
  ["Time", "the share of the wall time that waits for these data"],
  ["Fields", "those that miss, or else the variable"],
  ["Bytes", "the size of one"],
  ["Served by", "the level that it waits for most"],
  ["TLB", "the part of its time that goes to translating addresses"],
  ["Mostly in", "the access that waits most"],
  ["Allocated in", "seen with --heap, or inferred if only one line allocates that type"],
];
/** @type {[string, string][]} */
const ALLOCATION_HEADINGS = [
  ["Count", "its allocations"],
  ["Bytes", "their sum"],
  ["At peak", "what it held when the heap was largest"],
  ["Leaked", "not freed when its process or the recording ended"],
  ["Allocated in", "the line of your code that asks for the memory"],
  ["Mostly under", "that function's main caller"],
];

/** @param {DataField} field */
function fieldText({ name, offset, bytes, time_share: share }) {
  return `${name}, ${bytes} B at ${offset}${share ? ` (${percent(share)} of the time)` : ""}`;
}

/**
 * @param {DataField[]} fields
 * @param {number} line
 */
function lineOfFields(fields, line) {
  const start = line * LINE_BYTES;
  const inside = fields.filter(({ offset, bytes }) => offset < start + LINE_BYTES && offset + bytes > start);
  const boxes = inside.map((field) => {
    const { name, offset, bytes, time_share: share, used } = field;
    const [from, to] = [Math.max(offset, start), Math.min(offset + bytes, start + LINE_BYTES)];
    const style = `grid-column: ${from - start + 1} / span ${to - from}`;
    return h("span", { class: share ? "missed" : used ? "used" : "", title: fieldText(field), style }, name);
  });
  return h("li", "", h("span", "faint", String(start)), h("div", "cache-line", boxes));
}

/** @param {DataObject} object */
function picture({ type, bytes, layout, padding_bytes: padding, advice }) {
  const count = Math.ceil((bytes ?? 0) / LINE_BYTES);
  const inUse = layout
    .filter(({ used, time_share }) => used || time_share)
    .map(({ offset }) => Math.floor(offset / LINE_BYTES));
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
    // A small field's box has no room for its name.
    h(
      "p",
      "fields faint",
      "In use: ",
      layout
        .filter(({ used, time_share }) => used || time_share)
        .map(fieldText)
        .join("; "),
    ),
    advice.map((text) => h("p", "", prose(text))),
  );
}

/** @param {Page} page */
export function objectsCard(page) {
  const objects = page.report.objects.slice(0, SHOWN_ROWS);
  if (!objects.length) return null;
  const rows = objects.map((object) => [
    meter(object.time_share),
    object.type ? codeName(object.type, 32) : h("span", "faint", "unknown"),
    object.fields.map(({ name }) => name).join(", ") || object.variable,
    object.bytes ? exact(object.bytes) : null,
    object.level,
    wholePercent(object.tlb_share),
    placeLink(page, object),
    [placeLink(page, object.allocated_at), object.allocation_is_inferred && h("span", "where", "inferred")],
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
        ["sunken", "padding"],
      ]),
    table([">Time", "Type", "Fields", ">Bytes", "Served by", ">TLB", "Mostly in", "Allocated in"], rows),
    glossary(OBJECT_HEADINGS),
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
      size(site.leaked_bytes, heap.leaked_bytes),
      placeLink(page, site) ?? h("span", "faint", "outside your code"),
      placeLink(page, site.callers[0] ?? null),
    ]);
  const measure = String(page.measures.findIndex(({ kind }) => kind === "heap"));
  const listed =
    allocations.length > rows.length
      ? `The first ${rows.length} of ${exact(allocations.length)} sites. `
      : "";
  return card(
    "Allocations",
    [
      `${listed}${exact(heap.count)} allocations in all, and ${bytes(heap.peak_bytes)} at the peak. `,
      heap.count > 0 && link({ view: "flame", measure, zoom: "", search: "" }, "", "As a flame graph"),
    ],
    table([">Count", ">Bytes", ">At peak", ">Leaked", "Allocated in", "Mostly under"], rows),
    glossary(ALLOCATION_HEADINGS),
  );
}
