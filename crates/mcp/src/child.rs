//! Runs a command apart from the protocol's streams, for a limited time, and keeps a bounded part of what it prints.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{Instant, sleep_until};
use whyslow_sys::{Pid, isolation, signals};

/// Of each end of each stream.
const KEPT_BYTES: usize = 8000;
/// No pipe holds more, unless its owner is privileged.
const PIPE_BYTES: u64 = 1 << 20;
/// After `SIGTERM`, whyslow gives a program 2 s, and then finishes its profile.
const GRACE: Duration = Duration::from_secs(10);

pub struct Finished {
    pub status: ExitStatus,
    pub timed_out: bool,
    pub stdout: Printed,
    pub stderr: Printed,
}

#[derive(Default)]
pub struct Printed {
    start: Vec<u8>,
    end: Vec<u8>,
    bytes: usize,
}

impl Printed {
    fn add(&mut self, chunk: &[u8]) {
        self.bytes += chunk.len();
        self.start.extend(chunk.iter().take(KEPT_BYTES - self.start.len()));
        self.end.extend(chunk);
        self.end.drain(..self.end.len().saturating_sub(KEPT_BYTES));
    }

    /// Its first lines, with a mark if there were more.
    pub fn start(&self) -> String {
        let text = String::from_utf8_lossy(&self.start);
        match text.rsplit_once('\n') {
            _ if self.bytes <= KEPT_BYTES => text.into(),
            lines => format!("{}\n… (cut)\n", lines.map_or(&*text, |(whole, _)| whole)),
        }
    }

    pub fn end(&self, bytes: usize) -> String {
        let text = String::from_utf8_lossy(&self.end[self.end.len().saturating_sub(bytes)..]);
        format!("{}{}", if self.bytes > bytes { "…" } else { "" }, text.trim_end())
    }

    /// Takes what the pipe holds now. Its end may never come, if the program has left a daemon behind.
    fn finish(&mut self, mut pipe: impl AsFd + AsyncRead + Unpin + Send + 'static) -> io::Result<()> {
        let mut rest = Vec::new();
        match File::from(pipe.as_fd().try_clone_to_owned()?).take(PIPE_BYTES).read_to_end(&mut rest) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => self.add(&rest),
        }
        // Such a daemon would die of a pipe with no reader.
        tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        Ok(())
    }
}

/// Kills a child's process group, unless the child has ended by itself.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.into_iter().for_each(isolation::kill_group);
    }
}

/// Dropping the future ends the command and all that it started.
pub async fn run(mut command: Command, limit: Duration) -> io::Result<Finished> {
    isolation::in_own_session(&mut command)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = tokio::process::Command::from(command).spawn()?;
    let pid = child.id().expect("the child has not been waited for") as Pid;
    let mut group = Group(Some(pid));
    let (mut out, mut err) = child.stdout.take().zip(child.stderr.take()).expect("both are pipes");
    let (mut stdout, mut stderr) = (Printed::default(), Printed::default());
    let (mut deadline, mut timed_out) = (Instant::now() + limit, false);
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            () = read(&mut out, &mut stdout) => {}
            () = read(&mut err, &mut stderr) => {}
            () = sleep_until(deadline) => {
                if timed_out {
                    isolation::kill_group(pid);
                } else {
                    signals::send(pid, tokio::signal::unix::SignalKind::terminate().as_raw_value())?;
                }
                (deadline, timed_out) = (Instant::now() + GRACE, true);
            }
        }
    };
    group.0.take_if(|_| !timed_out);
    stdout.finish(out)?;
    stderr.finish(err)?;
    Ok(Finished { status, timed_out, stdout, stderr })
}

/// One chunk. It never returns once the pipe has ended.
async fn read(pipe: &mut (impl AsyncRead + Unpin), printed: &mut Printed) {
    let mut chunk = vec![0; 1 << 16];
    match pipe.read(&mut chunk).await {
        Ok(count @ 1..) => printed.add(&chunk[..count]),
        _ => std::future::pending().await,
    }
}
