// What the page makes of its payload, whose own types are in report.d.ts.

/** A start and an end in the bytes that follow the header. */
type Section = [number, number];

/** The passes through one region, by their start. */
type Instances = Record<"start" | "length" | "tid", Float64Array>;

/** Samples in columns, by thread and then by time. A column that does not apply is empty. */
interface Measure extends Omit<StoredMeasure, "columns" | "threads"> {
  runs: { thread: number; start: number; end: number }[];
  time: Float64Array;
  weight: Float64Array;
  node: Uint32Array;
  /** One more than the sampled instruction's place in its function's listing; 0 if it has none. */
  spot: Uint32Array;
  /** How long a stretch a wait is spread over. */
  span: Float64Array;
  runnable: Uint32Array;
}

/** The call tree in preorder. Node 0 is the root, which has no function. */
interface Nodes {
  count: number;
  parent: Int32Array;
  /** The node after the last descendant. */
  end: Int32Array;
  fn: Int32Array;
  /** The function as compiled: another one, for an inlined frame. */
  host: Int32Array;
}

interface TreePage extends Omit<TreeHeader, "nodes"> {
  nodes: Nodes;
}

interface DiffPage extends TreePage {
  comparison: Comparison;
  /** Before and after. */
  sides: Sums[];
}

interface Page extends Omit<Header, "nodes" | "measures"> {
  nodes: Nodes;
  measures: Measure[];
  /** By function. They are of the whole run. */
  figures: Map<number, FunctionFigures>;
  /** Whether samples say when they were taken. Those of `whyslow calls` are sums over the run. */
  hasTimes: boolean;
  regionCount: number;
  instancesOf(region: number): Instances;
  pointsOf(series: Series): [start: number, end: number, value: number][];
  listing(fn: number): Listing | null;
  /** By line number. */
  sourceOf(file: string): Record<number, string>;
  /** The likeliest function of that name, or -1. */
  find(name: string | null, module?: string): number;
}

interface Sums {
  /** By node. */
  self: Float64Array;
  total: Float64Array;
  sum: number;
}

/** A measure's weights in the chosen thread and time. */
interface Weights extends Sums {
  measure: Measure;
}

/** All that the URL keeps. An empty string is the default. */
type State = Record<
  | "view"
  | "theme"
  | "measure"
  | "range"
  | "thread"
  | "window"
  | "zoom"
  | "search"
  | "invert"
  | "fold"
  | "colour"
  | "fn"
  | "sort"
  | "inline"
  | "inlined"
  | "file"
  | "line"
  | "at"
  | "node",
  string
>;

interface View {
  root: HTMLElement;
  /** `previous` is what was shown before, unless the reader has come back to `state`. */
  update(state: State, previous?: State): void;
}

type Child = Node | string | null | undefined | false | Child[];
