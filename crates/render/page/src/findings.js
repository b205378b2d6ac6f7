// A finding: what is slow, the lines, the evidence, and the fix.

import { towards } from "./code-links.js";
import { h } from "./dom.js";
import { excerpt } from "./excerpt.js";
import { causeTitle, position, wholePercent } from "./format.js";
import { highlighted } from "./highlight.js";
import { link } from "./state.js";
import { codeName, prose } from "./widgets.js";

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
 * Leads on from a line that is a call.
 * @param {Page} page
 * @param {Finding} finding
 * @param {Partial<State>} shown Where the finding's own line is.
 */
function calledCode(page, { code }, shown) {
  const fn = code ? page.find(code.function, code.module) : -1;
  if (!code || !(fn in page.listings) || (shown.view === "source" && shown.fn === String(fn))) return null;
  const text = code.address ? "Show the instructions that wait" : "Show its instructions";
  return h(
    "p",
    "faint",
    `${wholePercent(code.share)} of this time passes in `,
    codeName(code.function, 48),
    ". ",
    link({ ...towards(page, fn, code), measure: "" }, "", text),
  );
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
  const excerpts = [finding, inner, finding.holder].map(
    (place) => place && excerpt(page, place, finding.source === "model"),
  );
  const code = blamesCode(finding) && excerpts.some(Boolean) && h("div", "excerpts", excerpts);
  const target = { ...towards(page, fn, finding), measure: "" };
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
        finding.holder && h("p", "faint", "The lock is held in ", ...placeWords(finding.holder), "."),
        blamesCode(finding) && calledCode(page, finding, target),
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
