// Numbers and names as the page shows them.

/** @param {number} share */
export function percent(share) {
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(share * 100).toFixed(1)}%`;
}

/** @param {number} share */
export function wholePercent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;
}

/** @param {number} value */
function threeDigits(value) {
  return value.toFixed(value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
}

/** @param {number} ns */
export function duration(ns) {
  if (ns >= 999.5e6) return `${threeDigits(ns / 1e9)} s`;
  if (ns >= 999.5e3) return `${threeDigits(ns / 1e6)} ms`;
  if (ns >= 999.5) return `${threeDigits(ns / 1e3)} µs`;
  return ns > 0 ? `${Math.round(ns)} ns` : "0 s";
}

/** @param {number} ns */
export function signedDuration(ns) {
  return `${ns <= -1 ? "−" : ns >= 1 ? "+" : ""}${duration(Math.floor(Math.abs(ns)))}`;
}

/** @param {number} value */
export function amount(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, value / 0.9995)) / 3));
  return power ? `${threeDigits(value / 1000 ** power)} ${" kMGT"[power]}` : String(Math.round(value));
}

/**
 * In powers of 1,024, as findings have them.
 * @param {number} value
 */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return power
    ? `${Number(threeDigits(value / 1024 ** power))} ${" KMGT"[power]}B`
    : `${Math.round(value)} B`;
}

/** @param {number} value */
export function exact(value) {
  return Math.round(value).toLocaleString("en-US");
}

/**
 * @param {Measure} measure
 * @param {number} weight
 */
export function weighed(measure, weight) {
  return measure.isTime ? duration(weight) : measure.isBytes ? bytes(weight) : amount(weight);
}

/** @param {Measure} measure */
export function measureName(measure) {
  const ofHeap = {
    allocations: "Allocations",
    allocated: "Bytes allocated",
    peak: "Bytes at the peak",
    leaked: "Bytes leaked",
  }[measure.name];
  return { cpu: "CPU time", waiting: "Waiting", heap: ofHeap }[measure.kind] ?? measure.name;
}

/**
 * The half-width of an estimate's interval, or nothing for an exact figure.
 * @param {Ratio} estimate
 */
export function margin({ value, high }) {
  return high !== null && high > value && value > 0 ? `±${Math.round((high / value - 1) * 100)}%` : "";
}

/** @param {{file: string | null, line: number | null} | null | undefined} place */
export function position(place) {
  return place?.file ? `${place.file.split("/").at(-1)}:${place.line}` : "";
}

/** @param {string} text */
export function capitalized(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {string} cause As `whyslow explain` takes it. */
export function causeTitle(cause) {
  return capitalized(
    cause
      .replaceAll("-", " ")
      .replace(/\b(cpu|tlb|4k)\b/, (word) => word.toUpperCase())
      .replace(/^io\b/, "I/O"),
  );
}

/** @param {string} warning It may start with a JSON key, or with a user's name for something, which must stay. */
export function warningText(warning) {
  return warning.replace(/^(instructions|topdown|findings|calls|waits)(?= (is|are) not )/, (key) =>
    key === "topdown" ? "Top-down" : capitalized(key),
  );
}

/**
 * A long name without its template arguments, and then without its outer namespaces.
 * @param {string} name
 * @param {number} room In characters.
 */
export function shortName(name, room) {
  if (name.length <= room) return name;
  let bare = "";
  let depth = name.startsWith("<") ? -1 : 0;
  let previous = "";
  for (const character of name) {
    if (character === ">" && depth > 0 && previous !== "-") depth--;
    if (depth <= 0) bare += character;
    if (character === "<" && !/operator<?<$/.test(bare) && ++depth === 1) bare += "…";
    previous = character;
  }
  const parts = bare.replace(/^<(?:.*?::)?([^:]*) as [^>]*(?:…>)?>/, "$1").split("::");
  const least = parts.at(-1)?.startsWith("{") ? 2 : 1;
  while (parts.length > least && parts.join("::").length > room) parts.shift();
  return parts.join("::");
}
