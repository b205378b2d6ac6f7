// Rate-limits API requests with one token bucket per client.
use std::collections::HashMap;

const CLIENTS: u64 = 1_700_000;
const REQUESTS: u64 = 6_000_000;

struct Rng(u64);

impl Rng {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

struct Bucket {
    tokens: f64,
    refilled_at: u64,
}

struct Client {
    bucket: Bucket,
    burst: f64,
    calls: [u32; 12],
    rejected: u32,
}

struct Limiter {
    clients: HashMap<u64, Client>,
}

impl Limiter {
    fn with_capacity(clients: usize) -> Self {
        Limiter { clients: HashMap::with_capacity(clients) }
    }

    fn register(&mut self, key: u64, burst: f64) {
        let bucket = Bucket { tokens: burst, refilled_at: 0 };
        self.clients.insert(key, Client { bucket, burst, calls: [0; 12], rejected: 0 });
    }

    fn allow(&mut self, key: u64, endpoint: usize, now: u64) -> bool {
        let Some(client) = self.clients.get_mut(&key) else { return false };
        let earned = (now - client.bucket.refilled_at) as f64 * 3e-7;
        client.bucket.tokens = client.burst.min(client.bucket.tokens + earned);
        client.bucket.refilled_at = now;
        if client.bucket.tokens < 1.0 {
            client.rejected += 1;
            return false;
        }
        client.bucket.tokens -= 1.0;
        client.calls[endpoint] += 1;
        true
    }
}

fn main() {
    let mut rng = Rng(8);
    let mut limiter = Limiter::with_capacity(CLIENTS as usize);
    for key in 0..CLIENTS {
        limiter.register(key, (1 + rng.below(4)) as f64);
    }
    eprintln!("{} clients", limiter.clients.len());

    let allowed =
        (0..REQUESTS).filter(|&now| limiter.allow(rng.below(CLIENTS), rng.below(12) as usize, now)).count();
    println!("allowed {allowed} of {REQUESTS}");
}
