// The lines of source that a function's code comes from.

import { codeCells, codeHeadings } from "./code-columns.js";
import { h } from "./dom.js";
import { highlighted } from "./highlight.js";

/** @typedef {{file: number, line: number, text: string, instructions: number[]}} SourceRow Line 0 is a file's name, and -1 a gap. */

const LINES_AROUND = 4;

/**
 * @param {Page} page
 * @param {Listing} listing
 */
export function sourceRows(page, { files, instructions }) {
  /** @type {Map<number, number[]>[]} */
  const byFile = files.map(() => new Map());
  for (const [index, { file = 0, line }] of instructions.entries()) {
    if (line) byFile[file].set(line, [...(byFile[file].get(line) ?? []), index]);
  }
  return byFile.flatMap((lines, file) => {
    const text = page.sourceOf(files[file]);
    const shown = new Set(lines.keys());
    for (const line of lines.keys()) {
      for (let near = line - LINES_AROUND; near <= line + LINES_AROUND; near++)
        if (near in text) shown.add(near);
    }
    /** @type {SourceRow[]} */
    const rows = [{ file, line: 0, text: files[file], instructions: [] }];
    for (const line of [...shown].sort((a, b) => a - b)) {
      const previous = rows[rows.length - 1].line;
      if (previous > 0 && line > previous + 1 && line in text)
        rows.push({ file, line: -1, text: "", instructions: [] });
      rows.push({ file, line, text: text[line] ?? "", instructions: lines.get(line) ?? [] });
    }
    return rows;
  });
}

/**
 * @param {SourceRow[]} rows
 * @param {import("./code-columns.js").CodeColumn[]} columns
 * @param {(row: SourceRow) => boolean} isBlamed
 */
export function sourceContent(rows, columns, isBlamed) {
  const longest = rows.reduce((most, { line, text }) => Math.max(most, line > 0 ? text.length : 0), 0);
  /** @type {[Child, string, string?][]} */
  const headings = [
    ...codeHeadings(columns),
    ["Line", "44px", "number"],
    ["Source", `minmax(${Math.round(longest * 7.6) + 20}px, 1fr)`],
  ];
  return {
    columns: headings,
    count: rows.length,
    /** @param {number} index */
    row(index) {
      const { line, text, instructions } = rows[index];
      if (line <= 0) return h("div", line ? "gap" : "file", h("span", { title: text }, line ? "⋯" : text));
      const code = h("code", "", highlighted(text));
      return h(
        "div",
        isBlamed(rows[index]) ? "blamed" : "",
        codeCells(columns, instructions),
        h("span", "number lineno", String(line)),
        code,
      );
    },
  };
}
