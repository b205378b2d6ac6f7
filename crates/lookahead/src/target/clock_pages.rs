//! The vDSO's data pages, which the kernel will not copy from another process.
//!
//! Every process has the same ones at the same distance below its vDSO, so ours stand in for the target's.

use std::io::{PipeReader, PipeWriter, Read};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::{LazyLock, Mutex};

use whyslow_sys::{own_process, procfs};

struct OwnPages {
    vdso: u64,
    data: Vec<Range<u64>>,
    /// Some of the pages raise `SIGBUS` when touched. Writing one to a pipe fails cleanly instead.
    pipe: Mutex<(PipeReader, PipeWriter)>,
}

static OWN: LazyLock<Option<OwnPages>> = LazyLock::new(|| {
    let mappings = procfs::mappings(own_process::pid()).ok()?;
    let data = mappings.iter().filter(|mapping| mapping.path.to_string_lossy().starts_with("[vvar"));
    Some(OwnPages {
        vdso: procfs::auxiliary_value(own_process::pid(), libc::AT_SYSINFO_EHDR)?,
        data: data.map(|mapping| mapping.start..mapping.end).collect(),
        pipe: Mutex::new(std::io::pipe().ok()?),
    })
});

/// Copies the data page that lies `distance` bytes below the vDSO, if there is one.
pub fn read(distance: u64, into: &mut [u8]) -> bool {
    let Some(pages) = &*OWN else { return false };
    let address = pages.vdso.wrapping_sub(distance);
    let Ok(mut pipe) = pages.pipe.lock() else { return false };
    if !pages.data.iter().any(|range| range.contains(&address)) {
        return false;
    }
    // SAFETY: the kernel checks the address, and only reads from it.
    let written = unsafe { libc::write(pipe.1.as_raw_fd(), address as *const _, into.len()) };
    let written = usize::try_from(written).unwrap_or(0);
    pipe.0.read_exact(&mut into[..written]).is_ok() && written == into.len()
}
