use xml::reader::{EventReader, XmlEvent};

fn main() {
    let attributes: String = (0..38_000).map(|number| format!(" key{number}=\"1\"")).collect();
    for event in EventReader::from_str(&format!("<row{attributes}/>")) {
        if let XmlEvent::StartElement { attributes, .. } = event.unwrap() {
            println!("{}", attributes.len());
        }
    }
}
