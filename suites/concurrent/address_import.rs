// Imports customer addresses, attaches coordinates and counts them by map cell.
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

struct Address {
    number: u32,
    street: String,
}

fn read_rows(out: SyncSender<String>) {
    let streets = ["mill lane", "high street", "station road", "park view"];
    for row in 0..600 {
        let line = format!(" {} , {} ", row * 7 % 211, streets[row % streets.len()]);
        out.send(line).unwrap();
    }
}

fn parse_rows(rows: Receiver<String>, out: SyncSender<Address>) {
    for row in rows {
        let (number, street) = row.split_once(',').unwrap();
        let number = number.trim().parse().unwrap();
        let street = street.trim().to_uppercase();
        out.send(Address { number, street }).unwrap();
    }
}

fn geocode(address: &Address) -> (u32, u32) {
    thread::sleep(Duration::from_millis(3)); // mapping service
    let code: u32 = address.street.bytes().map(u32::from).sum();
    (code % 90, (code + address.number) % 180)
}

fn locate_addresses(addresses: Receiver<Address>, out: SyncSender<(u32, u32)>) {
    for address in addresses {
        out.send(geocode(&address)).unwrap();
    }
}

fn count_cells(points: Receiver<(u32, u32)>) -> BTreeMap<(u32, u32), u32> {
    let mut cells = BTreeMap::new();
    for (latitude, longitude) in points {
        *cells.entry((latitude / 10, longitude / 10)).or_default() += 1;
    }
    cells
}

fn main() {
    let (row_tx, row_rx) = sync_channel(8);
    let (address_tx, address_rx) = sync_channel(8);
    let (point_tx, point_rx) = sync_channel(8);
    thread::scope(|scope| {
        scope.spawn(|| read_rows(row_tx));
        scope.spawn(|| parse_rows(row_rx, address_tx));
        scope.spawn(|| locate_addresses(address_rx, point_tx));
        println!("{} cells", count_cells(point_rx).len());
    });
}
