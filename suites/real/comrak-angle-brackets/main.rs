fn main() {
    let html = comrak::markdown_to_html(&"<>".repeat(14_000), &comrak::ComrakOptions::default());
    println!("{}", html.len());
}
