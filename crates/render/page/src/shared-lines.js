// Cache lines that threads take from each other.

import { h } from "./dom.js";
import { exact } from "./format.js";
import { card, placeLink, prose, table } from "./widgets.js";

const LINE_BYTES = 64;
const SHOWN_LINES = 8;
/** @type {Record<string, string>} */
const VERDICTS = {
  true: "True sharing: threads use the same bytes",
  false: "False sharing: threads use different bytes",
};

/**
 * @param {Page} page
 * @param {SharedLine} line
 */
function sharedLine(
  page,
  { address, data, sharing, threads, contended_samples, mean_latency_cycles, users },
) {
  const cells = Array.from({ length: LINE_BYTES }, (_, offset) => {
    const here = users.filter((user) => user.offset === offset);
    const tone = here.some(({ kind }) => kind !== "load") ? "written" : here.length ? "read" : "";
    return h("i", tone, here.length > 0 && h("span", "", String(offset)));
  });
  const facts = [
    `${threads} threads`,
    `${exact(contended_samples)} contended samples`,
    mean_latency_cycles && `${mean_latency_cycles.toFixed(0)} cycles each`,
  ];
  const rows = users.map((user) => [
    String(user.offset),
    user.kind ?? "access",
    exact(user.samples),
    String(user.threads),
    placeLink(page, user),
  ]);
  return h(
    "div",
    "shared",
    h(
      "h3",
      "",
      h("code", "", `${data} ${address}`),
      sharing && h("span", "tag", VERDICTS[sharing]),
      h("span", "faint", facts.filter(Boolean).join(" · ")),
    ),
    h(
      "div",
      { class: "bytes", role: "img", "aria-label": "The bytes of the line at which accesses start" },
      cells,
    ),
    table([">Byte", "Access", ">Samples", ">Threads", "Place"], rows),
  );
}

/** @param {Page} page */
export function sharedLinesCard(page) {
  const { contended_lines: lines, findings } = page.report;
  const found = (findings ?? []).filter(({ cause }) => cause === "false-sharing");
  const none = lines
    ? "No sampled access took its line from another core."
    : "The traces show no costly false sharing. To see every contended line, record with `--mem` on a machine that has counters.";
  return card(
    "Shared cache lines",
    lines ? "Measured" : "From traces",
    lines?.slice(0, SHOWN_LINES).map((line) => sharedLine(page, line)),
    !lines?.length &&
      found.map((finding) =>
        h(
          "div",
          "shared",
          h("h3", "", placeLink(page, finding), h("span", "tag", VERDICTS.false)),
          finding.evidence.map((fact) => h("p", "", fact)),
        ),
      ),
    !lines?.length && !found.length && h("p", "faint padded", prose(none)),
  );
}
