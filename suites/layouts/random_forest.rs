// Scores rows of features with a forest of decision trees.
const TREES: usize = 40;
const DEPTH: u32 = 15;
const FEATURES: usize = 32;
const ROWS: usize = 45_000;

struct Rng(u64);

impl Rng {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

struct Node {
    feature: usize,
    threshold: f32,
    prediction: f32,
    left: Option<Box<Node>>,
    right: Option<Box<Node>>,
}

impl Node {
    fn grow(depth: u32, rng: &mut Rng) -> Box<Node> {
        Box::new(Node {
            feature: rng.below(FEATURES as u64) as usize,
            threshold: 0.4 + rng.below(200) as f32 / 1000.0,
            prediction: rng.below(100) as f32 / 100.0,
            left: (depth > 0).then(|| Node::grow(depth - 1, rng)),
            right: (depth > 0).then(|| Node::grow(depth - 1, rng)),
        })
    }

    fn branch(&self, row: &[f32]) -> Option<&Node> {
        if row[self.feature] < self.threshold { self.left.as_deref() } else { self.right.as_deref() }
    }

    fn predict(&self, row: &[f32]) -> f32 {
        let mut node = self;
        while let Some(next) = node.branch(row) {
            node = next;
        }
        node.prediction
    }
}

fn main() {
    let mut rng = Rng(13);
    let forest: Vec<_> = (0..TREES).map(|_| Node::grow(DEPTH, &mut rng)).collect();
    eprintln!("{} trees", forest.len());

    let mut positive = 0;
    for _ in 0..ROWS {
        let row: [f32; FEATURES] = std::array::from_fn(|_| rng.below(1000) as f32 / 1000.0);
        let votes: f32 = forest.iter().map(|tree| tree.predict(&row)).sum();
        if votes / TREES as f32 > 0.5 {
            positive += 1;
        }
    }
    println!("{positive} of {ROWS} rows positive");
}
