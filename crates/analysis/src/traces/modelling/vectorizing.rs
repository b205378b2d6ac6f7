//! Whether a loop could be done with vectors, what stopped the compiler, and what to change in that build.

use whyslow_profile::{Hindrances, Location, LoopShape, ModelledLoop, Obstacle};

use crate::Selection;
use crate::builds::{Build, Compiler, Language};

/// Vectors gain little on a shorter run of elements.
const FEWEST_TRIPS: f64 = 24.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Vectorizing {
    /// As scripts know it, such as `aliasing`.
    pub verdict: &'static str,
    /// No iteration needs another's results, but for counters and sums. `None` if that is not known.
    pub is_independent: Option<bool>,
    pub reason: String,
    /// Only for a loop that can be vectorized.
    pub advice: Option<String>,
}

/// What is known of one loop.
pub(super) struct Facts<'f, 'a> {
    pub modelled: &'f ModelledLoop,
    pub build: Build<'a>,
    pub trips: f64,
    /// Of the widest vectors that it works on.
    pub vector_bits: u32,
    /// A branch on its elements can end it.
    pub exits_early: bool,
    /// It takes square roots, and is ready to call the C library for a negative one.
    pub may_set_errno: bool,
}

impl Facts<'_, '_> {
    pub fn exits_early(
        selection: &Selection,
        modelled: &ModelledLoop,
        is_inside: impl Fn(Location) -> bool,
    ) -> bool {
        let rejoins = modelled.hindrances.and_then(|found| found.branch).and_then(|branch| {
            let location = selection.profile.locations[branch as usize];
            let code = selection.shared.code.of(selection.function_at(branch))?;
            code.branch_rejoins(location, |address| is_inside(Location { address, ..location }))
        });
        modelled.shape() == LoopShape::Search && rejoins != Some(true)
    }

    pub fn verdict(&self) -> Vectorizing {
        let (verdict, is_independent, reason) = match (self.modelled.shape(), self.modelled.obstacle()) {
            (LoopShape::Polling, _) => ("waits", None, "It only waits for something to change."),
            (LoopShape::Other, obstacle) if self.vector_bits > 0 && obstacle != Obstacle::Call => {
                ("vectorized", None, "It works on vectors already.")
            }
            (LoopShape::Other, obstacle) => impossible(obstacle),
            _ if self.trips < FEWEST_TRIPS => {
                ("short", Some(true), "It has too few iterations in a row to fill vectors.")
            }
            _ => return self.possible(),
        };
        Vectorizing { verdict, is_independent, reason: reason.into(), advice: None }
    }

    fn possible(&self) -> Vectorizing {
        let Hindrances {
            may_alias,
            has_float_order,
            needs_avx2,
            checks_bounds,
            branch,
            looks_for_bytes,
            appends,
            cycles_table,
        } = self.modelled.hindrances.unwrap_or_default();
        let (build, language) = (&self.build, self.build.language);
        let only = |verdict, is_independent, reason: &str, advice: &str| Vectorizing {
            verdict,
            is_independent,
            reason: reason.into(),
            advice: Some(advice.into()),
        };
        if looks_for_bytes {
            let reason = "All that it does with each byte is to test it for equality.";
            return only("byte-search", None, reason, byte_search(language));
        }
        if language == Language::Go {
            let advice = "Handle eight bytes at a time in a uint64, or call a routine of the bytes package.";
            let found = only(
                "compiler",
                Some(true),
                "Its iterations are independent, but Go's compiler vectorizes no loops.",
                advice,
            );
            // Wider elements would take assembly.
            return Vectorizing {
                advice: found.advice.filter(|_| self.modelled.element_bytes == 1),
                ..found
            };
        }
        let is_gcc = build.compiler == Compiler::Gcc;
        let has_errno = self.may_set_errno && !build.has("-fno-math-errno");
        let has_test = branch.is_some() && !has_errno;
        let switch = build.vectorizer_switch();
        let found = [
            (
                "early-exit",
                has_test && self.exits_early,
                "an element can end the loop",
                early_exit(language).into(),
            ),
            ("errno", has_errno, "a square root may have to set errno", "build with -fno-math-errno".into()),
            (
                "table",
                cycles_table,
                "its counter goes round a small table",
                "repeat the table to fill a block of 32 bytes, and handle a block at a time".into(),
            ),
            ("appending", appends, "it appends one element at a time", appending(language).into()),
            (
                "aliasing",
                may_alias && !appends && !cycles_table,
                "its stores might change a variable that it uses",
                aliasing(language).into(),
            ),
            (
                "float-order",
                has_float_order && !build.has_fast_math(),
                "another order would round its floating-point result differently",
                float_order(build),
            ),
            (
                "bounds-checks",
                checks_bounds && !appends && language == Language::Rust,
                "it checks each index",
                "iterate with zip or chunks_exact, or cut all slices to one length before the loop".into(),
            ),
            (
                "flags",
                switch.is_some(),
                "the options hold the vectorizer back",
                format!("build {}", switch.unwrap_or_default()),
            ),
            (
                "branch",
                has_test && !self.exits_early,
                "it branches on each element",
                branches(is_gcc && !build.has_fast_math() && !build.has("-fno-trapping-math")),
            ),
            (
                "target",
                needs_avx2 && !build.has_avx,
                "baseline x86-64 lacks a vector form of one of its instructions",
                format!("build {}", build.newer_target()),
            ),
        ];
        let found = Vec::from_iter(found.into_iter().filter(|(_, holds, ..)| *holds));
        let independent = match self.modelled.shape() {
            LoopShape::Reduction => "Its iterations are independent, but for a running result.",
            _ => "Its iterations are independent.",
        };
        let Some((verdict, ..)) = found.first() else {
            return only("unknown-reason", Some(true), independent, ask_compiler(build));
        };
        let reasons = Vec::from_iter(found.iter().map(|(_, _, reason, _)| *reason)).join(", and ");
        let changes = Vec::from_iter(found.iter().map(|(.., change)| change.as_str())).join("; and ");
        let advice = format!("So that it can be vectorized, {changes}.");
        only(
            verdict,
            Some(true),
            &format!("{independent} The compiler left it alone because {reasons}."),
            &advice,
        )
    }
}

fn impossible(obstacle: Obstacle) -> (&'static str, Option<bool>, &'static str) {
    match obstacle {
        Obstacle::Unstated => {
            ("unknown", None, "Too few iterations were seen in a row, or it goes through no array.")
        }
        Obstacle::Vectorized => ("vectorized", None, "It moves whole vectors already."),
        Obstacle::Call => ("call", None, "It calls a function that was not inlined."),
        Obstacle::Scatter => {
            ("scatter", Some(false), "It stores to places that its data choose, and two may be the same.")
        }
        Obstacle::Gather => {
            ("gather", None, "It loads from scattered places, which vectors do little faster.")
        }
        Obstacle::Stride => ("stride", None, "Its elements are not next to each other."),
        Obstacle::Recurrence => {
            ("dependence", Some(false), "Each iteration needs a result of the one before.")
        }
        Obstacle::StoredRecurrence => {
            ("dependence", Some(false), "It loads what an earlier iteration stored.")
        }
        Obstacle::Branches => ("branches", None, "Its iterations take too many different ways."),
        Obstacle::Instruction => ("instruction", Some(true), "One of its instructions has no vector form."),
    }
}

fn byte_search(language: Language) -> &'static str {
    match language {
        Language::Rust => {
            "Jump from one match to the next with the memchr crate, or count them with bytecount."
        }
        Language::Go => {
            "Jump from one match to the next with bytes.IndexByte, or count them with bytes.Count."
        }
        Language::Cpp => {
            "Jump from one match to the next with std::string_view::find or memchr. If matches are dense, compare 32 bytes at once and work on the mask."
        }
        _ => {
            "Jump from one match to the next with memchr. If matches are dense, compare 32 bytes at once and work on the mask."
        }
    }
}

fn early_exit(language: Language) -> &'static str {
    match language {
        Language::Rust => {
            "test each of chunks_exact(32) with a fold that has no early exit, and search only the chunk that matches"
        }
        _ => "test blocks of 32 elements with no early exit, and search only the block that matches",
    }
}

fn appending(language: Language) -> &'static str {
    match language {
        Language::Rust => {
            "make room first and fill a slice, or use extend_from_slice, or collect from an iterator of known length"
        }
        _ => "size the array first, store by index, and set its length once",
    }
}

fn aliasing(language: Language) -> &'static str {
    match language {
        Language::C => "keep that variable in a local during the loop, or declare the pointers restrict",
        Language::Cpp => {
            "keep that variable (often a member, or a vector's data() or size()) in a local during the loop, or use __restrict pointers"
        }
        Language::Rust => "take the slices and fields that it uses into locals before the loop",
        _ => "keep that variable in a local during the loop",
    }
}

fn float_order(build: &Build) -> String {
    let has_openmp = build.has("-fopenmp") || build.has("-fopenmp-simd");
    let option = if has_openmp { "" } else { ", and build with -fopenmp-simd" };
    match (build.language, build.compiler) {
        (Language::Rust, _) => {
            "keep an array of 8 or 16 partial results over chunks_exact, and combine them afterwards".into()
        }
        (Language::Fortran, _) => format!("put `!$omp simd` with a reduction clause before it{option}"),
        (_, Compiler::Clang) => {
            "put `#pragma clang loop vectorize(enable)` before it, which allows that order".into()
        }
        _ => format!("put `#pragma omp simd` with a reduction clause before it{option}"),
    }
}

fn branches(may_trap: bool) -> String {
    let option = if may_trap { " (for floating-point tests, with -fno-trapping-math)" } else { "" };
    format!("store or add on every iteration, and select the value rather than branching{option}")
}

fn ask_compiler(build: &Build) -> &'static str {
    match (build.language, build.compiler) {
        (Language::Rust, _) => {
            "Ask why it was left alone with -Cremark=loop-vectorize, or write it with std::arch or the wide crate."
        }
        (_, Compiler::Gcc) => {
            "Ask why it was left alone with -fopt-info-vec-missed, or write it with intrinsics."
        }
        (_, Compiler::Clang) => {
            "Ask why it was left alone with -Rpass-analysis=loop-vectorize, or write it with intrinsics."
        }
        _ => {
            "Check that the build has the vectorizer on, or write it with intrinsics. With debug information, whyslow can tell more."
        }
    }
}
