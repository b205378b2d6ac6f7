//! Local sockets: who is at the other end, and turning callers away.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};

use crate::{Pid, check};

/// The process, by our own numbering, and its effective user.
pub fn process_and_user(stream: &UnixStream) -> io::Result<(Pid, u32)> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes to `peer`, which holds only integers.
    check(unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut size,
        )
    })?;
    Ok((peer.pid, peer.uid))
}

/// Refuses further connections, and has `accept` fail once those that wait have been taken.
pub fn stop_listening(listener: &UnixListener) {
    // SAFETY: it takes only integers, and the descriptor is open.
    unsafe { libc::shutdown(listener.as_raw_fd(), libc::SHUT_RD) };
}
