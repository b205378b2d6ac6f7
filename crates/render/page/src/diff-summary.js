// What changed between two runs, and why.

import { h } from "./dom.js";
import {
  amount,
  capitalized,
  duration,
  position,
  signedDuration,
  warningText,
  wholePercent,
} from "./format.js";
import { link } from "./state.js";
import { NODES } from "./topdown.js";
import { card, codeName, patch, prose, table } from "./widgets.js";

const SHOWN_FUNCTIONS = 30;
const SHARED_LETTERS = 30;
const seconds = (/** @type {number} */ value) => duration(value * 1e9);
/** @type {[key: string, title: string, show: (value: number) => string][]} */
const FACTORS = [
  ["instructions", "Instructions", amount],
  ["ipc", "Instructions per cycle", (ipc) => ipc.toFixed(2)],
  ["clock", "Clock", (hz) => `${(hz / 1e9).toFixed(2)} GHz`],
  ["user", "User code", seconds],
  ["kernel", "Kernel", seconds],
  ["parallelism", "Cores in use", (cores) => cores.toFixed(1)],
  ["waiting", "Waiting", seconds],
];

/**
 * A change, with a bar to the left for less time and to the right for more.
 * @param {number} change In seconds.
 * @param {number} scale The change that fills a side.
 * @param {boolean} isClear Whether it is beyond noise.
 */
function changeCell(change, scale, isClear) {
  const size = Math.min(1, Math.abs(change) / scale || 0) * 50;
  const tone = !isClear ? "unknown" : change < 0 ? "less" : "more";
  return h(
    "span",
    isClear ? "change" : "change faint",
    h("span", "number", signedDuration(change * 1e9)),
    h("span", "lane", patch(tone, `left: ${change < 0 ? 50 - size : 50}%; width: ${size}%`)),
  );
}

/**
 * A command with the part that the other lacks marked, and long stretches that both have cut short.
 * @param {string} own
 * @param {string} other
 */
function contrasted(own, other) {
  const [words, others] = [own, other].map((command) => command.split(/(?=[ /])/));
  const shared = (/** @type {number} */ most, /** @type {(count: number) => number} */ at) => {
    let count = 0;
    while (count < most && words.at(at(count)) === others.at(at(count))) count++;
    return count;
  };
  const shortest = Math.min(words.length, others.length);
  const start = shared(shortest, (count) => count);
  const end = words.length - shared(shortest - start, (count) => -1 - count);
  const [before, differing, after] = [words.slice(0, start), words.slice(start, end), words.slice(end)].map(
    (part) => part.join(""),
  );
  const cut = (/** @type {string} */ text) =>
    text.length > 2 * SHARED_LETTERS
      ? `${text.slice(0, SHARED_LETTERS)}…${text.slice(-SHARED_LETTERS)}`
      : text;
  return [cut(before), differing && h("mark", "", differing), cut(after)];
}

/** @param {Comparison} comparison */
function verdictCard({ report, headline, reasons, commands }) {
  const times = [report.before_s, report.after_s];
  const tone = { faster: "less", slower: "more" }[report.verdict] ?? "unknown";
  const runs = times.map((time, side) =>
    h(
      "li",
      "",
      h("span", "faint", side ? "After" : "Before"),
      h("code", { title: commands[side] }, contrasted(commands[side], commands[1 - side])),
      h("span", "number", seconds(time)),
      patch(side ? tone : "unknown", `width: ${(time / Math.max(...times)) * 100 || 0}%`),
    ),
  );
  const [verdict, ...rest] = headline.split(": ");
  return h(
    "section",
    "card outcome",
    h("h2", "", verdict),
    h("p", "", prose([rest.join(": "), ...reasons].join(" "))),
    h("ul", "runs", runs),
    link({ view: "flame", search: "", zoom: "" }, "button primary", "See it as a flame graph"),
  );
}

/**
 * @param {DiffReport} report
 * @param {number} scale
 */
function factorsCard({ split }, scale) {
  const rows = FACTORS.filter(([key]) => key in split).map(([key, title, show]) => {
    const { before, after, change_s, beyond_noise } = split[key];
    return [changeCell(change_s, scale, beyond_noise), title, show(before), show(after)];
  });
  return card(
    "Where the change comes from",
    "Grey is within noise",
    table(["Change", "From", ">Before", ">After"], rows),
  );
}

/**
 * @param {DiffReport} report
 * @param {number} scale
 */
function stallsCard({ topdown }, scale) {
  if (!topdown) return null;
  const rows = NODES.flatMap(({ key, parent, name }) => {
    const shift = topdown[key];
    if (typeof shift !== "object" || shift.before_s + shift.after_s === 0) return [];
    const isClear = shift.trend !== "steady";
    const title = h("span", parent && "nested", name, isClear && h("span", "where", shift.trend));
    return [
      [
        changeCell(shift.after_s - shift.before_s, scale, isClear),
        title,
        seconds(shift.before_s),
        seconds(shift.after_s),
      ],
    ];
  });
  const source = topdown.source === "model" ? "modelled" : "measured by counters";
  return card(
    "What limits the core",
    `User time, ${source}`,
    table(["Change", "Top-down", ">Before", ">After"], rows),
  );
}

/** @param {DiffReport} report */
function functionsCard({ changed }) {
  const scale = Math.abs(changed[0]?.after_s - changed[0]?.before_s);
  const rows = changed
    .slice(0, SHOWN_FUNCTIONS)
    .map(({ name, module, before_s, after_s }) => [
      changeCell(after_s - before_s, scale, true),
      link({ view: "flame", search: name, zoom: "" }, "place", codeName(name), h("span", "where", module)),
      seconds(before_s),
      seconds(after_s),
    ]);
  return card(
    "Functions that changed",
    changed.length > rows.length ? `The first ${rows.length} of ${changed.length}` : "Their own CPU time",
    rows.length
      ? table(["Change", "Function", ">Before", ">After"], rows)
      : h("p", "faint padded", "No function's own time changed beyond noise."),
  );
}

/** @param {DiffReport} report */
function findingsCard({ findings }) {
  const rows = /** @type {const} */ (["came", "went", "stayed"]).flatMap((fate) =>
    (findings?.[fate] ?? []).map((finding) =>
      h(
        "li",
        "",
        h("span", `chip ${fate}`, capitalized(fate)),
        h(
          "div",
          "",
          h(
            "p",
            "",
            finding.function ? codeName(finding.function, 48) : "The program",
            ` ${finding.summary}`,
            h(
              "span",
              "where",
              [position(finding), `${wholePercent(finding.share)} of ${finding.share_of}`]
                .filter(Boolean)
                .join(" · "),
            ),
          ),
          fate !== "went" && h("p", "faint", prose(finding.advice)),
        ),
      ),
    ),
  );
  return rows.length > 0 && card("Findings", "", h("ul", "fates", rows));
}

/**
 * @param {DiffPage} page
 * @returns {View}
 */
export function diffSummaryView({ comparison }) {
  const { report } = comparison;
  // One scale for both tables, on which noise looks as small as it is.
  const scale = Math.max(
    report.before_s / 2,
    report.after_s / 2,
    ...Object.values(report.split).map(({ change_s }) => Math.abs(change_s)),
  );
  const root = h(
    "div",
    "document",
    verdictCard(comparison),
    report.warnings.map((warning) => h("p", "notice", prose(warningText(warning)))),
    functionsCard(report),
    findingsCard(report),
    h("div", "side-by-side", factorsCard(report, scale), stallsCard(report, scale)),
  );
  return { root, update() {} };
}
