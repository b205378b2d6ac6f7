//! A program on a pseudo-terminal, and the screen that a user would see.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::AsFd;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use pty_process::{Size, blocking};

use crate::Guard;

/// It is only there so that a broken test ends.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Terminal {
    child: Guard,
    pty: Arc<blocking::Pty>,
    output: Receiver<Vec<u8>>,
    parser: vt100::Parser,
    first_settings: Vec<u8>,
    /// All that the program has written so far.
    pub written: Vec<u8>,
}

impl Terminal {
    /// Of `command`, only the program, the arguments, the environment and the folder count.
    pub fn start(command: &Command, columns: u16, rows: u16) -> Self {
        let (pty, pts) = blocking::open().expect("a pseudo-terminal");
        pty.resize(Size::new(rows, columns)).expect("a size");
        let mut program = blocking::Command::new(command.get_program())
            .args(command.get_args())
            .env("TERM", "xterm-256color");
        for (name, value) in command.get_envs() {
            program = match value {
                Some(value) => program.env(name, value),
                None => program.env_remove(name),
            };
        }
        let program = program.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        let (first_settings, child) =
            (settings(&pty), Guard(program.spawn(pts).expect("the program starts")));
        let (pty, (sender, output)) = (Arc::new(pty), mpsc::channel());
        let reader = pty.clone();
        std::thread::spawn(move || {
            let mut chunk = [0; 1 << 16];
            while let Ok(count @ 1..) = (&*reader).read(&mut chunk)
                && sender.send(chunk[..count].to_vec()).is_ok()
            {}
        });
        Self {
            child,
            pty,
            output,
            parser: vt100::Parser::new(cells(rows), cells(columns), 0),
            first_settings,
            written: Vec::new(),
        }
    }

    pub fn pid(&self) -> i32 {
        self.child.0.id() as i32
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        (&*self.pty).write_all(keys.as_bytes()).expect("an open terminal");
        self
    }

    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        self.parser.screen_mut().set_size(cells(rows), cells(columns));
        self.pty.resize(Size::new(rows, columns)).expect("a size");
        self
    }

    /// One line for each row.
    pub fn screen(&self) -> String {
        let screen = self.parser.screen();
        Vec::from_iter(screen.rows(0, screen.size().1.get())).join("\n")
    }

    /// Returns whether the program has written any more.
    fn receive(&mut self, patience: Duration) -> bool {
        let Ok(chunk) = self.output.recv_timeout(patience) else { return false };
        self.parser.process(&chunk);
        self.written.extend(chunk);
        true
    }

    pub fn wait_until(&mut self, what: &str, condition: impl Fn(&str) -> bool) -> &mut Self {
        while !condition(&self.screen()) {
            assert!(self.receive(PATIENCE), "the screen never showed {what}:\n{}", self.screen());
        }
        self
    }

    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.wait_until(text, |screen| screen.contains(text))
    }

    /// Takes in what is written until there is a pause. It is for timings: a test waits for what it expects.
    pub fn settle(&mut self) {
        while self.receive(Duration::from_millis(30)) {}
    }

    /// Waits for the program's end.
    pub fn finish(&mut self) -> ExitStatus {
        while self.receive(PATIENCE) {}
        self.child.0.wait().expect("our own child")
    }

    /// Whether a shell would find the terminal as it left it.
    pub fn is_restored(&self) -> bool {
        let screen = self.parser.screen();
        !screen.alternate_screen() && !screen.hide_cursor() && self.has_first_settings()
    }

    pub fn has_first_settings(&self) -> bool {
        settings(&self.pty) == self.first_settings
    }

    pub fn has_colour(&self) -> bool {
        let (screen, (rows, columns)) = (self.parser.screen(), self.parser.screen().size());
        let mut cells = (0..rows.get())
            .flat_map(|row| (0..columns.get()).filter_map(move |column| screen.cell(row, column)));
        cells.any(|cell| [cell.fgcolor(), cell.bgcolor()] != [vt100::Color::Default; 2])
    }
}

fn cells(count: u16) -> NonZeroU16 {
    NonZeroU16::new(count).expect("a screen with cells")
}

fn settings(pty: &blocking::Pty) -> Vec<u8> {
    let terminal = pty.as_fd().try_clone_to_owned().expect("a descriptor");
    let output = Command::new("stty").arg("-g").stdin(terminal).output().expect("stty runs");
    assert!(output.status.success(), "{output:?}");
    output.stdout
}
