//! The command line, as a person or a script uses it.

use std::fs::{self, File};
use std::io::Read;
use std::process::{Command, Stdio};

use baton::proto::agent_service_server::{AgentService, AgentServiceServer};
use baton::proto::{Agent, GetAgentRequest, ListAgentsRequest, ListAgentsResponse};
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};
use tonic::{Request, Response, Status};

use crate::support::wire::{Update, chunk, data, file, status, task};
use crate::support::{
    Call, ClosedPort, Collector, Dialect, Finished, Gate, Gateway, Peer, Process, Proxy, Reply, Script, ScriptedAgent,
    Sdk, ask, baton, command, eventually, run, until,
};

fn delegate(url: &str, args: &[&str]) -> Command {
    let mut command = baton();
    command.args(["delegate", url]).args(args);
    command
}

pub(crate) fn through(gateway: &Gateway, args: &[&str]) -> Command {
    let mut command = baton();
    command.args(args).env("BATON_GATEWAY", gateway.grpc.to_string());
    command
}

/// Runs `baton` with a pseudo-terminal for its output.
async fn on_a_terminal(args: &[&str], no_color: bool) -> String {
    let spawn = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    let mut python = command("python3");
    python.args(["-c", spawn, env!("CARGO_BIN_EXE_baton")]).args(args).env("TERM", "xterm");
    python.env_remove("NO_COLOR").env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE");
    run(python.envs(no_color.then_some(("NO_COLOR", "1")))).await.success()
}

async fn answering(updates: impl IntoIterator<Item = Update>) -> ScriptedAgent {
    ScriptedAgent::streaming(Reply::sse([task("working")]).then(updates).then([status("completed")])).await
}

/// An agent that says "begun", and ends when the gate opens.
async fn held_by(gate: &Gate) -> ScriptedAgent {
    ScriptedAgent::streaming(Reply::sse([task("working"), chunk("begun")]).wait(gate).then([status("completed")])).await
}

async fn begun(command: &mut Command) -> Process {
    let mut process = Process::spawn(command.arg("--json"));
    process.line("the first text", |line| line.contains("begun").then_some(())).await;
    process
}

fn lines(printed: &str) -> Vec<Value> {
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub(crate) fn assert_ends(finished: &Finished, code: i32, says: &str) {
    assert!(finished.status.code() == Some(code) && finished.stderr.contains(says), "{finished:?}");
}

/// The word after `flag` in a hint.
fn hinted<'a>(stderr: &'a str, flag: &str) -> &'a str {
    stderr.split_whitespace().skip_while(|word| *word != flag).nth(1).unwrap()
}

#[tokio::test]
async fn a_pipe_gets_only_the_final_answer() {
    let notice = status("working").says("🔧 Calling tool: **search**");
    let agent = answering([notice, status("working").says("Looking."), chunk("A draft"), chunk("The answer")]).await;
    let finished = run(&mut delegate(&agent.url(), &["hi"])).await;
    assert_eq!(finished.stderr, "");
    assert_eq!(finished.success(), "The answer\n");
}

#[tokio::test]
async fn an_answer_of_data_alone_is_printed_as_json() {
    let agent = answering([chunk(data(json!({"order": 9007199254740993u64})))]).await;
    assert_eq!(run(&mut delegate(&agent.url(), &["hi"])).await.success(), "{\"order\":9007199254740993}\n");
    assert!(on_a_terminal(&["delegate", &agent.url(), "hi"], true).await.contains("9007199254740993"));
}

#[tokio::test]
async fn each_ending_has_its_exit_code() {
    let url = Peer::shared(Sdk::Python1).await.url();
    let gateway = Gateway::before(&url).await;
    for agent in [&url, "agent"] {
        let endings = [
            (&["fail"][..], 1, "The quota is used up."),
            (&["reject"], 1, "That is not my job."),
            (&["ask"], 3, "Which region?"),
            (&["auth"], 3, "Sign in first."),
            (&["crash"], 4, "error:"),
            (&["slow 600", "--timeout", "1s"], 5, "error:"),
        ];
        for (args, code, says) in endings {
            let finished = run(through(&gateway, &["delegate", agent]).args(args)).await;
            assert_ends(&finished, code, says);
            assert_eq!(finished.stdout, "");
        }
    }
    assert_ends(&run(&mut through(&gateway, &["delegate", "agnet", "hi"])).await, 2, "agent");
}

#[tokio::test]
async fn a_question_is_answered_with_the_flags_in_its_hint() {
    let url = Peer::shared(Sdk::JavaScript1).await.url();
    let asked = run(&mut delegate(&url, &["ask"])).await.stderr;
    let (task, context) = (hinted(&asked, "--task"), hinted(&asked, "--context"));
    let events =
        lines(&run(&mut delegate(&url, &["eu", "--task", task, "--context", context, "--json"])).await.success());
    let outcome = &events.last().unwrap()["outcome"];
    assert_eq!((&outcome["text"], &outcome["taskId"]), (&json!("echo: eu"), &json!(task)));
}

#[tokio::test]
async fn standard_input_files_data_and_headers_reach_the_agent() {
    let (agent, folder) = (answering([chunk("ok")]).await, TempDir::new().unwrap());
    fs::write(folder.path().join("question"), "\u{feff}from stdin").unwrap();
    fs::write(folder.path().join("n.json"), "\u{feff}{\"n\":9007199254740993}\r\n").unwrap();
    fs::write(folder.path().join("a.png"), [0xff, 0]).unwrap();
    let args = ["-", "--file", "a.png", "--data", "@n.json", "-H", "x-team: search"];
    let stdin = File::open(folder.path().join("question")).unwrap();
    run(delegate(&agent.url(), &args).stdin(stdin).current_dir(&folder)).await.success();
    let sent = agent.first(Call::Stream).await;
    assert_eq!(sent.header("x-team"), Some("search"));
    let png = json!({"raw": "/wA=", "filename": "a.png", "mediaType": "image/png"});
    assert_eq!(sent.message()["parts"], json!([{"text": "from stdin"}, png, {"data": {"n": 9007199254740993u64}}]));
}

#[tokio::test]
async fn bad_input_is_refused_before_anything_is_sent() {
    let agent = answering([]).await;
    let mistakes = [
        (&["hi", "--data", "{"][..], "not JSON"),
        (&["hi", "--file", "missing.pdf"], "missing.pdf"),
        (&["hi", "--timeout", "5"], "with a unit"),
        (&[""], "the text is empty"),
        (&["hi", "--detach"], "needs a gateway"),
        (&["hi", "-H", "Bearer s3cret"], "NAME: VALUE"),
    ];
    for (args, says) in mistakes {
        let finished = run(&mut delegate(&agent.url(), args)).await;
        assert_ends(&finished, 2, says);
        assert!(!finished.stderr.contains("s3cret"));
    }
    assert_ends(&run(&mut delegate(&agent.address.to_string(), &["hi"])).await, 2, "http://");
    assert_eq!(agent.messages(), 0);
}

#[tokio::test]
async fn artifacts_are_saved_whole_and_inside_the_folder() {
    let large = vec![7; 5 << 20];
    let parts = [chunk(file(&large)).id("f").name("../up.bin"), chunk(data(json!({"n": 1}))).id("d").name("facts")];
    let agent = answering(parts).await;
    let (gateway, folder) = (Gateway::before(&agent.url()).await, TempDir::new().unwrap());
    for agent in [&agent.url(), "agent"] {
        run(through(&gateway, &["delegate", agent, "hi", "--save", "out"]).current_dir(&folder)).await.success();
    }
    let saved = |name| fs::read(folder.path().join("out").join(name)).unwrap();
    assert!(saved("up.bin") == large && saved("up-2.bin") == large);
    assert_eq!(saved("facts.json"), br#"{"n":1}"#);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[tokio::test]
async fn ctrl_c_cancels_the_remote_task() {
    for direct in [true, false] {
        let agent = held_by(&Gate::new()).await;
        let (gateway, url) = (Gateway::before(&agent.url()).await, agent.url());
        let mut process = begun(&mut through(&gateway, &["delegate", if direct { &url } else { "agent" }, "hi"])).await;
        process.signal("INT");
        let finished = process.finish().await;
        assert_ends(&finished, 130, "");
        assert_eq!(lines(&finished.stdout).last().unwrap()["outcome"]["state"], "STATE_CANCELED");
        agent.first(Call::Cancel).await;
    }
}

#[tokio::test]
async fn a_closed_pipe_cancels_the_work_quietly() {
    let endless = Reply::sse([task("working")]).trickle(chunk("more").append(), std::time::Duration::from_millis(5));
    let agent = ScriptedAgent::streaming(endless).await;
    let mut command = delegate(&agent.url(), &["hi", "--json"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let output = tokio::task::spawn_blocking(move || {
        child.stdout.take().unwrap().read_exact(&mut [0; 2000]).unwrap();
        child.wait_with_output().unwrap()
    });
    let output = crate::support::within("the exit", output).await.unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(141), &b""[..]));
    assert_eq!(agent.count(Call::Cancel), 1);
}

#[tokio::test]
async fn a_terminal_shows_tools_and_lanes_and_obeys_no_agent() {
    let call = data(json!({"type": "tool_use", "id": "u1", "name": "researcher\u{1b}]0;title\u{7}", "input": {}}));
    let grep = data(json!({"type": "tool_use", "id": "u2", "name": "grep", "input": {}}));
    let result = |id| status("working").says(data(json!({"type": "tool_result", "tool_use_id": id, "content": ""})));
    let agent = answering([
        status("working").says(call),
        status("working").says(grep).lane("u1"),
        result("u2").lane("u1"),
        result("u1"),
        chunk("safe\u{1b}"),
        chunk("[2J\u{9b}2J words").append(),
    ])
    .await;
    let args = ["delegate", &agent.url(), "hi"];
    let plain = on_a_terminal(&args, true).await;
    for shown in ["✓ researcher", "└─ ✓ grep ", "safe\u{fffd}[2J\u{fffd}2J words", "completed"] {
        assert!(plain.contains(shown), "{shown:?} is not in {plain:?}");
    }
    for sequence in ["\x1b]", "\x07", "\x1b[2J", "\u{9b}", "\x1b[32m"] {
        assert!(!plain.contains(sequence), "{sequence:?} is in {plain:?}");
    }
    assert!(on_a_terminal(&args, false).await.contains("\x1b[32m✓"));
}

#[tokio::test]
async fn a_url_is_traced_without_a_gateway() {
    let (agent, collector) = (answering([chunk("ok")]).await, Collector::start().await);
    let trace = "0af7651916cd43dd8448eb211c80319c";
    let header = format!("traceparent: 00-{trace}-b7ad6b7169203331-01");
    run(delegate(&agent.url(), &["hi", "-H", &header]).envs(collector.env("grpc"))).await.success();
    assert_eq!(collector.span("invoke_agent 127.0.0.1").await.trace_id, trace);
}

#[tokio::test]
async fn detached_work_is_listed_watched_and_canceled() {
    let agent = held_by(&Gate::new()).await;
    let gateway = Gateway::before(&agent.url()).await;
    let start = ["delegate", "agent", "a long job", "--detach", "--request-id", "r1"];
    let id = run(&mut through(&gateway, &start)).await.success();
    assert_eq!(run(&mut through(&gateway, &start)).await.success(), id);
    let id = id.trim();

    let mut leaver = begun(&mut through(&gateway, &["watch", id])).await;
    leaver.signal("INT");
    assert_ends(&leaver.finish().await, 130, "");
    let listed = run(&mut through(&gateway, &["list", "--state", "working"])).await.success();
    assert!(listed.contains(id) && listed.contains("a long job"), "{listed}");

    let mut watcher = begun(&mut through(&gateway, &["watch", id])).await;
    assert!(run(&mut through(&gateway, &["cancel", id])).await.success().contains("canceled"));
    let watched = watcher.finish().await;
    assert_ends(&watched, 6, "canceled");
    let last = lines(&watched.stdout).len().to_string();
    assert_ends(&run(&mut through(&gateway, &["watch", id, "--after", &last])).await, 6, "canceled");
    assert_eq!(run(&mut through(&gateway, &["list", "--state", "working", "--json"])).await.success(), "");
    assert_eq!(agent.messages(), 1);
}

#[tokio::test]
async fn a_watch_goes_on_from_its_last_event_when_its_connection_is_cut() {
    let gate = Gate::new();
    let agent = held_by(&gate).await;
    let gateway = Gateway::before(&agent.url()).await;
    let (id, proxy) = (gateway.detach(ask("agent", "hi")).await.unwrap().id, Proxy::to(gateway.grpc).await);
    let mut watcher = begun(baton().args(["watch", &id, "--gateway", &proxy.url()])).await;
    proxy.cut();
    gate.open();
    let unbroken = run(&mut through(&gateway, &["watch", &id, "--json"])).await.success();
    assert_eq!(watcher.finish().await.success(), unbroken);
    assert!(proxy.connections() > 1);
}

#[tokio::test]
async fn a_missing_gateway_comes_with_a_hint() {
    let port = ClosedPort::new();
    let finished = run(baton().args(["agents", "--gateway", &port.address.to_string()])).await;
    assert_ends(&finished, 4, "baton serve");

    let gateway = Gateway::start("agents: {}").await;
    let finished = run(baton().args(["list", "--gateway", &gateway.url("")])).await;
    assert_ends(&finished, 4, "gRPC address");
    assert_ends(&finished, 4, &format!("HTTP port; it serves gRPC on port {}", gateway.grpc.port()));
}

/// Lists one agent, named after the token that it was shown.
struct TokenMirror;

#[tonic::async_trait]
impl AgentService for TokenMirror {
    async fn list_agents(&self, request: Request<ListAgentsRequest>) -> Result<Response<ListAgentsResponse>, Status> {
        let name = request.metadata().get("authorization").unwrap().to_str().unwrap().to_owned();
        Ok(Response::new(ListAgentsResponse { agents: vec![Agent { name, ..Agent::default() }], ..Default::default() }))
    }

    async fn get_agent(&self, _: Request<GetAgentRequest>) -> Result<Response<Agent>, Status> {
        Err(Status::unimplemented("only listing"))
    }
}

#[tokio::test]
async fn a_gateway_is_shown_the_token_and_the_client_certificate() {
    let [server, client] = ["127.0.0.1", "client"].map(|name| {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        (made.cert.pem(), made.signing_key.serialize_pem())
    });
    let folder = TempDir::new().unwrap();
    for (name, text) in [("ca", &*server.0), ("cert", &client.0), ("key", &client.1), ("token", "from-file\n")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(server.0, server.1));
    let server = Server::builder().tls_config(tls.client_ca_root(Certificate::from_pem(client.0))).unwrap();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("https://{}", incoming.local_addr().unwrap());
    tokio::spawn(server.serve_with_incoming(AgentServiceServer::new(TokenMirror), incoming));

    let agents = async |args: &str| {
        let mut command = baton();
        command.args(["agents", "--gateway", &url]).args(args.split(' ')).env("BATON_TOKEN", "from-env");
        run(command.current_dir(&folder)).await
    };
    let mutual = "--ca-file ca --cert-file cert --key-file key";
    assert!(agents(mutual).await.success().contains("Bearer from-env"));
    assert!(agents(&format!("{mutual} --token-file token")).await.success().contains("Bearer from-file"));
    assert_ends(&agents("--ca-file cert").await, 4, "certificate");
    assert_ends(&agents("--ca-file ca").await, 4, "error:");
}

#[tokio::test]
async fn flags_win_over_the_file_and_a_bad_reload_changes_nothing() {
    let (flagged, filed) = (answering([chunk("flag")]).await, answering([chunk("file")]).await);
    let config = |names: &[&str]| {
        names
            .iter()
            .fold("agents:\n".to_owned(), |yaml, name| format!("{yaml}  {name}: {{ url: '{}' }}\n", filed.url()))
    };
    let launch = Gateway::launch(&config(&["a"])).arg(format!("--agent=a={}", flagged.url())).env("BATON_THREADS", "1");
    let gateway = launch.start().await;
    let answer = async |name| Some(gateway.delegate(ask(name, "hi")).await.ok()?.outcome?.text);

    fs::write(gateway.config_file(), config(&["a", "b"])).unwrap();
    assert_eq!(eventually("the new agent", async || answer("b").await).await, "file");
    fs::write(gateway.config_file(), "agents:\n  a: { ulr: x }\n").unwrap();
    until("the refusal", || gateway.process.stderr().contains("baton.yaml:2")).await;
    assert_eq!((answer("a").await.unwrap(), answer("b").await.unwrap()), ("flag".into(), "file".into()));
    let listed = lines(&run(&mut through(&gateway, &["agents", "--json"])).await.success());
    assert_eq!(listed.iter().map(|agent| &agent["name"]).collect::<Vec<_>>(), ["a", "b"]);
}

#[tokio::test]
async fn one_signal_drains_and_a_second_stops_at_once() {
    for twice in [false, true] {
        let gate = Gate::new();
        let agent = held_by(&gate).await;
        let config =
            format!("{{ agents: {{ agent: {{ url: '{}' }} }}, limits: {{ drain_timeout: 1h }} }}", agent.url());
        let mut gateway = Gateway::start(&config).await;
        let mut caller = begun(&mut through(&gateway, &["delegate", "agent", "hi"])).await;
        gateway.process.signal("TERM");
        let ready = async || gateway.http_client().get(gateway.url("/readyz")).send().await?.error_for_status();
        eventually("the drain", async || ready().await.err()).await;
        if twice {
            gateway.process.signal("INT");
        } else {
            gate.open();
        }
        assert_eq!(gateway.process.finish().await.status.code(), Some(if twice { 130 } else { 0 }));
        assert_eq!(caller.finish().await.status.code(), Some(if twice { 4 } else { 0 }));
    }
}

#[tokio::test]
async fn check_explains_each_agent_and_starts_no_work() {
    let card = json!({"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "security": [{"token": []}]});
    let (agent, down) = (Script::new(Dialect::V0_3).card(card).start().await, ClosedPort::new());
    let agents = format!("up={},down=http://{}", agent.url(), down.address);

    let offline = run(baton().args(["check", "--offline", "--agent", &agents])).await.success();
    assert!(offline.contains("2 agents") && agent.count(Call::Card) == 0, "{offline}");
    let checked = run(baton().args(["check", "--agent", &agents])).await;
    assert_ends(&checked, 1, "");
    for fact in ["✓ up", "/.well-known/agent-card.json", "A2A 0.3", "bearer", "✗ down", "AGENT_UNREACHABLE", "1 of 2"]
    {
        assert!(checked.stdout.contains(fact), "{fact:?} is not in {}", checked.stdout);
    }
    assert!(run(baton().args(["check", &agent.url()])).await.success().contains("1 of 1"));
    assert_eq!(agent.messages(), 0);
}

#[tokio::test]
async fn check_says_when_it_has_been_given_nothing_to_check() {
    let gateway = Gateway::start("agents: {}").await;
    let misnamed = run(baton().args(["check", "--offline", "--agent", "a=http://a.invalid", "b"])).await;
    assert_ends(&misnamed, 2, "known agents: a");
    assert_ends(&run(baton().arg("check").arg(gateway.config_file())).await, 2, "pass --config");
    assert_ends(&run(baton().args(["check", "--config"]).arg(gateway.config_file())).await, 0, "has no agents");
}

fn demo(home: &TempDir) -> Command {
    let mut demo = baton();
    demo.args(["demo", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
    demo.envs(["HOME", "XDG_STATE_HOME", "TMPDIR"].map(|name| (name, home.path())));
    demo
}

#[tokio::test]
async fn a_piped_demo_answers_and_exits() {
    let finished = run(&mut demo(&TempDir::new().unwrap())).await;
    assert!(finished.stderr.contains("scripted"), "{finished:?}");
    assert!(finished.success().contains("- **Logs:** Each slow request"));
}

#[tokio::test]
async fn the_demo_nests_lanes_asks_a_question_and_leaves_nothing_behind() {
    let home = TempDir::new().unwrap();
    let mut demo = Process::spawn(demo(&home).arg("--stay"));
    let address = demo.line("the address", |line| Some(line.split_once("BATON_GATEWAY=")?.1.to_owned())).await;
    let baton = async |args: &[&str]| run(baton().args(args).env("BATON_GATEWAY", &address)).await;

    let listed = lines(&baton(&["list", "--agent", "supervisor", "--json"]).await.success());
    let events = lines(&baton(&["watch", listed[0]["id"].as_str().unwrap(), "--json"]).await.success());
    let settled = events.iter().map(|event| &event["lane"]).filter(|lane| lane["state"] == "STATE_COMPLETED");
    let mut lanes: Vec<_> = settled.map(|lane| (lane["name"].as_str().unwrap(), lane["background"] == true)).collect();
    lanes.sort();
    assert_eq!(lanes, [("deploys", false), ("logs", false), ("metrics", false), ("postmortem", true)]);

    let asked = baton(&["delegate", "rollback", "Roll back"]).await;
    assert_ends(&asked, 3, "Which region");
    let answer = baton(&["delegate", "rollback", "eu-west", "--task", hinted(&asked.stderr, "--task")]).await;
    assert!(answer.success().contains("**eu-west**"));
    baton(&["delegate", "metrics", "hi", "--detach"]).await.success();

    demo.signal("INT");
    demo.finish().await.success();
    assert_eq!(fs::read_dir(&home).unwrap().count(), 0);
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = run(baton().args(["completion", "bash"])).await.success();
    for (words, completed) in [("baton que", "questions\n"), ("baton answer --app", "--approve\n")] {
        let last = words.split(' ').count() - 1;
        let complete = format!(
            "{script}\nCOMP_WORDS=({words}); COMP_CWORD={last}; \
             _baton baton ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        assert_eq!(run(command("bash").args(["-c", &complete])).await.success(), completed);
    }
}
