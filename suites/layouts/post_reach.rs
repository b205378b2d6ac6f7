// Measures how far a post spreads through a social network, breadth first.
use std::collections::VecDeque;

const USERS: u64 = 2_000_000;
const POSTS: u32 = 3;

struct Rng(u64);

impl Rng {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

struct User {
    followers: Vec<u32>,
    muted_topics: u64,
    last_post_seen: u32,
    impressions: u32,
}

fn pick_followers(rng: &mut Rng) -> Vec<u32> {
    let count = 2 + rng.below(7);
    (0..count).map(|_| rng.below(USERS) as u32).collect()
}

fn load_users(rng: &mut Rng) -> Vec<User> {
    let mut users = Vec::with_capacity(USERS as usize);
    for _ in 0..USERS {
        users.push(User {
            followers: pick_followers(rng),
            muted_topics: 1 << rng.below(16),
            last_post_seen: 0,
            impressions: 0,
        });
    }
    users
}

fn spread(users: &mut [User], author: u32, post: u32) -> usize {
    let mut queue = VecDeque::new();
    queue.push_back(author);
    let mut reached = 0;
    while let Some(sharer) = queue.pop_front() {
        for i in 0..users[sharer as usize].followers.len() {
            let id = users[sharer as usize].followers[i];
            let follower = &mut users[id as usize];
            follower.impressions += 1;
            if follower.last_post_seen != post && follower.muted_topics & (1 << post) == 0 {
                follower.last_post_seen = post;
                reached += 1;
                queue.push_back(id);
            }
        }
    }
    reached
}

fn main() {
    let mut rng = Rng(17);
    let mut users = load_users(&mut rng);
    eprintln!("{} users", users.len());
    let reached: usize = (1..=POSTS).map(|post| spread(&mut users, rng.below(USERS) as u32, post)).sum();
    println!("reached {reached}; user 0 had {} impressions", users[0].impressions);
}
