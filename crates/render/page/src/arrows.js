// The arrows of jumps, beside the assembly.

import { svg } from "./dom.js";

const LANES = 6;
const LANE = 8;
const TIP = 10;

/**
 * Short jumps get the lanes nearest to the code, and those that ran go first. A jump with no free lane has no arrow.
 * @param {Instruction[]} instructions
 * @param {number} height Of a row.
 */
export function jumpArrows(instructions, height) {
  const jumps = instructions.flatMap(({ jump, runs, taken }, from) =>
    jump === undefined
      ? []
      : [
          {
            from,
            to: jump,
            low: Math.min(from, jump),
            high: Math.max(from, jump),
            ran: Boolean(runs || taken),
            taken,
          },
        ],
  );
  jumps.sort((a, b) => Number(b.ran) - Number(a.ran) || a.high - a.low - (b.high - b.low));
  /** @type {Int32Array[]} For each row, one more than the jump that has the lane there. */
  const lanes = [];
  for (const [index, { low, high }] of jumps.entries()) {
    let lane = lanes.find((cells) => !cells.subarray(low, high + 1).some(Boolean));
    if (!lane && lanes.length < LANES) {
      lane = new Int32Array(instructions.length);
      lanes.push(lane);
    }
    lane?.fill(index + 1, low, high + 1);
  }
  const width = lanes.length * LANE + TIP + 2;
  const middle = height / 2;
  return {
    width,
    /**
     * @param {number} row
     * @param {number} chosen The row whose jumps stand out.
     * @param {boolean} isBelow For the room under that row, which jumps only pass through.
     */
    at(row, chosen, isBelow) {
      const pieces = lanes.map((cells, lane) => {
        if (!cells[row]) return null;
        const { from, to, low, high, ran, taken } = jumps[cells[row] - 1];
        if (isBelow && row === high) return null;
        const x = width - TIP - lane * LANE - 4;
        const corner =
          row === low ? `M${x} ${height}V${middle + 4}q0 -4 4 -4` : `M${x} 0V${middle - 4}q0 4 4 4`;
        const tip = row === to ? `m-4 -3.5l4 3.5l-4 3.5` : "";
        const kind = from === chosen || to === chosen ? "chosen" : ran && taken !== 0 ? "ran" : "cold";
        return svg("path", {
          d: !isBelow && (row === low || row === high) ? `${corner}H${width - 2}${tip}` : `M${x} 0V${height}`,
          class: kind,
          "stroke-width": 1 + (taken ?? 0),
        });
      });
      return svg("svg", { class: "arrows", width, height, "aria-hidden": "true" }, pieces);
    },
  };
}
