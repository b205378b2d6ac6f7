// Where a function's code is: in its own listing, or in that of a function that it was inlined into.

import { remembered } from "./dom.js";
import { weigh } from "./weights.js";

const wholeRun = remembered((/** @type {Page} */ page) => weigh(page.nodes, page.measures[0], "", ""));

/**
 * The functions whose listings have its code: itself, or else those that inline it, heaviest first.
 * @param {Page} page
 * @param {number} fn
 */
function hostsOf(page, fn) {
  if (fn in page.listings) return [fn];
  const { nodes } = page;
  /** @type {Map<number, number>} */
  const weights = new Map();
  for (let node = nodes.fn.indexOf(fn, 1); node > 0; node = nodes.fn.indexOf(fn, node + 1)) {
    const host = nodes.host[node];
    if (host in page.listings) weights.set(host, (weights.get(host) ?? 0) + wholeRun(page).total[node]);
  }
  return [...weights].sort((a, b) => b[1] - a[1]).map(([host]) => host);
}

/**
 * The function whose listing shows `fn` best, or -1.
 * @param {Page} page
 * @param {number} fn
 * @param {{file?: string | null, line?: number | null}} place
 */
export function hostOf(page, fn, { file, line } = {}) {
  const hosts = hostsOf(page, fn);
  const hasLine = (/** @type {number} */ host) => {
    const listing = page.listing(host);
    return listing?.instructions.some((row) => row.line === line && listing.files[row.file ?? 0] === file);
  };
  return (line ? hosts.find(hasLine) : undefined) ?? hosts[0] ?? -1;
}

/**
 * The state that shows a function's code, or its callers if the page has none of it.
 * @param {Page} page
 * @param {number} fn
 * @param {{file?: string | null, line?: number | null, address?: string | null, host?: number}} place
 * @returns {Partial<State>}
 */
export function towards(page, fn, place = {}) {
  const { file, line, address, host = hostOf(page, fn, place) } = place;
  const listing = page.listing(host);
  if (!listing) return { view: "functions", fn: String(fn), search: "" };
  const fileIndex = listing.files.indexOf(file ?? "");
  return {
    view: "source",
    fn: String(host),
    inlined: host === fn ? "" : String(fn),
    file: fileIndex > 0 ? String(fileIndex) : "",
    line: fileIndex >= 0 && !address ? String(line) : "",
    at: address?.replace("0x", "") ?? "",
  };
}
