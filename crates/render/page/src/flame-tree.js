// The tree that the flame graph shows: the call tree, perhaps upside down, perhaps without its plumbing.
//
// A frame's children are found only when it is wide enough to be drawn, so the cost of a view follows the size of the
// screen and not that of the profile. Each frame keeps the call tree's nodes that it stands for.

/**
 * @typedef {object} Frame
 * @property {number} fn -1 for the root.
 * @property {number} host The function that it was compiled into.
 * @property {Frame | null} parent
 * @property {number} weight
 * @property {number} other Its second weight, where two profiles are compared.
 * @property {number[]} nodes
 * @property {number[]} leaves Upside down, the node at which each one's samples were taken.
 * @property {Frame[] | null} children
 */

/**
 * @param {TreePage} page
 * @param {Sums} weights
 * @param {Sums | null} other
 * @param {boolean} isInverted
 * @param {boolean} isFolded
 */
export function flameTree({ nodes, functions }, weights, other, isInverted, isFolded) {
  const isHidden = (/** @type {number} */ node) => isFolded && functions.isPlumbing[nodes.fn[node]] === 1;
  /** @type {(fn: number, host: number, parent: Frame | null) => Frame} */
  const newFrame = (fn, host, parent) => ({
    fn,
    host,
    parent,
    weight: 0,
    other: 0,
    nodes: [],
    leaves: [],
    children: null,
  });
  const root = { ...newFrame(-1, -1, null), weight: weights.sum, other: other?.sum ?? 0, nodes: [0] };
  const [own, second] = isInverted ? [weights.self, other?.self] : [weights.total, other?.total];
  /** @type {(Frame | undefined)[]} */
  const byFunction = new Array(functions.name.length).fill(undefined);

  /** @param {Frame} frame */
  function findChildren(frame) {
    /** @type {Frame[]} */
    const children = [];
    const add = (/** @type {number} */ node, /** @type {number} */ weighed) => {
      const fn = nodes.fn[node];
      let child = byFunction[fn];
      if (!child) {
        child = newFrame(fn, nodes.host[node], frame);
        byFunction[fn] = child;
        children.push(child);
      }
      child.weight += own[weighed];
      if (second) child.other += second[weighed];
      child.nodes.push(node);
      if (isInverted) child.leaves.push(weighed);
    };
    const hasWeight = (/** @type {number} */ node) =>
      own[node] > 0 || (second !== undefined && second[node] > 0);
    const addShown = (/** @type {number} */ start, /** @type {number} */ leaf) => {
      let node = start;
      while (node > 0 && isHidden(node)) node = nodes.parent[node];
      if (node > 0) add(node, leaf);
    };
    if (!isInverted) {
      for (const above of frame.nodes) {
        // In preorder, the step past a hidden node leads to its children.
        for (let node = above + 1; node < nodes.end[above]; ) {
          const isSkipped = hasWeight(node) && isHidden(node);
          if (hasWeight(node) && !isSkipped) add(node, node);
          node = isSkipped ? node + 1 : nodes.end[node];
        }
      }
    } else if (frame === root) {
      for (let node = 1; node < nodes.count; node++) if (hasWeight(node)) addShown(node, node);
    } else {
      for (let index = 0; index < frame.nodes.length; index++)
        addShown(nodes.parent[frame.nodes[index]], frame.leaves[index]);
    }
    for (const child of children) byFunction[child.fn] = undefined;
    return children.filter((child) => child.weight > 0).sort((a, b) => b.weight - a.weight || a.fn - b.fn);
  }

  /** @param {Frame} frame */
  function childrenOf(frame) {
    frame.children ??= findChildren(frame);
    return frame.children;
  }

  /**
   * The path to the heaviest call of any of the functions, or null if none has weight.
   * @param {boolean[]} matches
   */
  function pathToMatch(matches) {
    let best = 0;
    for (let node = 1; node < nodes.count; node++)
      if (matches[nodes.fn[node]] && !isHidden(node) && weights.total[node] > (best && weights.total[best]))
        best = node;
    if (!best) return null;
    // Upside down, the path starts from the heaviest place that samples were taken at.
    let start = best;
    for (let node = best; isInverted && node < nodes.end[best]; node++)
      if (weights.self[node] > weights.self[start]) start = node;
    const steps = [];
    for (let node = start; node >= (isInverted ? best : 1); node = nodes.parent[node])
      if (!isHidden(node)) steps.push(nodes.fn[node]);
    return (isInverted ? steps : steps.reverse()).join(".");
  }

  return {
    root,
    childrenOf,
    pathToMatch,
    /**
     * As far down a path of functions as the tree goes.
     * @param {string} path
     */
    follow(path) {
      /** @type {Frame} */
      let frame = root;
      for (const step of path.split(".").filter(Boolean)) {
        const child = childrenOf(frame).find(({ fn }) => fn === Number(step));
        if (!child) break;
        frame = child;
      }
      return frame;
    },
  };
}

/**
 * From the root down to a frame.
 * @param {Frame} frame
 */
export function lineage(frame) {
  const frames = [frame];
  for (let above = frame.parent; above; above = above.parent) frames.push(above);
  return frames.reverse();
}

/**
 * What `follow` takes to find a frame again.
 * @param {Frame} frame
 */
export function pathOf(frame) {
  return lineage(frame)
    .slice(1)
    .map(({ fn }) => fn)
    .join(".");
}

/** @typedef {{frame: Frame, x: number, width: number}} Box */

/**
 * The boxes of each row, with `focus` and its ancestors as wide as the graph.
 * @param {ReturnType<typeof flameTree>} tree
 * @param {Frame} focus
 * @param {number} width
 */
export function layOut(tree, focus, width) {
  const NARROWEST = 1;
  /** @type {Box[][]} */
  const rows = lineage(focus).map((frame) => [{ frame, x: 0, width }]);
  for (;;) {
    const row = [];
    for (const above of rows[rows.length - 1]) {
      let x = above.x;
      for (const frame of tree.childrenOf(above.frame)) {
        const size = (frame.weight / focus.weight) * width;
        if (size < NARROWEST) break;
        row.push({ frame, x, width: size });
        x += size;
      }
    }
    if (!row.length) return rows;
    rows.push(row);
  }
}

/**
 * The weight of the stacks that have any of the functions.
 * @param {Nodes} nodes
 * @param {Sums} weights
 * @param {boolean[]} matches
 */
export function matchedWeight(nodes, weights, matches) {
  let sum = 0;
  for (let node = 1; node < nodes.count; node++) {
    if (!matches[nodes.fn[node]]) continue;
    sum += weights.total[node];
    node = nodes.end[node] - 1;
  }
  return sum;
}
