// A finding: what is slow, the lines, the evidence, and the fix.

import { isCall } from "./code-columns.js";
import { h } from "./dom.js";
import { causeTitle, position, wholePercent } from "./format.js";
import { highlighted } from "./highlight.js";
import { link } from "./state.js";
import { byInstruction } from "./weights.js";
import { codeName, meter, prose, towards } from "./widgets.js";

const LINES_AROUND = 4;
/** @type {Record<string, string>} */
const SOURCES = {
  model: "by the core model",
  replay: "by the core model, checked on the real core",
  lookahead: "from traces",
  counters: "from counters",
  timer: "from samples",
};

/**
 * Where a thread happened to be when it lost its CPU is only an example, and no place to edit.
 * @param {Finding} finding
 */
export function blamesCode({ cause }) {
  return cause !== "cpu-contention";
}

/**
 * @param {Page} page
 * @param {Finding} finding
 * @param {number} fn
 */
function excerpt(page, { file, line, source }, fn) {
  const text = file ? page.sourceOf(file) : {};
  if (!file || !line || !(line in text)) return null;
  const listing = page.listing(fn);
  const { weights, all } = byInstruction(page, page.measures[0], { range: "", thread: "" }, fn);
  /** @type {Record<number, number>} */
  const shares = {};
  for (const [index, row] of listing?.instructions.entries() ?? []) {
    if (!row.line || listing?.files[row.file ?? 0] !== file) continue;
    shares[row.line] = (shares[row.line] ?? 0) + weights[index] / all + (isCall(row) ? (row.called ?? 0) : 0);
  }
  const numbers = Array.from({ length: 2 * LINES_AROUND + 1 }, (_, index) => line - LINES_AROUND + index);
  const written = numbers.filter((number) => number === line || text[number]?.trim());
  const known = numbers.filter(
    (number) => number in text && number >= written[0] && number <= written[written.length - 1],
  );
  const indent = Math.min(
    ...known.map((number) => text[number].search(/\S/)).filter((column) => column >= 0),
  );
  const rows = known.map((number) =>
    h(
      "div",
      number === line ? "line blamed" : "line",
      meter(shares[number] >= 0.001 ? Math.min(1, shares[number]) : 0),
      h("span", "lineno", String(number)),
      h("code", "", highlighted(text[number].slice(indent))),
    ),
  );
  const isSkewed =
    source === "model" &&
    known.some((number) => Math.abs(number - line) < 3 && shares[number] > 0.1 + 3 * (shares[line] ?? 0));
  return h(
    "figure",
    "excerpt",
    h(
      "figcaption",
      "",
      h("code", { title: file }, position({ file, line })),
      isSkewed && "Samples land on the instruction after the slow one",
    ),
    h("div", "lines", rows),
  );
}

/** @param {string} text In the form of crates/render/lessons. */
function lesson(text) {
  const blocks = text
    .split(/^# /m)
    .slice(1)
    .map((section) => {
      const [title, ...lines] = section.trimEnd().split("\n");
      const pieces = `${lines.join("\n")}\n`.split(/^((?: {4}.*\n+)+)/m).map((piece, index) => {
        if (index % 2) {
          const code = piece.trimEnd().split("\n");
          return h(
            "pre",
            "",
            code.map((line) => [highlighted(line.slice(4)), "\n"]),
          );
        }
        const [opening, ...items] = piece.split(/^- /m);
        return [
          opening.trim() && h("p", "", prose(opening)),
          items.length > 0 &&
            h(
              "ul",
              "",
              items.map((item) => h("li", "", prose(item))),
            ),
        ];
      });
      return h("div", "", h("h4", "", title), pieces);
    });
  return h(
    "details",
    "lesson",
    h("summary", "", "Learn about this cause, with a before and an after"),
    h("div", "", blocks),
  );
}

/** @param {Finding} finding */
function gain({ speedup_if_fixed: likely, speedup_low: low, speedup_high: high }) {
  const figure = (/** @type {number} */ speedup) => speedup.toFixed(speedup < 9.95 ? 1 : 0);
  if (low && high) return `likely ${figure(low)} to ${figure(high)}× faster`;
  return likely ? `about ${figure(likely)}× faster, and more for a larger input` : "";
}

/**
 * @param {Page} page
 * @param {Finding} finding
 */
export function findingCard(page, finding) {
  const fn = page.find(finding.function);
  const subject = finding.function ? codeName(finding.function, 48) : "The program";
  const { innermost } = finding;
  const inner = innermost && position(innermost) !== position(finding) ? innermost : null;
  const excerpts = [
    excerpt(page, finding, fn),
    inner && excerpt(page, { ...finding, ...inner }, page.find(inner.function)),
  ];
  const code = blamesCode(finding) && excerpts.some(Boolean) && h("div", "excerpts", excerpts);
  const whole = { range: "", thread: "", measure: "" };
  const target = { ...towards(page, fn, finding), ...whole };
  return h(
    "article",
    "card finding",
    h(
      "header",
      "",
      h("div", "cost", h("strong", "", wholePercent(finding.share)), h("span", "", `of ${finding.share_of}`)),
      h(
        "div",
        "",
        h(
          "p",
          "cause",
          causeTitle(finding.cause),
          !code && finding.file && h("span", "where", position(finding)),
        ),
        h("h2", "", subject, ` ${finding.summary}`),
        inner?.function &&
          h(
            "p",
            "faint",
            "Its costliest line is in ",
            ...placeWords(inner),
            ...(finding.inlined_at ? [", inlined into ", ...placeWords(finding.inlined_at)] : []),
            ".",
          ),
      ),
      fn >= 0 &&
        blamesCode(finding) &&
        link(target, "button primary", target.view === "source" ? "Show the code" : "Show its callers"),
    ),
    h(
      "div",
      code ? "parts with-code" : "parts",
      code,
      h(
        "div",
        "reasons",
        h(
          "div",
          "fix",
          h("h3", "", "Fix", gain(finding) && h("span", "tag", gain(finding))),
          h("p", "", prose(finding.advice)),
        ),
        h(
          "div",
          "",
          h("h3", "", "Evidence", h("span", "faint", SOURCES[finding.source] ?? `from ${finding.source}`)),
          h(
            "ul",
            "",
            finding.evidence.map((fact) => h("li", "", prose(fact))),
          ),
        ),
      ),
    ),
    finding.cause in page.lessons && lesson(page.lessons[finding.cause]),
  );
}

/** @param {Place} place */
function placeWords(place) {
  return [codeName(place.function ?? "", 48), place.file && ` (${position(place)})`];
}
