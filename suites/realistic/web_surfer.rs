// Estimates how much attention each topic gets by following random links through a web graph.
// Build: rustc -O -g --edition 2021 web_surfer.rs -o web_surfer

const SESSIONS: usize = 1800;
const PAGES: usize = 3_000_000;
const SURFERS: usize = 16;
const CLICKS: usize = 250;
const TOPICS: usize = 32;

struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 32
    }
}

struct Page {
    links: [u32; 7],
    topic: u32,
}

struct Surfer {
    page: usize,
    rng: Rng,
}

fn crawl(rng: &mut Rng) -> Vec<Page> {
    (0..PAGES)
        .map(|_| Page {
            links: std::array::from_fn(|_| ((rng.next() * PAGES as u64) >> 32) as u32),
            topic: (rng.next() % TOPICS as u64) as u32,
        })
        .collect()
}

#[inline(never)]
fn browse(pages: &[Page], surfers: &mut [Surfer], visits: &mut [u64; TOPICS]) {
    for surfer in surfers.iter_mut() {
        for _ in 0..CLICKS {
            let page = &pages[surfer.page];
            visits[page.topic as usize] += 1;
            surfer.page = page.links[surfer.rng.next() as usize % 7] as usize;
        }
    }
}

fn main() {
    let mut rng = Rng(3);
    let pages = crawl(&mut rng);
    let mut surfers: Vec<Surfer> = (0..SURFERS).map(|page| Surfer { page, rng: Rng(rng.next()) }).collect();
    let mut visits = [0; TOPICS];
    for _ in 0..SESSIONS {
        browse(&pages, &mut surfers, &mut visits);
    }
    println!("{}", visits.iter().fold(0u64, |sum, &v| sum.wrapping_mul(31).wrapping_add(v)));
}
