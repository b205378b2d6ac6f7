//! Read-only file mappings that last as long as the process.
//!
//! A recorder needs each binary until it exits, even one that is deleted meanwhile, so nothing is ever unmapped.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);

/// Maps all of `file`. If it is later truncated, the lost part reads as zeros.
pub fn map(file: &File) -> io::Result<&'static [u8]> {
    static GUARD: Once = Once::new();
    GUARD.call_once(survive_truncation);
    let length = file.metadata()?.len() as usize;
    if length == 0 {
        return Ok(&[]);
    }
    // SAFETY: another process could overwrite the file in place, but the bytes go only to bounds-checked parsers,
    // for which any value is valid.
    let mapping = unsafe { memmap2::MmapOptions::new().len(length).map_copy_read_only(file)? };
    Ok(Box::leak(Box::new(mapping)))
}

/// Whether code in `file` may be run, which it may not on a `noexec` mount.
pub fn can_execute(file: &File) -> bool {
    // SAFETY: a new mapping at an address of the kernel's choice aliases nothing, and nothing reads it.
    unsafe {
        let start = libc::mmap(
            std::ptr::null_mut(),
            1,
            libc::PROT_READ | libc::PROT_EXEC,
            libc::MAP_PRIVATE,
            file.as_raw_fd(),
            0,
        );
        start != libc::MAP_FAILED && libc::munmap(start, 1) == 0
    }
}

fn survive_truncation() {
    PAGE_SIZE.store(crate::memory::page_size(), Ordering::Relaxed);
    // SAFETY: all zeros is a valid sigaction, and the handler makes only async-signal-safe calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = supply_zero_page as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

extern "C" fn supply_zero_page(signal: i32, info: *mut libc::siginfo_t, _context: *mut libc::c_void) {
    let page_size = PAGE_SIZE.load(Ordering::Relaxed);
    // SAFETY: the kernel passes a valid `info`. BUS_ADRERR means a mapped page with no file behind it, so
    // replacing that page discards nothing.
    unsafe {
        let page = ((*info).si_addr() as usize & !(page_size - 1)) as *mut libc::c_void;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, page_size, libc::PROT_READ, flags, -1, 0) == libc::MAP_FAILED
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn a_truncated_file_reads_as_zeros() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 200_000]).unwrap();
        let bytes = super::map(&file).unwrap();
        file.set_len(10).unwrap();
        assert_eq!((bytes[0], std::hint::black_box(bytes)[199_999]), (7, 0));
    }
}
