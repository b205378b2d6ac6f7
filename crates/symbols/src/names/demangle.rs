//! Turns linker names into the names that programmers wrote.

/// What compilers append to a copy or piece of a function, followed by a number.
const CLONE_KINDS: [&str; 9] =
    ["part", "__part", "isra", "constprop", "lto_priv", "llvm", "cold", "__uniq", "specialized"];
/// A C++ name can refer to its own earlier parts, and so double in length with every few bytes.
const MAX_NAME_BYTES: usize = 64 << 10;

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

/// `name` without a symbol version or clone suffixes, so that all the pieces of a function share it.
pub(super) fn base_name(name: &str) -> &str {
    let mut name = name.split_once('@').map_or(name, |(base, _version)| base);
    while let Some((base, last)) = name.rsplit_once('.') {
        let numbered = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit());
        name = match base.rsplit_once('.') {
            Some((base, kind)) if numbered && CLONE_KINDS.contains(&kind) => base,
            _ if matches!(last, "cold" | "eh" | "localalias" | "warm") => base,
            _ => break,
        };
    }
    name
}

pub(super) fn is_mangled(raw: &str) -> bool {
    raw.starts_with("_Z") || raw.starts_with("_R") || fortran(raw).is_some()
}

/// The function that holds an OpenMP region or task, if `raw` is one that was outlined. It may be empty.
pub(super) fn openmp_parent(raw: &str) -> Option<&str> {
    ["._omp_fn.", ".omp_outlined", "..omp_par", ".omp_task_entry."]
        .iter()
        .find_map(|mark| Some(raw.split_once(mark)?.0))
}

/// gfortran moves the body of a procedure with `ENTRY` statements to a function that it names after the procedure.
fn entry_parent(raw: &str) -> Option<&str> {
    let (number, procedure) = raw.strip_prefix("master.")?.split_once('.')?;
    number.parse::<u32>().is_ok().then_some(procedure)
}

/// A procedure of a module, as gfortran, Flang or Intel's compilers name it.
pub(super) fn fortran(raw: &str) -> Option<String> {
    // Fortran's own names are always in lower case here.
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_lowercase() || first == '_')
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'.'))
    };
    let gnu = || raw.strip_prefix("__")?.split_once("_MOD_");
    let intel = || raw.strip_suffix('_')?.split_once("_mp_").filter(|(module, _)| !module.starts_with('_'));
    let parts = match gnu().or_else(intel) {
        Some((module, procedure)) => {
            module.split('.').chain([entry_parent(procedure).unwrap_or(procedure)]).collect()
        }
        // Each part follows a letter: for a module, a submodule, a host and the procedure.
        None => Vec::from_iter(
            raw.strip_prefix("_Q")
                .filter(|rest| rest.starts_with(['M', 'F', 'P']))?
                .split(['M', 'S', 'F', 'P'])
                .filter(|part| !part.is_empty()),
        ),
    };
    (!parts.is_empty() && parts.iter().all(|part| is_name(part))).then(|| parts.join("::"))
}

pub(super) fn demangle(raw: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(raw)
        // A C++ variable or function in a namespace can parse as Rust's older scheme, which ends in a hash.
        && (raw.starts_with("_R") || raw.contains("17h"))
    {
        return format!("{rust:#}");
    }
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let mut name = Bounded(String::new());
        cpp_demangle::Symbol::new(raw).ok()?.structured_demangle(&mut name, &options).ok()?;
        Some(name.0)
    };
    raw.starts_with("_Z")
        .then(cpp)
        .flatten()
        .or_else(|| fortran(raw))
        .unwrap_or_else(|| entry_parent(raw).unwrap_or(raw).to_owned())
}

#[test]
fn names_read_as_in_the_source() {
    let check = |raw: &str, expected: &str| assert_eq!(demangle(base_name(raw)), expected);
    check("deflate.part.0.cold", "deflate");
    check("deflate.__part.3", "deflate");
    check("deflate.eh", "deflate");
    check("master.0.solve", "solve");
    check("__grid_MOD_master.12.relax", "grid::relax");
    check("master.solve.func1", "master.solve.func1");
    check("sort.constprop.3.isra.0", "sort");
    check("main._omp_fn.0", "main._omp_fn.0");
    check("memcpy@@GLIBC_2.14", "memcpy");
    check("f", "f");
    for fortran in ["__grid_MOD_relax", "_QMgridPrelax", "grid_mp_relax_"] {
        check(fortran, "grid::relax");
    }
    check("_Quit", "_Quit");
    check("_ZN2db5Table5probeEm", "db::Table::probe");
    check("_Z3sumIdET_PKS0_m", "sum<double>");
    check("_ZN3app4work17h0123456789abcdefE.llvm.123", "app::work");
    check("_RNvCs1234_3app4work", "app::work");
}

#[test]
fn a_name_that_would_fill_the_memory_stays_mangled() {
    // Each argument is a pair of the one before it.
    let name = |levels: u32| {
        let pair = |level: u32| {
            format!("S0_IS{0}_S{0}_E", char::from_digit(level, 36).unwrap().to_ascii_uppercase())
        };
        format!("_Z1fI1pIiiE{}Evv", (1..=levels).map(pair).collect::<String>())
    };
    assert_eq!(demangle(&name(1)), "f<p<int, int>, p<p<int, int>, p<int, int> > >");
    assert!(demangle(&name(22)) == name(22));
}
