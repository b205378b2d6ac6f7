//! Time in libraries, by the line of the user's that called them. A table of functions spreads it over their insides.

use std::cell::LazyCell;

use rustc_hash::FxHashMap;
use whyslow_profile::{Frame, StackId};

use crate::plumbing::is_plumbing;
use crate::{Place, Selection, heaviest_first, share};

const LEAST_SHARE: f64 = 0.001;

#[derive(Clone, Debug, PartialEq)]
pub struct LibraryCall<'a> {
    pub callee: &'a str,
    pub caller: Place<'a>,
    /// Of all CPU time. The kernel's is not in it, nor that of the user's code that the library calls back.
    pub share: f64,
}

/// The user's line, if the stack goes from there into a library and stays in user mode.
fn caller<'a>(selection: &Selection<'a>, stack: StackId) -> Option<&'a Frame> {
    let line = selection.own_frames(selection.locations(stack)).next()?;
    let innermost = selection.locations(stack).next()?;
    // Library code that was inlined into the user's has its row already.
    (!innermost.iter().any(|frame| selection.is_own(frame) || selection.is_kernel(frame.function)))
        .then_some(line)
}

pub(crate) fn library_calls<'a>(selection: &Selection<'a>) -> Vec<LibraryCall<'a>> {
    let name = |function| selection.function(function).name.as_str();
    let callees = LazyCell::new(|| {
        selection.outermost_in_libraries(|frame| {
            let file = selection.position(frame).map(|position| position.file);
            (!is_plumbing(name(frame.function), file)).then_some(frame.function)
        })
    });
    let mut weights = FxHashMap::default();
    for &((stack, _), weight_ns) in &selection.stacks {
        if let Some(line) = caller(selection, stack)
            && let Some(callee) = callees[stack as usize]
        {
            *weights.entry((selection.place(line), name(callee))).or_default() += weight_ns;
        }
    }
    let row = |((caller, callee), ns)| LibraryCall { callee, caller, share: share(ns, selection.total_ns) };
    heaviest_first(weights).into_iter().map(row).take_while(|row| row.share >= LEAST_SHARE).collect()
}

#[test]
fn a_librarys_insides_add_up_to_its_call() {
    let mut profile = crate::test_profile::profile(&[
        ("main valid libre.so:compile libre.so:parse", 30),
        ("main valid libre.so:compile libc.so:malloc", 20),
        ("main valid libre.so:compile libc.so:malloc [kernel]:page_fault", 10),
        ("main libc.so:qsort compare", 25),
        ("main libc.so:qsort", 15),
    ]);
    profile.files.push("/home/app.c".into());
    for frame in profile.frames.iter_mut().flatten() {
        if profile.functions[frame.function as usize].module == 0 {
            (frame.file, frame.line) = (Some(0), 1);
        }
    }
    let filter = crate::Filter::default();
    let rows = library_calls(&Selection::new(&profile, &filter));
    let rows: Vec<_> = rows.iter().map(|row| (row.caller.function, row.callee, row.share)).collect();
    assert_eq!(rows, [("valid", "compile", 0.5), ("main", "qsort", 0.15)]);
}
