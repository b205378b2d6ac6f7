#[path = "../common/random.rs"]
mod random;

use std::fmt::Write;

use uuid::Uuid;

fn main() {
    let parse = |number: u64| Uuid::parse_str(&format!("{number:016x}{:016x}", number.swap_bytes())).unwrap();
    let ids: Vec<_> = random::numbers().take(10_000).map(parse).collect();
    let (mut text, mut sum) = (String::new(), 0);
    for id in ids.iter().cycle().take(8_000_000) {
        text.clear();
        write!(text, "{id}").unwrap();
        sum += u64::from(text.as_bytes()[35]);
    }
    println!("{sum}");
}
