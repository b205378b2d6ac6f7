//! The socket at which a runtime calls whyslow.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use whyslow_probes::{Greeting, Link};
use whyslow_sys::{Pid, clock, own_process, peer};

pub(crate) struct Door {
    pub listener: UnixListener,
    /// Abstract.
    pub(super) address: String,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let address = format!("whyslow-{}-{}", own_process::pid(), clock::now_ns());
        Ok(Self { listener: UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?, address })
    }

    /// `None` for a process that dies meanwhile, or that is no business of ours.
    pub fn admit(&self) -> io::Result<Option<(Pid, Link, Greeting)>> {
        let (stream, _) = self.listener.accept()?;
        let peer =
            peer::process_and_user(&stream).ok().filter(|(_, user)| *user == own_process::effective_uid());
        Ok(peer.and_then(|(pid, _)| Link::open(stream).ok().map(|(link, greeting)| (pid, link, greeting))))
    }

    /// A program that starts from now on finds nobody to wait for.
    pub fn close(&self) {
        peer::stop_listening(&self.listener);
    }
}
