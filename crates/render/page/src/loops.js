// What bounds one iteration of a hot loop: its busiest ports, and its chain of dependencies.

import { h } from "./dom.js";
import { amount, position, wholePercent } from "./format.js";
import { link } from "./state.js";
import { largestPart, topDownBar } from "./topdown.js";
import { meter } from "./widgets.js";

const SHOWN_PORTS = 4;
const SHOWN_LINKS = 12;

/**
 * @param {Listing} listing
 * @param {HotLoop} loop
 */
export function loopPanel({ instructions, files, hotLoops }, loop) {
  const placeOf = (/** @type {HotLoop} */ { first }) => {
    const { file = 0, line, address } = instructions[first];
    return line ? position({ file: files[file], line }) : address;
  };
  const to = (/** @type {number} */ index) => ({ at: instructions[index].address, line: "", file: "" });
  const chainCycles = loop.chain.reduce((sum, { cycles }) => sum + cycles, 0);
  const links = loop.chain.slice(0, SHOWN_LINKS).map(({ at, opcode, cycles }) => {
    const text = [
      h("code", "", opcode),
      h("span", "faint", cycles.toFixed(cycles < 10 && cycles % 1 ? 1 : 0)),
    ];
    return h(
      "li",
      "",
      at === null ? h("span", "chip tint-core", text) : link(to(at), "chip tint-core", text),
    );
  });
  const ports = loop.ports
    .slice(0, SHOWN_PORTS)
    .map(([name, cycles]) =>
      h(
        "li",
        "",
        h("span", "faint", /^\d+$/.test(name) ? `Port ${name}` : name),
        meter(cycles / loop.cycles, wholePercent(cycles / loop.cycles), "core"),
      ),
    );
  const others = hotLoops
    .filter((other) => other !== loop)
    .map((other) => link(to(other.first), "", placeOf(other)));
  const { name, share } = largestPart(loop.topdown);
  return h(
    "section",
    { class: "panel loop", "aria-label": "Hot loop" },
    h(
      "div",
      "",
      h("h3", "", link(to(loop.first), "", `Loop at ${placeOf(loop)}`), h("span", "faint", "modelled")),
      h(
        "p",
        "",
        loop.iterations !== null && `${amount(loop.iterations)} iterations, each `,
        `${loop.instructions.toFixed(0)} instructions in ${loop.cycles.toFixed(1)} cycles`,
      ),
      topDownBar(loop.topdown),
      h(
        "p",
        "faint others",
        `${name} ${wholePercent(share)}`,
        others.length > 0 && [" · other loops:", others],
      ),
    ),
    h("div", "", h("h3", "", "Busiest ports"), h("ul", "ports", ports)),
    h(
      "div",
      "",
      h(
        "h3",
        "",
        "Critical chain",
        chainCycles > 0 &&
          h("span", "faint", `${chainCycles.toFixed(1)} cycles from one iteration to the next`),
      ),
      links.length
        ? h(
            "ol",
            "chain",
            links,
            loop.chain.length > SHOWN_LINKS && h("li", "faint", `${loop.chain.length - SHOWN_LINKS} more`),
          )
        : h("p", "faint", "No iteration waits for the one before."),
    ),
  );
}
