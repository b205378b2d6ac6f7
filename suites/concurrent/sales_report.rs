// Builds the sections of a daily sales report for each store.
use std::collections::BTreeMap;
use std::thread;

struct Sale {
    product: u64,
    cents: u64,
    basket: [u64; 2],
}

fn load_sales(store: u64) -> Vec<Sale> {
    let mut state = store + 11;
    let mut next = move || {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state
    };
    (0..9000)
        .map(|_| Sale { product: next() % 300, cents: next() % 9000, basket: [next(), next()] })
        .collect()
}

fn revenue_by_product(sales: &[Sale]) -> BTreeMap<u64, u64> {
    let mut revenue = BTreeMap::new();
    for sale in sales {
        *revenue.entry(sale.product).or_default() += sale.cents;
    }
    revenue
}

fn median_sale(sales: &[Sale]) -> u64 {
    let mut amounts: Vec<_> = sales.iter().map(|sale| sale.cents).collect();
    amounts.sort_unstable();
    amounts[amounts.len() / 2]
}

fn similar_baskets(sales: &[Sale]) -> u64 {
    let mut pairs = 0;
    for (i, a) in sales.iter().enumerate() {
        for b in &sales[..i] {
            let low = (a.basket[0] ^ b.basket[0]).count_ones();
            let high = (a.basket[1] ^ b.basket[1]).count_ones();
            if low + high < 48 {
                pairs += 1;
            }
        }
    }
    pairs
}

fn main() {
    for store in 0..30 {
        let sales = load_sales(store);
        thread::scope(|scope| {
            let revenue = scope.spawn(|| revenue_by_product(&sales));
            let similar = scope.spawn(|| similar_baskets(&sales));
            let median = scope.spawn(|| median_sale(&sales));
            let products = revenue.join().unwrap().len();
            let pairs = similar.join().unwrap();
            let median = median.join().unwrap();
            println!("store {store}: {products} products, {pairs} pairs, median {median}");
        });
    }
}
