//! Writes the HTML page, and opens it in a browser.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::console::{self, Stream};
use crate::failure::Failure;
use crate::output::{self, kinds};

const DEFAULT_PATH: &str = "whyslow.html";
/// An opener that cannot open anything says so at once. One that is the browser itself runs on.
const OPENER_PATIENCE: Duration = Duration::from_millis(700);

#[derive(clap::Args, Default)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("page").multiple(true))]
pub struct PageArgs {
    /// Write the report as one HTML file that works offline
    #[arg(long, value_name = "OUT", group = "page")]
    html: Option<PathBuf>,
    /// Open that file in a browser [default file: whyslow.html]
    #[arg(long, group = "page")]
    open: bool,
    /// Leave source text out of that file
    #[arg(long, requires = "page")]
    no_source: bool,
}

impl PageArgs {
    pub fn is_wanted(&self) -> bool {
        self.html.is_some() || self.open
    }

    pub fn has_source(&self) -> bool {
        !self.no_source
    }

    fn path(&self) -> &Path {
        self.html.as_deref().unwrap_or(Path::new(DEFAULT_PATH))
    }

    pub fn is_stdout(&self) -> bool {
        self.path() == Path::new(output::STDOUT)
    }

    /// Before any long work.
    pub fn check(&self) -> Result<(), Failure> {
        if !self.is_wanted() {
            Ok(())
        } else if self.is_stdout() && (self.open || Stream::Out.is_terminal()) {
            Err(Failure::usage("a browser needs a file. Name one, as in --html out.html"))
        } else {
            output::check(self.path(), kinds::PAGE)
        }
    }

    /// The profile is not there yet for `check` to find.
    pub fn check_apart_from(&self, profile: &Path) -> Result<(), Failure> {
        if self.is_wanted()
            && !self.is_stdout()
            && path::absolute(self.path()).ok() == path::absolute(profile).ok()
        {
            return Err(Failure::usage(
                "the page and the profile need a file each. Give --html and -o different names",
            ));
        }
        Ok(())
    }

    pub fn write(&self, page: &str) -> Result<(), Failure> {
        output::write(self.path(), kinds::PAGE, page.as_bytes())?;
        if !self.is_stdout() {
            console::say(&format!("wrote {} ({} KB).", self.path().display(), page.len().div_ceil(1000)));
        }
        if self.open {
            // The page is there either way, so this is no failure.
            open(self.path()).unwrap_or_else(|why| {
                console::say(&format!(
                    "cannot open a browser: {why}. Open the file yourself, or set BROWSER."
                ))
            });
        }
        Ok(())
    }
}

fn open(page: &Path) -> Result<(), String> {
    let page = path::absolute(page).map_err(|error| error.to_string())?;
    let chosen = env::var("BROWSER").unwrap_or_default();
    let mut why = String::new();
    for opener in chosen.split(':').filter(|opener| !opener.trim().is_empty()).chain(["xdg-open"]) {
        match start(opener, &page) {
            Ok(()) => return Ok(()),
            Err(error) if why.is_empty() => why = format!("{opener} {error}"),
            Err(_) => {}
        }
    }
    Err(why)
}

/// `opener` is a program and its options, as in the BROWSER variable.
fn start(opener: &str, page: &Path) -> Result<(), String> {
    let mut words = opener.split_whitespace().filter(|word| *word != "%s");
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().map_err(|error| format!("did not start ({error})"))?;
    let started = Instant::now();
    while started.elapsed() < OPENER_PATIENCE {
        match child.try_wait() {
            Ok(None) => std::thread::sleep(Duration::from_millis(20)),
            Ok(Some(status)) if !status.success() => return Err(format!("failed ({status})")),
            _ => break,
        }
    }
    Ok(())
}
