// A function's source and assembly, side by side and linked.

import { assemblyContent, CODE_ROW } from "./assembly-pane.js";
import { codeColumns } from "./code-columns.js";
import { hostOf } from "./code-links.js";
import { fill, h, remembered } from "./dom.js";
import { blamesCode } from "./findings.js";
import { measureName, percent, shortName, weighed } from "./format.js";
import { wholeRunFacts } from "./function-detail.js";
import { loopPanel } from "./loops.js";
import { rowTable } from "./rows.js";
import { sourceContent, sourceRows } from "./source-pane.js";
import { amend } from "./state.js";
import { byFunction, chosenMeasure, weigh } from "./weights.js";
import { codeName, emptyState, menu, prose } from "./widgets.js";

/**
 * The row and the instruction that the state names, or else the hottest: of the inlined function, if it names one.
 * @param {State} state
 * @param {Listing} listing
 * @param {import("./source-pane.js").SourceRow[]} rows
 * @param {Float64Array} weights
 */
function chosenPlace(state, { instructions, inlined }, rows, weights) {
  const hottest = (/** @type {number[]} */ among) =>
    among.reduce((best, index) => (weights[index] > weights[best] ? index : best), among[0] ?? -1);
  const named = state.line
    ? rows.findIndex(({ file, line }) => file === Number(state.file) && line === Number(state.line))
    : -1;
  if (named >= 0) return { row: named, instruction: hottest(rows[named].instructions) };
  const at = instructions.findIndex(({ address }) => address === state.at);
  const own = state.inlined ? inlined[Number(state.inlined)] : undefined;
  // An inlined function may spend all its time in calls.
  const called = (/** @type {number} */ index) => instructions[index].called ?? 0;
  const instruction =
    at >= 0 ? at : hottest(own?.toSorted((a, b) => called(b) - called(a)) ?? [...instructions.keys()]);
  return { row: rows.findIndex((row) => row.instructions.includes(instruction)), instruction };
}

/**
 * @param {Page} page
 * @returns {View}
 */
export function sourceView(page) {
  const whole = weigh(page.nodes, page.measures[0], "", "");
  const { self } = byFunction(page, whole, false);
  const kept = Object.keys(page.listings)
    .map(Number)
    .sort((a, b) => self[b] - self[a]);
  if (!kept.length) {
    const why =
      "Code is kept for functions that have samples of their own, outside the kernel. A perf.data file needs its binaries: see --symfs.";
    return {
      root: h("div", "document", h("div", "card", emptyState("This profile has no code", why))),
      update() {},
    };
  }
  const reset = { line: "", file: "", at: "", inlined: "" };
  const picker = menu(
    "Function",
    "fn",
    kept.map((fn) => [
      String(fn),
      `${percent(self[fn] / whole.sum)}  ${shortName(page.functions.name[fn], 60)}`,
    ]),
    reset,
  );
  picker.root.hidden = false;
  const sampled = [...page.measures.entries()].filter(
    ([, { kind }]) => kind !== "waiting" && kind !== "heap",
  );
  const measures = menu(
    "Show",
    "measure",
    sampled.map(([index, measure]) => [String(index || ""), measureName(measure)]),
  );
  /** @type {import("./source-pane.js").SourceRow[]} */
  let rows = [];
  /** @type {import("./assembly-pane.js").AssemblyRow[]} */
  let lines = [];
  let [fn, chosenRow, chosenInstruction] = [kept[0], -1, -1];
  const source = rowTable({
    label: "Source",
    height: CODE_ROW,
    choose(index) {
      // Headings and gaps are stepped over.
      const { file, line } =
        (index < chosenRow
          ? rows.slice(0, index + 1).findLast((row) => row.line > 0)
          : rows.slice(index).find((row) => row.line > 0)) ?? rows[chosenRow];
      amend({ fn: String(fn), file: String(file || ""), line: String(line), at: "" });
    },
  });
  const assembly = rowTable({
    label: "Assembly",
    height: CODE_ROW,
    choose(index, isStep) {
      // A row of remarks stands for its instruction, and is stepped over.
      const isSame = isStep && lines[index].instruction === chosenInstruction && lines[index].isRemark;
      const at = page.listing(fn)?.instructions[lines[index].instruction + Number(isSame)]?.address;
      if (at) amend({ ...reset, fn: String(fn), at });
    },
  });
  let showAssembly = () => {};
  let shownWidth = 0;
  new ResizeObserver(
    () => assembly.root.clientWidth && assembly.root.clientWidth !== shownWidth && showAssembly(),
  ).observe(assembly.root);
  const [facts, notes, loop] = [h("div", "facts"), h("div", "notes"), h("div")];
  const sourcePanel = h("div", "panel code source", source.root);
  const [rowsOf, columnsOf] = [remembered(sourceRows), remembered(codeColumns)];
  return {
    root: h(
      "div",
      "workspace",
      h("div", "toolbar", picker.root, measures.root, facts),
      notes,
      h("div", "panes", sourcePanel, h("div", "panel code", assembly.root)),
      loop,
    ),
    update(state) {
      fn = state.fn && Number(state.fn) in page.listings ? Number(state.fn) : kept[0];
      const listing = /** @type {Listing} */ (page.listing(fn));
      const measure = sampled.some(([, known]) => known === chosenMeasure(page, state))
        ? chosenMeasure(page, state)
        : page.measures[0];
      picker.update({ ...state, fn: String(fn) });
      measures.update(state);
      rows = rowsOf(page, listing);
      const columns = columnsOf(page, fn, measure, state.range, state.thread);
      const findings = (page.report.findings ?? []).filter(
        (finding) => blamesCode(finding) && hostOf(page, page.find(finding.function), finding) === fn,
      );
      const { row, instruction } = chosenPlace(state, listing, rows, columns.weights);
      [chosenRow, chosenInstruction] = [row, instruction];

      const own = [
        measureName(measure),
        `${weighed(measure, columns.own)} · ${percent(columns.own / columns.all || 0)}`,
      ];
      fill(
        facts,
        [
          own,
          ["Shares are of", columns.whole],
          ...wholeRunFacts(page.figures.get(fn)).slice(0, state.range || state.thread ? 0 : 2),
        ].map(([name, value]) => h("span", "", h("span", "faint", name), ` ${value}`)),
      );
      const hasText = rows.some(({ line, text }) => line > 0 && text);
      const lacks = !rows.length
        ? "There are no source lines. Build with -g; in Cargo, set debug = true."
        : !hasText && page.source && "The source was not found when this was recorded.";
      const guest =
        state.inlined && listing.inlined[Number(state.inlined)] && page.functions.name[Number(state.inlined)];
      const isIdle = !columns.own && (state.range || state.thread);
      fill(
        notes,
        guest && h("p", "notice", codeName(guest), " is inlined into this function."),
        isIdle && h("p", "notice", "This function has no samples in your selection."),
        findings.map(({ line, summary, advice }) =>
          h(
            "p",
            "notice fix",
            h("strong", "", `${line ? `Line ${line}` : "It"} ${summary}. `),
            prose(advice),
          ),
        ),
        [...listing.notes, lacks].map((note) => note && h("p", "notice", note)),
      );
      const inside = listing.hotLoops.find(({ first, last }) => instruction >= first && instruction <= last);
      fill(loop, listing.hotLoops.length > 0 && loopPanel(listing, inside ?? listing.hotLoops[0]));

      sourcePanel.hidden = !rows.length;
      const isBlamed = (/** @type {{file: number, line: number}} */ { file, line }) =>
        findings.some((finding) => finding.line === line && finding.file === listing.files[file]);
      source.show({ ...sourceContent(rows, columns.source, isBlamed), chosen: row, reveal: row });
      const linked = new Set(rows[row]?.instructions);
      showAssembly = () => {
        shownWidth = assembly.root.clientWidth;
        const content = assemblyContent(listing, columns.assembly, instruction, linked, shownWidth);
        lines = content.lines;
        const chosen = lines.findIndex((line) => line.instruction === instruction);
        assembly.show({ ...content, chosen, reveal: chosen });
      };
      showAssembly();
    },
  };
}
