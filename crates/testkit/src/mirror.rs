//! A mirror of the vendors' catalogs, for `whyslow events fetch`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

/// For the made-up processor AuthenticAMD-99-1-0.
pub const CATALOG: [(&str, &str); 3] = [
    (
        "linux-pmu-events/x86/mapfile.csv",
        "Family-model,Version,Filename,EventType\nAuthenticAMD-99-.*,v1,future,core\n",
    ),
    (
        "linux-pmu-events/x86/future/",
        r#"<a href="../">up</a> <a href='/tree/future/all.json?id=1'>all.json</a>"#,
    ),
    (
        "linux-pmu-events/x86/future/all.json",
        r#"[{"EventName": "naps.long", "EventCode": "0x1a0", "UMask": "0x2", "CounterMask": "1", "BriefDescription": "Dozing \u001b[2J"},
            {"MetricName": "sleepy", "MetricExpr": "naps.long / cycles", "ScaleUnit": "100%"}]"#,
    ),
];

/// Serves `files` on this machine until the process ends, and answers anything else with `otherwise`.
pub fn serve(files: &'static [(&str, &str)], otherwise: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let file = files
                .iter()
                .find(|(path, _)| request.first().is_some_and(|line| line.contains(&format!(" /{path} "))));
            let (status, body) = file.map_or((otherwise, ""), |(_, body)| ("200 OK", body));
            let _ = write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    url
}
