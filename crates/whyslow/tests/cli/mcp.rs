//! `whyslow mcp`, with the official client.

use std::fs;
use std::process::Stdio;

use rmcp::model::CallToolRequestParams;
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tokio::runtime::Runtime;
use whyslow_testkit::{Access, Workshop, wait_until};

use crate::workshop;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/quadratic");

struct Agent {
    server: Child,
    client: RunningService<RoleClient, ()>,
    runtime: Runtime,
    /// Of all results, as JSON.
    bytes: usize,
}

impl Agent {
    fn start(shop: &Workshop, access: Access) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut command = Command::from(shop.whyslow(access.limits(), "mcp"));
        command.env("TMPDIR", shop.path("")).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let (server, client) = runtime.block_on(async {
            let mut server = command.spawn().unwrap();
            let streams = server.stdout.take().zip(server.stdin.take()).unwrap();
            (server, ().serve(streams).await.unwrap())
        });
        Self { server, client, runtime, bytes: 0 }
    }

    fn call(&mut self, tool: &'static str, arguments: Value) -> Result<String, String> {
        let call = self.client.call_tool(request(tool, arguments));
        let result = self.runtime.block_on(call).map_err(|error| error.to_string())?;
        self.bytes += json!(result).to_string().len();
        let text = result.content[0].as_text().unwrap().text.clone();
        if result.is_error == Some(true) {
            return Err(text);
        }
        assert!(text.lines().last().unwrap().starts_with("Next: "), "{text}");
        Ok(text)
    }

    /// Closes the connection, and waits for the server to end.
    fn leave(mut self) {
        self.runtime.block_on(async {
            self.client.cancel().await.unwrap();
            assert!(self.server.wait().await.unwrap().success());
        });
    }
}

fn request(tool: &'static str, arguments: Value) -> CallToolRequestParams {
    CallToolRequestParams::new(tool).with_arguments(arguments.as_object().unwrap().clone())
}

/// Waits for the end of the process whose id is in the file `pid`.
fn wait_for_end(shop: &Workshop) {
    let status = format!("/proc/{}/status", fs::read_to_string(shop.path("pid")).unwrap().trim());
    wait_until("the program has ended", || {
        !fs::read_to_string(&status).is_ok_and(|text| !text.contains("(zombie)"))
    });
}

#[test]
fn the_answers_lead_from_a_slow_program_to_its_line_and_to_a_verdict() {
    let shop = workshop();
    for name in ["slow", "fixed"] {
        shop.shell(&format!(
            "sed 's/ROUNDS = 700/ROUNDS = 150/' {EXAMPLE}/{name}.c > {name}.c; cc -O2 -g {name}.c -o {name}"
        ));
    }
    let mut agent = Agent::start(&shop, Access::Own);
    let tools = agent.runtime.block_on(agent.client.list_all_tools()).unwrap();
    assert_eq!(
        Vec::from_iter(tools.iter().map(|tool| &*tool.name)),
        ["record", "findings", "function", "explain", "diff", "bench"]
    );
    let listed = json!(tools).to_string().len();

    let report = agent.call("record", json!({"command": ["./slow"], "timeout_s": 900})).unwrap();
    assert!(
        report.contains("keep_unique")
            && report.contains(&format!("file: {}", shop.path("slow.c").display())),
        "{report}"
    );
    let code = agent.call("function", json!({"name": "keep_unique"})).unwrap();
    assert!(code.contains("slow.c:14") && code.contains("out[at] != ids[i]"), "{code}");
    assert!(
        agent.call("function", json!({"name": "keep_unique", "view": "callers"})).unwrap().contains("main")
    );
    assert!(agent.call("explain", json!({"cause": "quadratic"})).unwrap().starts_with("quadratic:"));
    assert!(
        agent.call("record", json!({"command": ["./fixed"], "timeout_s": 900})).unwrap().contains("`diff`")
    );
    let diff = agent.call("diff", json!({})).unwrap();
    assert!(diff.starts_with("before ./slow\nafter  ./fixed"), "{diff}");
    let commands = json!({"before": "./slow", "after": "./fixed", "same_output": true, "timeout_s": 900});
    let verdict = agent.call("bench", commands).unwrap();
    assert!(verdict.contains("× faster"), "{verdict}");
    println!("{report}\n{code}\n{diff}\n{verdict}\n{} bytes of results, and {listed} of tools", agent.bytes);
    assert!(agent.bytes + listed < 20_000);

    let first = report.split("The profile is ").nth(1).unwrap().split(',').next().unwrap();
    assert!(agent.call("findings", json!({"profile": first, "time": "0,"})).unwrap().starts_with("./slow"));
    agent.leave();
    assert!(!fs::exists(first).unwrap());
}

#[test]
fn a_program_has_no_way_to_the_protocols_streams() {
    let shop = workshop();
    let mut agent = Agent::start(&shop, Access::Unprivileged);
    let server = agent.server.id().unwrap();
    let streams = [0, 1].map(|stream| fs::read_link(format!("/proc/{server}/fd/{stream}")).ok());
    let script = format!(
        "cat > read; ls -l /proc/$$/fd /proc/$PPID/fd > own; ls /proc/{server}/fd > servers; cut -d' ' -f6 /proc/$$/stat > session
        yes '{{\"jsonrpc\": \"2.0\", \"id\": 1, \"result\": {{}}}}' | head -c 3000000; printf 'last \\033[2Jwords' >&2; exit 3"
    );
    let answer = agent.call("record", json!({"command": ["sh", "-c", script]})).unwrap();
    assert!(
        answer.len() < 9000 && answer.contains("exit status: 3") && answer.contains("last \\u{1b}[2Jwords"),
        "{answer}"
    );
    let [read, own, servers, session] =
        ["read", "own", "servers", "session"].map(|name| fs::read_to_string(shop.path(name)).unwrap());
    assert!(read.is_empty() && servers.is_empty() && own.contains("0 -> /dev/null"), "{read}{servers}{own}");
    // Only root can see which pipes the server has.
    assert!(streams.iter().flatten().all(|pipe| !own.contains(pipe.to_str().unwrap())), "{own}");
    assert_ne!(session, shop.shell(&format!("cut -d' ' -f6 /proc/{server}/stat")));
    assert!(agent.call("findings", json!({})).is_ok());
}

#[test]
fn wrong_calls_are_answered_and_the_server_goes_on() {
    let shop = workshop();
    let mut agent = Agent::start(&shop, Access::Own);
    let calls = [
        ("nothing", json!({}), "no tool `nothing`"),
        ("findings", json!({}), "Call `record` first"),
        ("diff", json!({}), "before and after"),
        ("record", json!({"command": "./app"}), "Wrong arguments"),
        ("record", json!({"command": ["true"], "timeout": 1}), "unknown field `timeout`"),
        ("record", json!({"command": []}), "needs a program"),
        ("record", json!({"command": ["--all-cpus"]}), "--all-cpus"),
        ("record", json!({"command": ["a\0b"]}), "nul byte"),
        ("record", json!({"command": ["true"], "cwd": "nowhere"}), "takes a folder"),
        ("findings", json!({"profile": "split.c"}), "cannot read split.c"),
        ("function", json!({"name": "--all", "profile": "-"}), "cannot read -"),
        ("explain", json!({"cause": "gremlins"}), "gremlins"),
        ("bench", json!({"before": "false", "after": "false"}), "status 1"),
    ];
    for (tool, arguments, expected) in calls {
        let message = agent.call(tool, arguments).unwrap_err();
        assert!(message.contains(expected), "{tool}: {message}");
    }
    agent.leave();
}

#[test]
fn no_program_outlives_its_time_or_the_client() {
    let shop = workshop();
    let command = json!(["sh", "-c", "sleep 900 & echo $! > new; mv new pid; wait"]);
    let mut agent = Agent::start(&shop, Access::Own);
    // On a busy machine, the time may run out before the program has started.
    for seconds in [1, 10, 100] {
        let answer = agent.call("record", json!({"command": command, "timeout_s": seconds}));
        if shop.path("pid").exists() {
            assert!(answer.unwrap().contains("was ended at `timeout_s`"));
            break;
        }
    }
    wait_for_end(&shop);

    fs::remove_file(shop.path("pid")).unwrap();
    let (peer, call) =
        (agent.client.peer().clone(), request("record", json!({"command": command, "timeout_s": 900})));
    agent.runtime.spawn(async move { peer.call_tool_once(call).await });
    wait_until("the program has started", || {
        agent.runtime.block_on(tokio::task::yield_now());
        shop.path("pid").exists()
    });
    agent.leave();
    wait_for_end(&shop);
}
