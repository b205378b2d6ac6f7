fn main() {
    let xml = format!("<log>{}</log>", "line <![CDATA[a < b]]>\n".repeat(60_000));
    let document = roxmltree::Document::parse(&xml).unwrap();
    println!("{}", document.root_element().text().unwrap().len());
}
