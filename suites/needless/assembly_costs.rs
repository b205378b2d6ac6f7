// Rolls up the cost of finished products from a bill of materials.
// Build: rustc -O -g --edition 2021 assembly_costs.rs -o assembly_costs
const LEVELS: usize = 12;
const PARTS_PER_LEVEL: usize = 180;

struct Usage {
    part: usize,
    quantity: u64,
}

struct Part {
    own_cents: u64,
    uses: Vec<Usage>,
}

struct Catalog {
    parts: Vec<Part>,
}

impl Catalog {
    fn generate() -> Self {
        let mut state = 42u64;
        let mut draw = move |below: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % below
        };
        let mut parts = Vec::new();
        for level in 0..LEVELS {
            for _ in 0..PARTS_PER_LEVEL {
                let inputs = if level == 0 { 0 } else { 4 };
                let uses = (0..inputs)
                    .map(|_| Usage {
                        part: (level - 1) * PARTS_PER_LEVEL + draw(PARTS_PER_LEVEL),
                        quantity: 1 + draw(2) as u64,
                    })
                    .collect();
                parts.push(Part { own_cents: 1 + draw(90) as u64, uses });
            }
        }
        Catalog { parts }
    }

    fn cost(&self, id: usize) -> u64 {
        let part = &self.parts[id];
        let mut cents = part.own_cents;
        for usage in &part.uses {
            cents += usage.quantity * self.cost(usage.part);
        }
        cents
    }
}

fn main() {
    let catalog = Catalog::generate();
    let products = (LEVELS - 1) * PARTS_PER_LEVEL..LEVELS * PARTS_PER_LEVEL;
    let total: u64 = products.map(|id| catalog.cost(id)).sum();
    println!("{total}");
}
