//! Each function's comment lists the data that it touches.

pub struct Link {
    pub next: Option<Box<Link>>,
    pub weight: u64,
}

pub struct Item {
    pub price: f64,
    pub stock: u32,
    pub notes: [u8; 100],
}

pub struct Shop {
    pub items: Vec<Item>,
}

// use_vector: Shop::items Item::stock
#[unsafe(no_mangle)]
#[inline(never)]
pub fn use_vector(shop: &Shop) -> u64 {
    shop.items.iter().map(|item| u64::from(item.stock)).sum()
}

// use_boxes: Link::next Link::weight
#[unsafe(no_mangle)]
#[inline(never)]
pub fn use_boxes(mut link: &Link) -> u64 {
    let mut sum = link.weight;
    while let Some(next) = &link.next {
        link = next;
        sum ^= link.weight;
    }
    sum
}

fn main() {
    std::hint::black_box((use_vector as fn(_) -> _, use_boxes as fn(_) -> _));
}
