// A function's instructions, with what is known of each.

import { jumpArrows } from "./arrows.js";
import { codeCells, codeHeadings } from "./code-columns.js";
import { h, remembered } from "./dom.js";
import { wholePercent } from "./format.js";

export const CODE_ROW = 22;
/** A rarer event is not worth a remark. */
const REMARKED_RATE = 0.01;
// These three are in pixels, and the first two follow the style sheet.
const PADDING = 20;
const REMARK_INDENT = 12;
const LEAST_ROOM = 220;

const arrowsOf = remembered(jumpArrows);

/**
 * @param {Instruction} instruction
 * @returns {[tone: string, text: string][]}
 */
function remarks({ behaviour, mispredicted = 0, misses }) {
  /** @type {[string, number, string][]} */
  const rates = [
    ["speculation", mispredicted, "mispredicted"],
    ["memory", misses?.served_by_l2 ?? 0, "from L2"],
    ["memory", misses?.served_by_l3 ?? 0, "from L3"],
    ["memory", misses?.served_by_dram ?? 0, "from DRAM"],
    ["memory", misses?.page_walks ?? 0, "miss the TLB"],
  ];
  /** @type {[string, string][]} */
  const found = rates
    .filter(([, rate]) => rate >= REMARKED_RATE)
    .map(([tone, rate, what]) => [tone, `${wholePercent(Math.min(1, rate))} ${what}`]);
  if (misses && misses.l1 >= REMARKED_RATE && misses.prefetched > misses.l1 / 2)
    found.push(["", "prefetched"]);
  for (const part of behaviour?.replace(/\.0%( ±0\b)?/, "%").split(/[,;] /) ?? []) found.push(["", part]);
  return found;
}

/** @typedef {{instruction: number, isRemark: boolean, chips: [tone: string, text: string][]}} AssemblyRow */

const codeWidth = (/** @type {string} */ text) => text.length * 7.6 + 4;
const chipWidth = (/** @type {string} */ text) => text.length * 6.6 + 18;

/** Remarks that do not fit beside their instruction go on rows of their own below it. */
const rowsOf = remembered(
  /**
   * @param {Listing} listing
   * @param {number} room In pixels.
   */
  ({ instructions, hotLoops }, room) => {
    const onChain = new Set(hotLoops.flatMap(({ chain }) => chain.map(({ at }) => at)));
    /** @type {AssemblyRow[]} */
    const rows = [];
    for (const [instruction, row] of instructions.entries()) {
      const chips = remarks(row);
      if (onChain.has(instruction)) chips.push(["core", "chain"]);
      let used = codeWidth(row.text);
      rows.push({ instruction, isRemark: false, chips: [] });
      for (const chip of chips) {
        if (used + chipWidth(chip[1]) > room) {
          rows.push({ instruction, isRemark: true, chips: [] });
          used = REMARK_INDENT;
        }
        rows[rows.length - 1].chips.push(chip);
        used += chipWidth(chip[1]);
      }
    }
    return rows;
  },
);

/**
 * @param {Listing} listing
 * @param {import("./code-columns.js").CodeColumn[]} columns
 * @param {number} chosen
 * @param {Set<number>} linked The instructions of the chosen line.
 * @param {number} width Of the pane.
 */
export function assemblyContent(listing, columns, chosen, linked, width) {
  const { instructions } = listing;
  const arrows = arrowsOf(instructions, CODE_ROW);
  const addressWidth = Math.max(64, (instructions.at(-1)?.address.length ?? 0) * 7.6 + 16);
  /** @type {[Child, string, string?][]} */
  const headings = [
    ...codeHeadings(columns),
    ["Address", `${addressWidth}px`, "number"],
    ["", `${arrows.width}px`],
  ];
  const used = headings.reduce((sum, [, size]) => sum + Number.parseFloat(size), PADDING);
  const lines = rowsOf(listing, Math.max(LEAST_ROOM, width - used));
  const widest = instructions.reduce((most, { text }) => Math.max(most, codeWidth(text)), LEAST_ROOM);
  headings.push(["Instruction", `minmax(${Math.round(widest) + 12}px, 1fr)`]);
  return {
    columns: headings,
    count: lines.length,
    lines,
    /** @param {number} index */
    row(index) {
      const { instruction, isRemark, chips } = lines[index];
      const { text, address } = instructions[instruction];
      const [, opcode, operands] = /^(\S*)(.*)$/s.exec(text) ?? [];
      return h(
        "div",
        linked.has(instruction) ? "linked" : "",
        codeCells(columns, isRemark ? [] : [instruction]),
        h("span", "number lineno", !isRemark && address),
        h("span", "gutter", arrows.at(instruction, chosen, isRemark)),
        h(
          "span",
          isRemark ? "instruction remark" : "instruction",
          !isRemark && h("code", { title: text }, h("span", "keyword", opcode), operands),
          chips.map(([tone, words]) => h("span", tone ? `chip tint-${tone}` : "chip", words)),
        ),
      );
    },
  };
}
