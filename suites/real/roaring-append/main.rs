fn main() {
    let set = roaring::RoaringBitmap::from_sorted_iter((0..16_000_000).map(|row| row * 3)).unwrap();
    println!("{}", set.len());
}
