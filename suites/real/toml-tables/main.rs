fn main() {
    let text: String = (0..26_000).map(|number| format!("[host{number}]\nport = {number}\n")).collect();
    let value: toml::Value = text.parse().unwrap();
    println!("{}", value.as_table().unwrap().len());
}
