//! Turns linker names into the names that programmers wrote.

/// What compilers append to a copy or piece of a function, followed by a number.
const CLONE_KINDS: [&str; 8] =
    ["part", "isra", "constprop", "lto_priv", "llvm", "cold", "__uniq", "specialized"];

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
        cpp_demangle::Symbol::new(raw).ok()?.demangle_with_options(&options).ok()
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
