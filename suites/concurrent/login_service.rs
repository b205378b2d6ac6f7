// Signs users in and checks their sessions on later requests.
use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

struct Accounts {
    salts: Vec<u64>,
    sessions: HashMap<usize, u64>,
}

struct Service {
    accounts: Mutex<Accounts>,
    audit: Mutex<Vec<usize>>,
}

fn derive_key(password: &str, salt: u64) -> u64 {
    let mut key = salt;
    for round in 0..380_000 {
        for byte in password.bytes() {
            key = (key ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
        key = key.rotate_left(17) ^ round;
    }
    key
}

impl Service {
    fn sign_in(&self, user: usize, password: &str) -> u64 {
        let mut accounts = self.accounts.lock().unwrap();
        let token = derive_key(password, accounts.salts[user]);
        accounts.sessions.insert(user, token);
        token
    }

    fn check_session(&self, user: usize, token: u64) -> bool {
        self.accounts.lock().unwrap().sessions.get(&user) == Some(&token)
    }

    fn note_access(&self, user: usize) {
        self.audit.lock().unwrap().push(user);
    }
}

fn serve_users(service: &Service, first: usize) {
    for user in first..first + 60 {
        let token = service.sign_in(user, &format!("correct-horse-{user}"));
        for _ in 0..4 {
            thread::sleep(Duration::from_micros(300));
            if service.check_session(user, token) {
                service.note_access(user);
            }
        }
    }
}

fn main() {
    let salts = (0..240).map(|user| user * 7919 + 3).collect();
    let accounts = Mutex::new(Accounts { salts, sessions: HashMap::new() });
    let service = &Service { accounts, audit: Mutex::new(Vec::new()) };
    thread::scope(|scope| {
        for worker in 0..4 {
            scope.spawn(move || serve_users(service, worker * 60));
        }
    });
    println!("{} requests", service.audit.lock().unwrap().len());
}
