// Answers date-range queries over a column store of sales.
// Build: rustc -O -g --edition 2021 -C target-cpu=x86-64-v3 sales_report.rs -o sales_report

const QUERIES: usize = 190;
const ROWS: usize = 16_000_000;

struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 32
    }
}

struct Sales {
    day: Vec<i32>,
    cents: Vec<u32>,
}

struct Query {
    first_day: i32,
    last_day: i32,
}

#[inline(never)]
fn revenue(days: &[i32], cents: &[u32], query: &Query) -> u32 {
    let mut total = 0u32;
    for (&day, &amount) in days.iter().zip(cents) {
        let wanted = (day >= query.first_day) & (day <= query.last_day);
        total = total.wrapping_add(amount * wanted as u32);
    }
    total
}

fn report(sales: &Sales, queries: &[Query]) -> Vec<u32> {
    queries.iter().map(|query| revenue(&sales.day, &sales.cents, query)).collect()
}

fn main() {
    let mut rng = Rng(5);
    let sales = Sales {
        day: (0..ROWS as u32).map(|row| (row.wrapping_mul(0x9e37_79b9) >> 20) as i32).collect(),
        cents: (0..ROWS as u32).map(|row| row.wrapping_mul(0x85eb_ca6b) >> 21).collect(),
    };
    let queries: Vec<Query> = (0..QUERIES)
        .map(|_| {
            let first_day = (rng.next() % 4000) as i32;
            Query { first_day, last_day: first_day + (rng.next() % 90) as i32 }
        })
        .collect();
    let totals = report(&sales, &queries);
    println!("{}", totals.iter().fold(0u64, |sum, &t| sum.wrapping_mul(31).wrapping_add(t as u64)));
}
