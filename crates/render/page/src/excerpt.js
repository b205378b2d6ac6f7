// The lines of source around a finding's, with their shares of the time.

import { isCall } from "./code-columns.js";
import { hostOf } from "./code-links.js";
import { h } from "./dom.js";
import { position } from "./format.js";
import { highlighted } from "./highlight.js";
import { byInstruction } from "./weights.js";
import { meter } from "./widgets.js";

const LINES_AROUND = 4;
/** A line further away is shown if it has this much of the time of the loop around the finding. */
const NOTABLE_SHARE = 0.25;

/** @typedef {{file: string, line: number, share: number, isInLoop: boolean}} Line */

/**
 * Each line of a function with its share of the whole run, calls included.
 * @param {Page} page
 * @param {number} fn
 * @param {{file: string, line: number}} blamed
 * @returns {Line[]}
 */
function linesOf(page, fn, blamed) {
  const listing = page.listing(fn);
  if (!listing) return [];
  const { instructions, files, hotLoops } = listing;
  const { weights, all } = byInstruction(page, page.measures[0], { range: "", thread: "" }, fn);
  const own = [...instructions.keys()].filter(
    (index) =>
      instructions[index].line === blamed.line && files[instructions[index].file ?? 0] === blamed.file,
  );
  const loops = hotLoops.filter(({ first, last }) => own.some((index) => index >= first && index <= last));
  // A sample lands on the next instruction to run, which may be anywhere in the loop.
  const isInLoop = (/** @type {number} */ index) =>
    own.includes(index) ||
    own.includes(index - 1) ||
    loops.some(({ first, last }) => index >= first && index <= last);
  /** @type {Map<string, Line>} */
  const lines = new Map();
  for (const [index, row] of instructions.entries()) {
    if (!row.line) continue;
    const key = `${row.file} ${row.line}`;
    const line = lines.get(key) ?? { file: files[row.file ?? 0], line: row.line, share: 0, isInLoop: false };
    line.share += weights[index] / all + (isCall(row) ? (row.called ?? 0) : 0);
    line.isInLoop ||= isInLoop(index);
    lines.set(key, line);
  }
  return [...lines.values()];
}

/**
 * @param {Page} page
 * @param {Place} place
 * @param {boolean} isModelled Whether the place comes from the model, rather than from where samples land.
 */
export function excerpt(page, place, isModelled) {
  const { file, line } = place;
  const text = file ? page.sourceOf(file) : {};
  if (!file || !line || !(line in text)) return null;
  const lines = linesOf(page, hostOf(page, page.find(place.function), place), { file, line });
  const shareAt = (/** @type {number} */ number) =>
    lines.find((known) => known.file === file && known.line === number)?.share ?? 0;
  const numbers = Array.from({ length: 2 * LINES_AROUND + 1 }, (_, index) => line - LINES_AROUND + index);
  const written = numbers.filter((number) => number === line || text[number]?.trim());
  const near = numbers.filter(
    (number) => number in text && number >= written[0] && number <= written[written.length - 1],
  );
  const indent = Math.min(...near.map((number) => text[number].search(/\S/)).filter((column) => column >= 0));
  /** @type {(share: number, number: number, code: Child, className: string) => HTMLElement} */
  const row = (share, number, code, className) =>
    h(
      "div",
      `line ${className}`,
      meter(share >= 0.001 ? Math.min(1, share) : 0),
      h("span", "lineno", String(number)),
      h("code", "", code),
    );
  const inLoop = lines.filter(({ isInLoop }) => isInLoop);
  const loopShare = inLoop.reduce((sum, { share }) => sum + share, 0);
  const hot = inLoop.filter(({ share }) => share > NOTABLE_SHARE * loopShare);
  const far = hot.filter((other) => other.file !== file || !near.includes(other.line));
  const farRow = (/** @type {Line} */ other) => {
    const code = highlighted(page.sourceOf(other.file)[other.line]?.trim() ?? "");
    return row(
      other.share,
      other.line,
      [code, other.file !== file && h("span", "where", position(other))],
      "far",
    );
  };
  const isAbove = (/** @type {Line} */ other) => other.file === file && other.line < line;
  far.sort((a, b) => a.line - b.line);
  const isSkewed = isModelled && hot.some(({ share }) => share > 0.1 + 3 * shareAt(line));
  return h(
    "figure",
    "excerpt",
    h(
      "figcaption",
      "",
      h("code", { title: file }, position({ file, line })),
      isSkewed
        ? "Shares of all samples, which land after the slow instruction"
        : "Shares of all samples, with calls",
    ),
    h(
      "div",
      "lines",
      far.filter(isAbove).map(farRow),
      near.map((number) =>
        row(
          shareAt(number),
          number,
          highlighted(text[number].slice(indent)),
          number === line ? "blamed" : "",
        ),
      ),
      far.filter((other) => !isAbove(other)).map(farRow),
    ),
  );
}
