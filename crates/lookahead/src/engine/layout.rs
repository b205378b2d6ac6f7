//! Where everything lies in the memory that the worker shares with its parent.
//!
//! These are the worker's addresses. All are below 2 GiB, so translated code reaches any of them with a
//! 32-bit displacement and needs no base register.

pub const PAGE: u64 = 4096;
const MIB: u32 = 1 << 20;

pub const BASE: u32 = 0x4000_0000;

/// A [`super::handoff::Handoff`].
pub const HANDOFF: u32 = BASE;

// What the two sides exchange at each hand-off.
pub const GPRS: u32 = BASE + 128;
pub const RFLAGS: u32 = BASE + 256;
/// The translated code to run next, or one of the two other things that the worker can do.
pub const RESUME: u32 = BASE + 264;
pub const MAP_WARMED: u64 = 0;
pub const RUN_SCRIPT: u64 = 1;
/// Why translated code stopped: the index of an exit, or `FAULT_EXIT` plus a signal number.
pub const EXIT: u32 = BASE + 272;
pub const FAULT_EXIT: u32 = 0x7fff_ff00;
/// `FUEL_BIAS` plus the instructions that may still run, so its top byte turns from 1 to 0 as they run out.
pub const FUEL: u32 = BASE + 280;
pub const FUEL_BIAS: u64 = 1 << 56;
/// The end of the last complete record in the trace.
pub const CURSOR: u32 = BASE + 288;
/// The guest address of the latest indirect branch's target.
pub const BRANCH_TARGET: u32 = BASE + 296;
/// A word for each of `WARMED`: how far it has memory behind it.
pub const WARM_ENDS: u32 = BASE + 304;

// Translated code's own variables.
pub const SPILLS: u32 = BASE + 512;
pub const SAVED_FLAGS: u32 = BASE + 640;
pub const NEXT_CODE: u32 = BASE + 648;
pub const HOST_RSP: u32 = BASE + 656;
pub const FS_BASE: u32 = BASE + 664;
pub const GS_BASE: u32 = BASE + 672;
/// Points to the routine that leaves translated code.
pub const LEAVE: u32 = BASE + 680;
/// Points to the code that handles an indirect branch whose target is not in `JUMPS`.
pub const JUMP_MISS: u32 = BASE + 688;

// A replay's own variables.
/// Points to the routine that leaves the guest's own code.
pub const COME_BACK: u32 = BASE + 704;
/// 1 while that code runs.
pub const IS_NATIVE: u32 = BASE + 712;
pub const HOST_FS_BASE: u32 = BASE + 720;
/// The low half of the time-stamp counter when the run began.
pub const STARTED: u32 = BASE + 728;
pub const COUNTDOWN: u32 = BASE + 736;
/// How many commands of the latest script were carried out.
pub const SCRIPT_DONE: u32 = BASE + 744;

pub const XSAVE: u32 = BASE + 0x1000;
pub const XSAVE_BYTES: usize = 0x1000;
/// x87, SSE, AVX and AVX-512. Protection keys and AMX tiles are left alone.
pub const XSAVE_FEATURES: u32 = 0xe7;

/// The registers that each probe waits for.
pub const PROBES: u32 = BASE + 0x2000;
pub const PROBE_BYTES: u32 = 16 * 8;
pub const MAX_PROBES: usize = 64;

/// Two pages that stand in for neighbours in the guest which are not neighbours in `POOL`.
pub const BOUNCE: u32 = BASE + 0x4000;

pub const SIGNAL_STACK: u32 = BASE + 0x1_0000;
pub const SIGNAL_STACK_BYTES: usize = 0x1_0000;

/// Two bytes per page of guest code: a zero, then 1 while the page's translations are known to be current.
pub const GATES: u32 = BASE + 0x2_0000;
pub const MAX_GATES: usize = 0x1_0000;

/// A two-way hash table from guest addresses to translated code.
pub const JUMPS: u32 = BASE + MIB;
pub const JUMP_SET_BYTES: u32 = 32;
pub const JUMP_SET_BITS: u32 = 15;
pub const JUMP_HASH: u32 = 0x9e37_79b1;

/// A direct-mapped table from guest pages to their copies.
pub const TLB: u32 = BASE + 2 * MIB;
pub const TLB_ENTRIES: u32 = 1 << 16;
pub const TLB_ENTRY_BYTES: u32 = 32;
pub const TLB_READ_TAG: u32 = 0;
pub const TLB_WRITE_TAG: u32 = 8;
pub const TLB_COPY: u32 = 16;

pub const CODE: u32 = BASE + 4 * MIB;
pub const CODE_BYTES: u32 = 124 * MIB;

/// The copied pages.
pub const POOL: u32 = CODE + CODE_BYTES;
pub const POOL_BYTES: u32 = 128 * MIB;

pub const TRACE: u32 = POOL + POOL_BYTES;
pub const TRACE_BYTES: u32 = 128 * MIB;
/// Takes the records of a run whose trace is not wanted, and the overshoot of one that fills `TRACE`.
pub const TRACE_SLACK: u32 = TRACE + TRACE_BYTES;
pub const TRACE_SLACK_BYTES: u32 = 8 * MIB;

/// A retrace hands over its records after this many instructions, so that they stay in the caches.
pub const RETRACE_SLICE: u64 = 1 << 14;
pub const MOST_VALUES_PER_INSTRUCTION: usize = 12;

/// The start and size of each part that is given memory before a run needs it. The hash tables come as one.
pub const WARMED: [(u32, u32); 4] =
    [(POOL, POOL_BYTES), (TRACE, TRACE_BYTES), (CODE, CODE_BYTES), (JUMPS, CODE - JUMPS)];

/// A replay's commands, of four words each, and then their data.
pub const SCRIPT: u32 = TRACE_SLACK + TRACE_SLACK_BYTES;
pub const MOST_COMMANDS: usize = 2048;
pub const SCRIPT_DATA: u32 = SCRIPT + 32 * MOST_COMMANDS as u32;
/// Offsets in the registers of a replay, which begin as `GPRS` and `RFLAGS` do.
pub const STATE_RIP: u32 = 136;
pub const STATE_FS_BASE: u32 = 144;
pub const STATE_XSAVE: u32 = 192;

pub const TOTAL_BYTES: usize = (SCRIPT + MIB - BASE) as usize;
