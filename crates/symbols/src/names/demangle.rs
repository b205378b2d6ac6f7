//! Turns linker names into the names that programmers wrote.

/// What compilers append to a copy or piece of a function, followed by a number.
const CLONE_KINDS: [&str; 8] =
    ["part", "isra", "constprop", "lto_priv", "llvm", "cold", "__uniq", "specialized"];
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
            _ if matches!(last, "cold" | "localalias" | "warm") => base,
            _ => break,
        };
    }
    name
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
    raw.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| raw.to_owned())
}

#[test]
fn names_read_as_in_the_source() {
    let check = |raw: &str, expected: &str| assert_eq!(demangle(base_name(raw)), expected);
    check("deflate.part.0.cold", "deflate");
    check("sort.constprop.3.isra.0", "sort");
    check("main._omp_fn.0", "main._omp_fn.0");
    check("memcpy@@GLIBC_2.14", "memcpy");
    check("f", "f");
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
