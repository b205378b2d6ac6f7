//! `whyslow diff`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use whyslow_analysis::{Filter, Selection, diff};
use whyslow_render::{html, json, markdown, terminal};

use crate::console::Stream;
use crate::failure::Failure;
use crate::input::{self, Needs, SymbolArgs};
use crate::page::PageArgs;

pub const FUNCTION_ROWS: usize = 12;

#[derive(clap::Args)]
#[group(id = "diff")]
pub struct Args {
    /// The earlier profile [default: whyslow.data.old]
    before: Option<PathBuf>,
    /// The later profile [default: whyslow.data]
    after: Option<PathBuf>,
    /// Show this many functions
    #[arg(long, value_name = "ROWS", default_value_t = FUNCTION_ROWS)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    page: PageArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(args: Args) -> Result<ExitCode, Failure> {
    args.page.check()?;
    let after_path = args.after.unwrap_or_else(input::default_path);
    let before_path = args.before.map_or_else(|| previous(&after_path), Ok)?;
    let open = |path| input::open_for_good(path, &args.symbols, Needs::WHOLE_RUN);
    let (before, after) = (open(&before_path)?, open(&after_path)?);
    let filter = Filter::default();
    let (before, after) = (Selection::new(before, &filter), Selection::new(after, &filter));
    let diff = diff::diff(&before, &after).map_err(Failure::new)?;
    if args.page.is_wanted() {
        args.page.write(&html::diff(&diff, &diff::stack_changes(&before, &after)))?;
        if args.page.is_stdout() || !(args.json || args.markdown) {
            return Ok(ExitCode::SUCCESS);
        }
    }
    if args.json {
        Stream::Out.write_json(&json::diff(&diff))?
    } else if args.markdown {
        Stream::Out.write(&markdown::diff(&diff, args.limit))?
    } else {
        Stream::Out.write(&terminal::diff(&diff, args.limit, &Stream::Out.style()))?
    }
    Ok(ExitCode::SUCCESS)
}

fn previous(latest: &Path) -> Result<PathBuf, Failure> {
    Some(latest.with_added_extension("old")).filter(|path| path.exists()).ok_or_else(|| {
        Failure::new(
            "there are not two profiles here. Run `whyslow CMD` before and after your change, or name two files",
        )
    })
}
