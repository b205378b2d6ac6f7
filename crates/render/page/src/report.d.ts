// The parts of `whyslow report --json` that the page reads. docs/json.md describes them.

interface Estimate {
  value: number;
  low: number | null;
  high: number | null;
  source?: string;
}

interface Place {
  function: string | null;
  file: string | null;
  line: number | null;
}

interface Site extends Place {
  module: string;
  address: string;
}

/** Each node's share is under its key. */
interface TopDown {
  source: string;
  user_s?: number;
  bottleneck?: string[];
  [node: string]: unknown;
}

interface RunTopDown extends TopDown {
  core: { name: string; checked: boolean; latency_cycles: number[] } | null;
  modelled_over_measured?: number | null;
  timeline: { start_s: number; topdown: TopDown }[] | null;
}

interface Finding extends Place {
  cause: string;
  share: number;
  /** "the time", or else some sampled events. */
  share_of: string;
  speedup_if_fixed: number | null;
  speedup_is_bound: boolean;
  source: string;
  summary: string;
  evidence: string[];
  advice: string;
}

interface Misses {
  l1: number;
  served_by_l2: number;
  served_by_l3: number;
  served_by_dram: number;
  prefetched: number;
  page_walks: number;
}

interface FunctionFigures {
  name: string;
  module: string;
  hottest_line: { file: string; line: number } | null;
  instructions: Estimate | null;
  ipc: Estimate | null;
  topdown: TopDown | null;
  ratios?: Record<string, Estimate | null>;
  misses: Misses | null;
  mispredicts: number | null;
}

interface Service {
  samples: number;
  mean_latency_cycles: number | null;
  levels: { level: string; remote: boolean; share: number }[];
  tlb_misses: number | null;
}

interface Access extends Site {
  opcode: string | null;
  kind: string | null;
  size: number | null;
  count: Estimate | null;
  pattern: string | null;
  stride: number | null;
  min_footprint_bytes: number | null;
  line_use: Estimate | null;
  data: { name: string }[];
  /** These two are of sampled accesses. */
  share?: number;
  served?: Service;
}

interface SharedLine {
  address: string;
  data: string;
  contended_samples: number;
  threads: number;
  mean_latency_cycles: number | null;
  sharing: "true" | "false" | null;
  users: (Site & { offset: number; kind: string | null; samples: number; threads: number })[];
}

interface CallRow {
  name: string;
  module: string;
  count: number;
  self_s: number | null;
  total_wait_s: number | null;
  median_s: number | null;
  slowest_s: number | null;
  too_short: boolean | null;
  may_miss_calls: boolean;
}

interface CallGraph {
  count: number;
  probe_s: number;
  probed_functions: number;
  pairs: { caller: string | null; callee: string; count: number; total_s: number }[];
  critical_path: { name: string; count: number; total_s: number }[];
  left_alone: unknown[];
}

interface Explained {
  function: string | null;
  topdown: TopDown | null;
  findings: Finding[] | null;
}

interface Phase extends Explained {
  start_s: number;
  end_s: number;
  activity: string;
}

interface Region extends Explained {
  name: string;
  count: number;
  total_s: number;
  p50_s: number | null;
  p99_s: number | null;
  max_s: number | null;
}

interface RunReport {
  run: {
    command: string[];
    target: string;
    exit_code: number | null;
    wall_s: number;
    paused_s: number;
    user_s: number | null;
    system_s: number | null;
    waiting_s: number | null;
    cores_used: number | null;
    started_unix_s: number | null;
    machine: { cpu: string; cpus: number; kernel: string };
  };
  samples: { total: number; lost: number; sampler: string; period_s: number | null; selected_share: number };
  functions: FunctionFigures[];
  kernel: { entry: string; caller: Place | null; share: number }[];
  waits: { reason: string; seconds: number; caller: Place | null }[] | null;
  instructions: Estimate | null;
  ipc: Estimate | null;
  clock_hz: Estimate | null;
  lookahead: { bursts: number; timed: number; traced_instructions: number } | null;
  events?: { name: string; count: number; samples: number }[];
  topdown: RunTopDown | null;
  findings: Finding[] | null;
  verdict: string | null;
  calls: CallRow[] | null;
  call_graph: CallGraph | null;
  system: { limit: { text: string } | null };
  phases: Phase[];
  regions: Region[];
  warnings: string[];
  memory?: Access[];
  served?: Service;
  latency_bands?: { least_cycles: number; below_cycles: number | null; samples: number }[];
  contended_lines?: SharedLine[];
}

/** Of `whyslow diff --json`. */
interface DiffReport {
  verdict: string;
  before_s: number;
  after_s: number;
  split: Record<string, { before: number; after: number; change_s: number; beyond_noise: boolean }>;
  changed: { name: string; module: string; before_s: number; after_s: number }[];
  topdown: Record<string, { before_s: number; after_s: number; trend: string } | string> | null;
  findings: Record<"came" | "went" | "stayed", Finding[]> | null;
  warnings: string[];
}
