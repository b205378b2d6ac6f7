// Posts each day's deliveries and sales to the stock counts of a warehouse.
// Build: rustc -O -g --edition 2021 -C target-cpu=x86-64-v3 stock_ledger.rs -o stock_ledger
const ITEMS: usize = 2000;
const DAYS: usize = 1_700_000;

#[derive(Debug)]
struct Overflow;

struct Ledger {
    on_hand: Vec<i32>,
}

impl Ledger {
    fn post(&mut self, received: &[i16], sold: &[i16]) -> Result<(), Overflow> {
        for ((count, &r), &s) in self.on_hand.iter_mut().zip(received).zip(sold) {
            let change = i32::from(r) - i32::from(s);
            *count = count.checked_add(change).ok_or(Overflow)?.max(0);
        }
        Ok(())
    }

    fn digest(&self) -> u32 {
        self.on_hand.iter().fold(0u32, |h, &n| h.wrapping_mul(31).wrapping_add(n as u32))
    }
}

fn forecast(mut seed: u32) -> Vec<i16> {
    (0..2 * ITEMS)
        .map(|_| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (seed >> 26) as i16
        })
        .collect()
}

fn main() -> Result<(), Overflow> {
    let (supply, demand) = (forecast(1), forecast(2));
    let mut ledger = Ledger { on_hand: vec![500; ITEMS] };
    for day in 0..DAYS {
        let received = &supply[day % 1999..][..ITEMS];
        let sold = &demand[day % 1993..][..ITEMS];
        ledger.post(received, sold)?;
    }
    println!("{:08x}", ledger.digest());
    Ok(())
}
