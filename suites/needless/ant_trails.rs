// Walks foraging ants over a wrapped field and tallies the visits to each cell.
// Build: rustc -O -g --edition 2021 ant_trails.rs -o ant_trails
use std::collections::HashMap;

const ANTS: usize = 64;
const TICKS: usize = 2_800_000;
const MOVES: [(i32, i32); 4] = [(1, 0), (0, 1), (-1, 0), (0, -1)];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cell {
    x: i32,
    y: i32,
}

struct Ant {
    at: Cell,
    mood: u32,
}

impl Ant {
    fn wander(&mut self) -> Cell {
        self.mood = self.mood.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let (dx, dy) = MOVES[(self.mood >> 30) as usize];
        self.at = Cell { x: (self.at.x + dx) & 31, y: (self.at.y + dy) & 31 };
        self.at
    }
}

#[derive(Default)]
struct Field {
    visits: HashMap<Cell, u64>,
}

impl Field {
    fn mark(&mut self, cell: Cell) {
        *self.visits.entry(cell).or_insert(0) += 1;
    }
}

fn main() {
    let nest = Cell { x: 16, y: 16 };
    let mut ants: Vec<Ant> = (0..ANTS).map(|n| Ant { at: nest, mood: n as u32 * 7919 }).collect();
    let mut field = Field::default();
    for _ in 0..TICKS {
        for ant in &mut ants {
            field.mark(ant.wander());
        }
    }
    let sum: u64 = field.visits.iter().map(|(c, n)| n * (c.x * 32 + c.y) as u64).sum();
    println!("{sum}");
}
