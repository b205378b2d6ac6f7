#[path = "../common/random.rs"]
mod random;

fn main() {
    let bases: String =
        random::numbers().take(40_000).map(|number| ['A', 'C', 'G', 'T'][number as usize % 4]).collect();
    let reads: Vec<_> = (0..bases.len()).step_by(1_000).map(|start| &bases[start..start + 1_000]).collect();
    let distances = reads[..4].iter().flat_map(|a| reads.iter().map(|b| edit_distance::edit_distance(a, b)));
    println!("{}", distances.sum::<usize>());
}
