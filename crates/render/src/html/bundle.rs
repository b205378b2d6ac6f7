//! Joins the page's modules into one script, so that building whyslow needs no JavaScript tools.
//!
//! Each module becomes a function that returns its exports, and runs when it is first imported. That needs only two
//! forms: `import { a, b } from "./name.js";`, and `export` before a `const` or a function.

macro_rules! files {
    ($folder:literal $ending:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!("../../page/", $folder, "/", $name, $ending)))),*]
    };
}

const MODULES: &[(&str, &str)] = files! { "src" ".js":
    "arrows" "assembly-pane" "bins" "brush" "calls" "canvas" "code-columns" "code-links" "diff-flame"
    "diff-summary" "dom" "excerpt" "findings" "flame-colours"
    "flame-graph" "flame-tree" "flame" "format" "function-detail" "functions" "highlight" "load" "loops"
    "main" "memory" "objects" "provenance" "regions" "roofline" "rows" "scroll" "shared-lines" "source-pane" "source"
    "state" "strip" "summary" "system-tracks" "timeline" "topdown-tree" "topdown" "tracks" "weights" "widgets"
};
const STYLES: &[(&str, &str)] =
    files! { "styles" ".css": "theme" "frame" "widgets" "summary" "views" "diff" };

/// Whatever the page's code did, the browser would let it load and send nothing.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; form-action 'none'";

pub(super) fn page(payload: &str) -> String {
    let style: String =
        STYLES.iter().flat_map(|(_, text)| text.lines()).flat_map(|line| [line.trim(), "\n"]).collect();
    let modules: String = MODULES.iter().map(|(name, text)| module(name, text)).collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>whyslow</title>
<style>{style}</style>
<body>
<p class="empty">Opening the report. If this stays, JavaScript is off or the file was cut short.</p>
<script id="profile" type="application/octet-stream">{payload}</script>
<script type="module">
const loaded = {{}};
const need = (path) => (loaded[path] ??= modules[path]());
const modules = {{
{modules}}};
need("./main.js");
</script>
</html>
"#
    )
}

fn module(name: &str, text: &str) -> String {
    let (mut body, mut exports, mut is_in_import) = (String::new(), Vec::new(), false);
    for line in text.lines() {
        let mut line = line.to_owned();
        if let Some(names) = line.strip_prefix("import ") {
            (line, is_in_import) = (format!("const {names}"), true);
        }
        if let Some((names, path)) = line.split_once("} from ").filter(|_| is_in_import) {
            (line, is_in_import) = (format!("{names}}} = need({});", path.trim_end_matches(';')), false);
        }
        if let Some(declaration) = line.strip_prefix("export ") {
            let mut words = declaration.split([' ', '(']);
            exports
                .extend(words.find(|word| !["const", "async", "function"].contains(word)).map(str::to_owned));
            line = declaration.to_owned();
        }
        body.extend([line.as_str(), "\n"]);
    }
    format!("\"./{name}.js\"() {{\n{body}return {{ {} }};\n}},\n", exports.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_becomes_a_function() {
        let text = "import {\n  a,\n} from \"./b.js\";\nexport const C = a;\nexport async function d() {}\n";
        let expected = "\"./e.js\"() {\nconst {\n  a,\n} = need(\"./b.js\");\nconst C = a;\nasync function d() {}\nreturn { C, d };\n},\n";
        assert_eq!(module("e", text), expected);
    }

    #[test]
    fn every_import_is_bundled() {
        let page = page("");
        for import in page.split("need(\"").skip(1) {
            let path = import.split('"').next().unwrap_or_default();
            assert!(page.contains(&format!("\"{path}\"() {{")), "{path} is not among MODULES");
        }
        assert_eq!(page.matches("</script").count(), 2);
    }
}
