// Finds the document whose embedding is closest to each query.
// Build: rustc -O -g --edition 2021 similar_docs.rs -o similar_docs

const QUERIES: usize = 15000;
const DOCUMENTS: usize = 64;
const DIMENSIONS: usize = 1536;

struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 32
    }
}

fn embedding(rng: &mut Rng) -> Vec<f32> {
    let raw: Vec<f32> = (0..DIMENSIONS).map(|_| (rng.next() % 2001) as f32 - 1000.0).collect();
    let length = raw.iter().map(|v| v * v).sum::<f32>().sqrt();
    raw.iter().map(|v| v / length).collect()
}

#[inline(never)]
fn similarity(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(x, y)| x * y).sum()
}

fn closest(documents: &[Vec<f32>], query: &[f32]) -> usize {
    let mut best = (0, f32::MIN);
    for (id, document) in documents.iter().enumerate() {
        let score = similarity(document, query);
        if score > best.1 {
            best = (id, score);
        }
    }
    best.0
}

fn main() {
    let mut rng = Rng(2);
    let documents: Vec<Vec<f32>> = (0..DOCUMENTS).map(|_| embedding(&mut rng)).collect();
    let mut query = embedding(&mut rng);
    let mut checksum = 0u64;
    for _ in 0..QUERIES {
        let liked = &documents[rng.next() as usize % DOCUMENTS];
        for (q, d) in query.iter_mut().zip(liked) {
            *q = 0.7 * *q + 0.3 * d;
        }
        checksum = checksum.wrapping_mul(31).wrapping_add(closest(&documents, &query) as u64);
    }
    println!("{checksum}");
}
