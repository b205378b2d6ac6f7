//! Go's goroutines that wait. Those that run are on threads, and need nothing special.
//!
//! Only the registers that a goroutine saves are read, which have had one place in its record in every version.

use whyslow_isa::x86;
use whyslow_profile::Awaited;
use whyslow_symbols::unwind::UnwindTables;
use whyslow_sys::Pid;

use super::remote::Remote;
use super::{Found, Parked, Runtime};

/// In a goroutine's record: its stack pointer, its program counter and the record's own address.
const SAVED: u64 = 56;
const MOST_LOOKED_AT: u64 = 96;

struct Go {
    remote: Remote,
    /// The address of the slice of all goroutines.
    all: u64,
    park: std::ops::Range<u64>,
}

pub(super) fn find(pid: Pid, tables: &UnwindTables, bias: u64) -> Found {
    let binary = Some(tables.binary()).filter(|binary| binary.is_go())?;
    // A stripped program has no names for its variables, but this function reads that one first.
    let from_code = || {
        let range = tables
            .go_function_named("runtime.forEachG")
            .filter(|_| binary.arch == whyslow_isa::Arch::X86_64)?;
        let loads = x86::decode(range.start, binary.bytes(range)?)
            .filter(|code| code.is_ip_rel_memory_operand() && x86::mnemonic(code) == "mov");
        let addresses = Vec::from_iter(loads.map(|load| load.ip_rel_memory_address()));
        addresses.iter().copied().find(|address| addresses.contains(&address.wrapping_add(8)))
    };
    let all = binary.symbol("runtime.allgs").map(|range| range.start).or_else(from_code);
    let go = all.zip(tables.go_function_named("runtime.gopark")).map(|(all, park)| {
        let park = park.start.wrapping_add(bias)..park.end.wrapping_add(bias);
        Box::new(Go { remote: Remote(pid), all: all.wrapping_add(bias), park }) as Box<dyn Runtime>
    });
    Some(go.ok_or("Goroutines' waits are not shown, because this version of Go's runtime is not known. Its own block profile has them.".into()))
}

impl Runtime for Go {
    fn module(&self) -> &'static str {
        ""
    }

    fn parked(&mut self) -> Option<(Vec<Parked>, f64)> {
        let slice = self.remote.fields(self.all, 16)?;
        let (start, count) = (slice.u64(0)?, slice.u64(8)?);
        // Evenly spaced, from a start that changes.
        let step = count.div_ceil(MOST_LOOKED_AT).max(1);
        let parked = (fastrand::u64(..step)..count).step_by(step as usize).filter_map(|index| {
            let record = self.remote.u64(start, index.checked_mul(8)?)?;
            let saved = self.remote.fields(record.checked_add(SAVED)?, 24)?;
            let (sp, pc) = (saved.u64(0)?, saved.u64(8)?);
            (sp != 0 && self.park.contains(&pc) && saved.u64(16)? == record).then_some(Parked {
                sp,
                pc,
                saved_at: record + SAVED,
            })
        });
        Some((parked.collect(), step as f64))
    }
}

/// By the names of a parked goroutine's functions, innermost first. `None` for the runtime's own, and for what is unknown.
pub(super) fn reason(names: impl Iterator<Item = String>) -> Option<(Awaited, &'static str)> {
    let names = Vec::from_iter(names);
    names.iter().find(|name| !name.starts_with("runtime.") && !name.starts_with("unique."))?;
    names.iter().find_map(|name| {
        Some(match name.as_str() {
            "runtime.chanrecv" | "runtime.chansend" | "runtime.selectgo" => (Awaited::Thread, "a channel"),
            "runtime.semacquire1" | "sync.runtime_notifyListWait" => {
                (Awaited::Thread, "a lock or another goroutine")
            }
            "time.Sleep" => (Awaited::Timer, "a timer (sleep)"),
            "runtime.netpollblock" => (Awaited::Other, "the network or a pipe"),
            _ => return None,
        })
    })
}
