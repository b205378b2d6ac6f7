use std::hint::black_box;

fn main() {
    let (mut row, mut sum) = (smallvec::SmallVec::<[u32; 16]>::new(), 0);
    let prices: Vec<u32> = (0..1_000).collect();
    for round in 0..1_000_000 {
        row.clear();
        row.extend(black_box(&prices).iter().map(|price| price + round));
        sum += u64::from(black_box(&row)[999]);
    }
    println!("{sum}");
}
