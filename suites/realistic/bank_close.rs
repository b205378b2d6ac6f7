// Closes a bank's books day by day: settles foreign payments in each currency and totals the deposits.
// Build: rustc -O -g --edition 2021 bank_close.rs -o bank_close

const DAYS: u64 = 200;
const ACCOUNTS: usize = 400_000;
const PAYMENTS: usize = 30_000;
const CURRENCIES: u64 = 48;
const RATE_SCALE: u64 = 1 << 20;

struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 32
    }
}

struct Account {
    balance: i64,
    holder: [u8; 64],
    address: [u8; 120],
}

#[inline(never)]
fn total_deposits(accounts: &[Account]) -> i64 {
    let mut total = 0;
    for account in accounts {
        total += account.balance.max(0);
    }
    total
}

#[inline(never)]
fn settle(payments: &[u64], rate: u64) -> u64 {
    let mut total = 0;
    for amount in payments {
        total += amount * RATE_SCALE / rate;
    }
    total
}

fn main() {
    let mut rng = Rng(6);
    let mut accounts: Vec<Account> = (0..ACCOUNTS)
        .map(|i| Account {
            balance: (rng.next() % 900_000) as i64 - 50_000,
            holder: [b'a' + (i % 26) as u8; 64],
            address: [b'0' + (i % 10) as u8; 120],
        })
        .collect();
    let payments: Vec<u64> = (0..PAYMENTS).map(|_| rng.next() * 100).collect();

    let mut checksum = 0u64;
    for _ in 0..DAYS {
        let mut settled = 0;
        for _ in 0..CURRENCIES {
            settled += settle(&payments, 500_000 + rng.next() % 1_000_000);
        }
        let account = &mut accounts[rng.next() as usize % ACCOUNTS];
        account.balance += (settled % 10_000) as i64;
        checksum ^= account.holder[0] as u64 + account.address[0] as u64;
        checksum = checksum.wrapping_mul(31).wrapping_add(total_deposits(&accounts) as u64);
    }
    println!("{checksum}");
}
