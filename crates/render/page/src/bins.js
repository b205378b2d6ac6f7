// Samples as a level over time.

/** A bin has about this many of one busy thread's samples, so that chance does not make a comb of it. */
const SAMPLES_IN_BIN = 6;

/**
 * @param {Page} page
 * @param {[number, number]} window
 * @param {number} width In pixels.
 */
export function binCount(page, [from, to], width) {
  const period = (page.report.samples.period_s ?? 0.001) * 1e9;
  return Math.max(8, Math.floor(Math.min(width / 3, (to - from) / (SAMPLES_IN_BIN * period))));
}

/**
 * Bins that hold amounts per nanosecond: for time, the number of threads that were at it.
 * @param {[number, number]} window
 * @param {number} count
 */
export function bins([from, to], count) {
  const values = new Float64Array(count);
  const size = (to - from) / count;
  return {
    values,
    /**
     * Spreads an amount evenly over a stretch of time.
     * @param {number} start
     * @param {number} length
     * @param {number} amount
     */
    add(start, length, amount) {
      const first = (start - from) / size;
      const last = first + Math.max(1e-6, length / size);
      for (let bin = Math.max(0, Math.floor(first)); bin < last && bin < count; bin++) {
        values[bin] += (((Math.min(last, bin + 1) - Math.max(first, bin)) / (last - first)) * amount) / size;
      }
    },
  };
}

/**
 * @param {Measure | undefined} measure
 * @param {[number, number]} window
 * @param {number} count
 * @param {string} thread Empty for all.
 * @param {boolean} [runnable] Which of the waits, if not all.
 */
export function levels(measure, window, count, thread, runnable) {
  const { values, add } = bins(window, count);
  if (!measure) return values;
  const { time, weight, span, isTime } = measure;
  for (const run of measure.runs) {
    if (thread && String(run.thread) !== thread) continue;
    for (let sample = run.start; sample < run.end; sample++) {
      if (!span.length) {
        // A sample stands for the time just before it.
        const length = isTime ? weight[sample] : 0;
        add(time[sample] - length, length, weight[sample]);
      } else if (runnable === undefined || runnable === (measure.runnable[sample] === 1)) {
        add(time[sample], span[sample], weight[sample]);
      }
    }
  }
  return values;
}
