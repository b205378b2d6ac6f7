//! The objects that the page reads are declared with `views!`, from which a test generates `page/src/report.d.ts`.
//! Small parts that it does not read may be plain `Json`.

use serde::Serialize;
use serde_json::{Value as Json, json};

/// Declares structs that serialize, each with a `new` that takes the listed arguments. A body has `let`s, and then:
///
/// - `key: Type = value,`
/// - `key?: Type = option,` for a key that is left out where `option` is `None`
/// - `..name: Type = value,` for an object whose keys become this one's
macro_rules! views {
    ($($(#[$attribute:meta])* struct $name:ident $(<$life:lifetime>)? ($($arguments:tt)*) { $($body:tt)* })*) => {
        $(views!(@next [$(#[$attribute])* $name [$($life)?] $($arguments)*] [] [] [] $($body)*);)*
    };
    (@next $head:tt [$($lets:tt)*] [] [] let $pattern:pat = $value:expr; $($rest:tt)*) => {
        views!(@next $head [$($lets)* let $pattern = $value;] [] [] $($rest)*);
    };
    (@next $head:tt $lets:tt [$($fields:tt)*] [$($values:tt)*] $key:ident: $type:ty = $value:expr, $($rest:tt)*) => {
        views!(@next $head $lets [$($fields)* pub $key: $type,] [$($values)* $key: $value,] $($rest)*);
    };
    (@next $head:tt $lets:tt [$($fields:tt)*] $values:tt $key:ident?: $type:ty = $($rest:tt)*) => {
        views!(@next $head $lets [$($fields)* #[serde(skip_serializing_if = "Option::is_none")]
            #[cfg_attr(test, ts(optional))]] $values $key: Option<$type> = $($rest)*);
    };
    (@next $head:tt $lets:tt [$($fields:tt)*] $values:tt ..$($rest:tt)*) => {
        views!(@next $head $lets [$($fields)* #[serde(flatten)]] $values $($rest)*);
    };
    (@next [$(#[$attribute:meta])* $name:ident [$($life:lifetime)?] $($arguments:tt)*]
        [$($lets:tt)*] [$($fields:tt)*] [$($values:tt)*]) => {
        #[derive(serde::Serialize)]
        #[cfg_attr(test, derive(ts_rs::TS))]
        $(#[$attribute])*
        pub(crate) struct $name<$($life)?> { $($fields)* }

        impl<$($life)?> $name<$($life)?> {
            pub fn new($($arguments)*) -> Self {
                $($lets)*
                Self { $($values)* }
            }
        }
    };
}

pub(crate) fn list<T, V>(items: impl IntoIterator<Item = T>, view: impl FnMut(T) -> V) -> Vec<V> {
    items.into_iter().map(view).collect()
}

/// One object with the keys of both.
pub(crate) fn merged(first: impl Serialize, second: impl Serialize) -> Json {
    let mut object = json!(first);
    if let (Json::Object(all), Json::Object(more)) = (&mut object, json!(second)) {
        all.extend(more);
    }
    object
}

pub(crate) fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

pub(crate) fn hex(address: u64) -> String {
    format!("{address:#x}")
}

#[test]
fn the_pages_declarations_are_current() {
    use ts_rs::{Config, TS, TypeVisitor};
    struct Declarations(std::collections::BTreeSet<String>);
    impl TypeVisitor for Declarations {
        fn visit<T: TS + 'static + ?Sized>(&mut self) {
            let config = Config::new().with_large_int("number");
            if T::output_path().is_some() && self.0.insert(T::decl(&config) + "\n") {
                T::visit_dependencies(self);
            }
        }
    }
    let mut declarations = Declarations(Default::default());
    declarations.visit::<crate::html::Header>();
    declarations.visit::<crate::html::comparison::DiffHeader>();
    declarations.visit::<crate::html::stacks::TreeHeader>();
    declarations.visit::<crate::html::listings::Listing>();
    let header = "// @generated from crates/render/src by `cargo test -p whyslow-render`. Do not edit.\n";
    let current = header.to_owned() + &String::from_iter(declarations.0);
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/page/src/report.d.ts");
    if std::fs::read_to_string(path).ok().as_ref() != Some(&current) {
        std::fs::write(path, current).unwrap();
        panic!("{path} was stale, and has been written anew");
    }
}
