// A function's instructions, with what is known of each.

import { jumpArrows } from "./arrows.js";
import { codeCells, codeHeadings } from "./code-columns.js";
import { h, remembered } from "./dom.js";
import { wholePercent } from "./format.js";

export const CODE_ROW = 22;
/** A rarer event is not worth a remark. */
const REMARKED_RATE = 0.01;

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
  return behaviour ? [...found, ["", behaviour.replace(/\.0%( ±0\b)?/, "%")]] : found;
}

/** In pixels, with its remarks, so that none is out of scrolling's reach. */
const widestOf = remembered((/** @type {Instruction[]} */ instructions) =>
  instructions.reduce((most, instruction) => {
    const chips = remarks(instruction).reduce((sum, [, text]) => sum + text.length * 6.4 + 18, 0);
    return Math.max(most, Math.round(instruction.text.length * 7.6 + chips) + 24);
  }, 0),
);

/**
 * @param {Listing} listing
 * @param {import("./code-columns.js").CodeColumn[]} columns
 * @param {number} chosen
 * @param {Set<number>} linked The instructions of the chosen line.
 */
export function assemblyContent({ instructions, hotLoops }, columns, chosen, linked) {
  const arrows = arrowsOf(instructions, CODE_ROW);
  const onChain = new Set(hotLoops.flatMap(({ chain }) => chain.map(({ at }) => at)));
  const addressWidth = Math.max(64, (instructions.at(-1)?.address.length ?? 0) * 7.6 + 16);
  /** @type {[Child, string, string?][]} */
  const headings = [
    ...codeHeadings(columns),
    ["Address", `${addressWidth}px`, "number"],
    ["", `${arrows.width}px`],
    ["Instruction", `minmax(${widestOf(instructions)}px, 1fr)`],
  ];
  return {
    columns: headings,
    count: instructions.length,
    /** @param {number} index */
    row(index) {
      const instruction = instructions[index];
      const [, opcode, operands] = /^(\S*)(.*)$/s.exec(instruction.text) ?? [];
      const notes = remarks(instruction);
      if (onChain.has(index)) notes.push(["core", "chain"]);
      const chips = notes.map(([tone, text]) => h("span", tone ? `chip tint-${tone}` : "chip", text));
      return h(
        "div",
        linked.has(index) ? "linked" : "",
        codeCells(columns, [index]),
        h("span", "number lineno", instruction.address),
        h("span", "gutter", arrows.at(index, chosen)),
        h(
          "span",
          { class: "instruction", title: [instruction.text, ...notes.map(([, text]) => text)].join("; ") },
          h("code", "", h("span", "keyword", opcode), operands),
          chips,
        ),
      );
    },
  };
}
