// What the report measured, what it modelled, and what it lacks.

import { h } from "./dom.js";
import { amount, duration, exact, warningText, wholePercent } from "./format.js";
import { card, prose } from "./widgets.js";

/** @type {Record<string, string>} */
const SAMPLERS = {
  perf: "by perf_event, in user and kernel code",
  "perf-user": "by perf_event, in user code only",
  ptrace: "by ptrace",
  "perf.data": "from a perf.data file",
};

/** @param {RunReport} report */
function measured({ samples, waits, events, instructions, topdown, lookahead, latency_bands, call_graph }) {
  const rate = samples.period_s ? `, one every ${duration(samples.period_s * 1e9)}` : "";
  return [
    call_graph
      ? `Every call to ${exact(call_graph.probed_functions)} functions, by probes. Their cost of ${duration(call_graph.probe_s * 1e9)} a call is taken out.`
      : `${exact(samples.total)} samples${rate}, ${SAMPLERS[samples.sampler] ?? samples.sampler}.`,
    waits && (call_graph ? "How long each function was blocked." : "Where each thread waited, and for what."),
    events && `Events: ${events.map(({ name, count }) => `${amount(count)} ${name}`).join(", ")}.`,
    instructions?.source === "counters" && "Instructions and cycles, by hardware counters.",
    topdown?.source === "counters" && "The top-down tree, by hardware counters.",
    latency_bands && "Latencies and sources of memory accesses, by the processor.",
    lookahead &&
      `Branches and addresses of ${amount(lookahead.traced_instructions)} instructions, traced in ${lookahead.bursts} bursts.`,
  ];
}

/** @param {RunReport} report */
function modelled({ instructions, lookahead, topdown, findings }) {
  const fit = topdown?.modelled_over_measured;
  const what =
    topdown?.source === "counters"
      ? "Misses, mispredicts and loops"
      : "Top-down, misses, mispredicts and loops";
  return [
    instructions?.source === "lookahead" &&
      `Instruction counts and IPC, scaled up from ${lookahead?.timed} timed bursts.`,
    topdown?.core && `${what}, on a model of ${topdown.core.name}.`,
    fit && `Before it was scaled, the model came to ${wholePercent(fit)} of the measured time.`,
    findings?.some((finding) => finding.speedup_if_fixed) && "What each fix would gain.",
  ];
}

/** @param {Page} page */
export function provenanceCard({ report, source }) {
  const { machine, started_unix_s: started } = report.run;
  const unprobed = report.call_graph?.left_alone.length ?? 0;
  /** @type {[string, unknown[]][]} */
  const columns = [
    ["Measured", measured(report)],
    ["Modelled or estimated", modelled(report)],
    [
      "Missing, and caveats",
      [
        ...report.warnings.map(warningText),
        unprobed > 0 &&
          `${unprobed} functions could not be patched safely. \`whyslow report --left-alone\` lists them.`,
        !source && "Source text was left out of this page.",
      ],
    ],
  ];
  const column = (/** @type {[string, unknown[]]} */ [title, items]) => {
    const known = items.filter((item) => typeof item === "string");
    const list = known.length
      ? h(
          "ul",
          "",
          known.map((item) => h("li", "", prose(item))),
        )
      : h("p", "faint", "Nothing.");
    return h("div", "", h("h3", "", title), list);
  };
  const date =
    started &&
    new Date(started * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const about = [machine.cpu, machine.kernel && `Linux ${machine.kernel}`, date].filter(Boolean).join(" · ");
  return card("How this was found", about, h("div", "provenance", columns.map(column)));
}
