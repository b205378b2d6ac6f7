#[path = "../common/random.rs"]
mod random;

fn main() {
    let letters: String =
        random::numbers().take(40_000).map(|number| char::from(b'a' + (number % 26) as u8)).collect();
    let names: Vec<_> = (0..letters.len()).step_by(40).map(|start| &letters[start..start + 40]).collect();
    let distances = names[..50].iter().flat_map(|a| names.iter().map(|b| strsim::damerau_levenshtein(a, b)));
    println!("{}", distances.sum::<usize>());
}
