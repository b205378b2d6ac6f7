// What crates/render/src/html writes into the page, and what the page makes of it.

/** A start and an end in the bytes that follow the header. */
type Section = [number, number];

interface StoredMeasure {
  name: string;
  kind: "cpu" | "waiting" | "event";
  isTime: boolean;
  /** The nanoseconds or events that a weight of 1 stands for. */
  unit: number;
  /** Each thread, and how many of the samples in a row are its own. */
  threads: [number, number][];
  columns: Record<"time" | "weight" | "node" | "spot" | "span" | "runnable", Section>;
}

/** What the page of a run and that of a comparison both have. */
interface TreeHeader {
  title: string;
  modules: string[];
  functions: { name: string[]; module: number[]; origin: number[]; isPlumbing: number[] };
  nodeCount: number;
  nodes: Section;
}

interface Comparison {
  report: DiffReport;
  headline: string;
  reasons: string[];
  /** These two are before and after. */
  commands: string[];
  /** The time that one sample stands for. */
  sampleNs: number[];
}

interface DiffHeader extends TreeHeader {
  comparison: Comparison;
  /** Each node's own nanoseconds, before and after. */
  weights: Section[];
}

/** One of the kernel's counters over time. */
interface Series {
  key: string;
  title: string;
  isOfProgram: boolean;
  unit: string;
  mean: number;
  points: Section;
}

/** The passes through one region, by their start. */
type Instances = Record<"start" | "length" | "tid", Float64Array>;

interface Header extends TreeHeader {
  report: RunReport;
  durationNs: number;
  tickNs: number;
  /** Whether only a part of the recording was put in the page. */
  isPart: boolean;
  threads: { name: string; pid: number; tid: number }[];
  measures: StoredMeasure[];
  /** By function. */
  listings: Record<number, Section>;
  /** `null` with --no-source. */
  source: Record<string, Section> | null;
  lessons: Record<string, string>;
  /** Each of lookahead's pauses: its thread, start and end. */
  pauses: [number, number, number][];
  withoutMemory: string | null;
  series: Series[];
  /** Of the report's first regions. Each start is from the one before. */
  instances: (Record<keyof Instances, Section> & { count: number })[];
}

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

interface Instruction {
  address: string;
  text: string;
  /** The instruction of the same listing that it jumps to. */
  jump?: number;
  file?: number;
  line?: number;
  runs?: number;
  taken?: number;
  /** What the traces or the processor's records say of it, in words. */
  behaviour?: string;
  /** These are by the model: rates for one execution, over `modelledRuns`. */
  mispredicted?: number;
  misses?: Misses;
  modelledRuns?: number;
  stall?: number;
  /** The share of all CPU time, and the nanoseconds of waiting, in what it calls. */
  called?: number;
  waited?: number;
}

interface HotLoop {
  first: number;
  last: number;
  iterations: number | null;
  instructions: number;
  cycles: number;
  topdown: TopDown;
  ports: [string, number][];
  chain: { at: number | null; opcode: string; cycles: number }[];
}

interface Listing {
  files: string[];
  instructions: Instruction[];
  hotLoops: HotLoop[];
  notes: string[];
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
  | "file"
  | "line"
  | "at"
  | "node",
  string
>;

interface View {
  root: HTMLElement;
  update(state: State): void;
}

type Child = Node | string | null | undefined | false | Child[];
