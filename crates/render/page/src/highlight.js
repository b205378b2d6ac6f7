// Colours one line of C, C++, Rust or Go. It sees no other line, so it is only ever a reading aid.

import { h } from "./dom.js";

const KEYWORDS =
  "as async auto await bool break case char class const constexpr continue default defer do double else enum extern " +
  "false float fn for func go goto if impl in inline int let long loop match move mut namespace new nullptr pub range " +
  "return self short signed sizeof static struct switch template true type typedef typename unsafe unsigned use using " +
  "var void volatile where while";
const TOKEN = new RegExp(
  [
    String.raw`(//.*|/\*.*?(?:\*/|$)|^\s*\*(?: .*|/|$))`,
    String.raw`("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|\b\d[\w.]*)`,
    String.raw`(\b(?:${KEYWORDS.replaceAll(" ", "|")})\b|^\s*#\s*\w+)`,
  ].join("|"),
);

/** @param {string} line */
export function highlighted(line) {
  const kinds = ["", "comment", "literal", "keyword"];
  return line
    .split(TOKEN)
    .map((text, index) => (text && index % 4 ? h("span", kinds[index % 4], text) : text));
}
