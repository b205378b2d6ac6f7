// Unpacks the profile that the page carries. crates/render/src/html/payload.rs describes the layout.

import { summed } from "./weights.js";

/**
 * @param {Uint8Array} bytes Unsigned LEB128.
 * @param {number} count
 */
function numbers(bytes, count) {
  const values = new Float64Array(bytes.length ? count : 0);
  for (let index = 0, at = 0; index < values.length; index++) {
    let byte = bytes[at++];
    let value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      byte = bytes[at++];
      value += (byte & 127) * scale;
    }
    values[index] = value;
  }
  return values;
}

/**
 * @param {Float64Array} stored For each node, how many levels it is above the one before, and its function.
 * @param {number} count
 * @returns {Nodes}
 */
function unpackNodes(stored, count) {
  const [parent, end, fn, host] = [0, count, -1, -1].map((value) => new Int32Array(count).fill(value));
  for (let node = 1; node < count; node++) {
    let above = node - 1;
    for (let levels = stored[node - 1]; levels > 0; levels--) {
      end[above] = node;
      above = parent[above];
    }
    const frame = stored[count - 2 + node];
    parent[node] = above;
    fn[node] = frame >> 1;
    host[node] = frame & 1 ? host[above] : frame >> 1;
  }
  return { count, parent, end, fn, host };
}

/**
 * @param {StoredMeasure} stored
 * @param {(section: Section) => Uint8Array} bytesOf
 * @param {number} tickNs
 * @returns {Measure}
 */
function unpackMeasure({ columns, threads, ...rest }, bytesOf, tickNs) {
  let count = 0;
  const runs = threads.map(([thread, length]) => {
    count += length;
    return { thread, start: count - length, end: count };
  });
  const column = (/** @type {Section} */ section) => numbers(bytesOf(section), count);
  const [time, weight, span] = [columns.time, columns.weight, columns.span].map(column);
  for (const { start, end } of runs) {
    for (let index = start, ticks = 0; index < end; index++) {
      ticks += time[index];
      time[index] = ticks * tickNs;
      weight[index] *= rest.unit;
    }
  }
  const [node, spot, runnable] = [columns.node, columns.spot, columns.runnable].map(
    (section) => new Uint32Array(column(section)),
  );
  return { ...rest, runs, time, weight, node, spot, runnable, span: span.map((ticks) => ticks * tickNs) };
}

/**
 * @param {Header["instances"][number]} stored
 * @param {(section: Section) => Uint8Array} bytesOf
 * @returns {Instances}
 */
function unpackInstances(stored, bytesOf) {
  const [start, length, tid] = [stored.start, stored.length, stored.tid].map((section) =>
    numbers(bytesOf(section), stored.count),
  );
  for (let index = 1; index < start.length; index++) start[index] += start[index - 1];
  return { start, length, tid };
}

/** @param {string} base64 Of gzip. */
async function inflate(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/**
 * @param {string} base64
 * @returns {Promise<Page | DiffPage>}
 */
export async function load(base64) {
  const all = await inflate(base64);
  const headerEnd = 4 + new DataView(all.buffer).getUint32(0, true);
  const parse = (/** @type {Uint8Array} */ bytes) => JSON.parse(new TextDecoder().decode(bytes));
  const bytesOf = (/** @type {Section} */ [start, end]) => all.subarray(headerEnd + start, headerEnd + end);
  /** @type {Header | DiffHeader} */
  const header = parse(all.subarray(4, headerEnd));
  const nodes = unpackNodes(numbers(bytesOf(header.nodes), 2 * (header.nodeCount - 1)), header.nodeCount);
  if ("comparison" in header) {
    const sides = header.weights.map((section) => summed(nodes, numbers(bytesOf(section), nodes.count)));
    return { ...header, nodes, sides };
  }
  const { functions, listings, modules, source } = header;

  const parsed = new Map();
  const parseOnce = (/** @type {Section} */ section) => {
    if (!parsed.has(section)) parsed.set(section, parse(bytesOf(section)));
    return parsed.get(section);
  };
  /** @type {Map<string, number[]>} */
  const byName = new Map();
  for (const [fn, name] of functions.name.entries()) byName.set(name, [...(byName.get(name) ?? []), fn]);
  /** @type {Page["find"]} */
  const find = (name, module) => {
    const named = (name !== null && byName.get(name)) || [];
    const fits = (/** @type {number} */ fn) =>
      module ? modules[functions.module[fn]] === module : fn in listings;
    return named.find(fits) ?? (module ? -1 : (named[0] ?? -1));
  };
  return {
    ...header,
    nodes,
    measures: header.measures.map((stored) => unpackMeasure(stored, bytesOf, header.tickNs)),
    figures: new Map(header.report.functions.map((row) => [find(row.name, row.module), row])),
    hasTimes: header.report.samples.sampler !== "probes",
    regionCount: header.instances.length,
    instancesOf(region) {
      const stored = header.instances[region];
      if (!parsed.has(stored)) parsed.set(stored, unpackInstances(stored, bytesOf));
      return parsed.get(stored);
    },
    pointsOf: ({ points }) => parseOnce(points),
    listing: (fn) => (fn in listings ? parseOnce(listings[fn]) : null),
    sourceOf: (file) => (source && Object.hasOwn(source, file) ? parseOnce(source[file]) : {}),
    find,
  };
}
