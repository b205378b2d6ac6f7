#[path = "../common/random.rs"]
mod random;

fn main() {
    let bytes: Vec<u8> = random::numbers().take(300_000).map(|number| number as u8).collect();
    let text = base64::encode(&bytes);
    let sum: u64 = (0..450).map(|round| u64::from(base64::decode(&text).unwrap()[round])).sum();
    println!("{sum}");
}
