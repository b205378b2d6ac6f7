//! Where stops arrive, with a descriptor for a loop to sleep on.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use whyslow_sys::Pid;

use crate::{Refusal, Stopped};

pub enum Arrival {
    Stopped(Box<Stopped>),
    Refused { tid: Pid, name: String, why: Refusal },
}

pub(crate) struct Mailbox<T> {
    messages: Receiver<T>,
    bell: UnixStream,
    pub(crate) post: Post<T>,
}

pub(crate) struct Post<T> {
    messages: Sender<T>,
    bell: Arc<UnixStream>,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> io::Result<Self> {
        let ((sender, messages), (rope, bell)) = (mpsc::channel(), UnixStream::pair()?);
        rope.set_nonblocking(true).and_then(|()| bell.set_nonblocking(true))?;
        Ok(Self { messages, bell, post: Post { messages: sender, bell: rope.into() } })
    }

    pub(crate) fn try_receive(&self) -> Option<T> {
        self.messages.try_recv().ok().or_else(|| {
            let _ = (&self.bell).read(&mut [0; 256]);
            self.messages.try_recv().ok()
        })
    }

    /// Until the bell rings.
    pub(crate) fn sleep(&self) {
        whyslow_sys::signals::sleep_until_readable(self.bell());
    }

    pub(crate) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl<T> Post<T> {
    /// A message that nobody is left to receive is dropped.
    pub(crate) fn send(&self, message: T) {
        let _ = self.messages.send(message);
        self.ring();
    }

    pub(crate) fn ring(&self) {
        // A full buffer is ringing already.
        let _ = (&*self.bell).write(&[0]);
    }
}

impl<T> Clone for Post<T> {
    fn clone(&self) -> Self {
        Self { messages: self.messages.clone(), bell: self.bell.clone() }
    }
}

pub struct Inbox(pub(crate) Mailbox<Arrival>);

impl Inbox {
    pub fn new() -> io::Result<Self> {
        Mailbox::new().map(Self)
    }

    pub fn try_receive(&self) -> Option<Arrival> {
        self.0.try_receive()
    }

    /// It can be read from an arrival until `try_receive` has found no more.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.0.bell()
    }
}

impl Post<Arrival> {
    pub(crate) fn refuse(&self, tid: Pid, why: Refusal) {
        let name = whyslow_sys::procfs::stat(tid).map(|stat| stat.name).unwrap_or_default();
        self.send(Arrival::Refused { tid, name, why });
    }
}
