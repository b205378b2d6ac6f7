// How far apart two colours look to someone who lacks the cones for red, or those for green.

/** Viénot, Brettel and Mollon's projections, on linear RGB. */
// biome-ignore format: matrices
const DICHROMATS = [
  [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
  [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
];
// biome-ignore format: a matrix
const TO_CONES = [[0.41222, 0.53633, 0.05145], [0.2119, 0.6807, 0.1074], [0.0883, 0.28172, 0.62998]];
// biome-ignore format: a matrix
const TO_OKLAB = [[0.21045, 0.79362, -0.00407], [1.978, -2.42859, 0.45059], [0.0259, 0.78277, -0.80868]];

/** @type {(matrix: number[][], vector: number[]) => number[]} */
const times = (matrix, vector) =>
  matrix.map((row) => row.reduce((sum, own, index) => sum + own * vector[index], 0));

/** @type {(colour: string, vision: number[][]) => number[]} */
function seen(colour, vision) {
  const channels = (colour.match(/\d+/g) ?? []).map((text) => Number(text) / 255);
  const linear = channels.map((own) => (own <= 0.04045 ? own / 12.92 : ((own + 0.055) / 1.055) ** 2.4));
  return times(TO_OKLAB, times(TO_CONES, times(vision, linear)).map(Math.cbrt));
}

/**
 * In Oklab, where black is 1 from white.
 * @param {string} a As `rgb(…)`.
 * @param {string} b
 */
export function leastDistance(a, b) {
  const distance = (/** @type {number[][]} */ vision) =>
    Math.hypot(...seen(a, vision).map((own, axis) => own - seen(b, vision)[axis]));
  return Math.min(...DICHROMATS.map(distance));
}
