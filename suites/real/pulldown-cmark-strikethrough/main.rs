use pulldown_cmark::{Options, Parser, html};

fn main() {
    let mut page = String::new();
    html::push_html(&mut page, Parser::new_ext(&"*a b~~ ".repeat(80_000), Options::ENABLE_STRIKETHROUGH));
    println!("{}", page.len());
}
