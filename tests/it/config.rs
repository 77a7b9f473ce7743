//! The config file, as `baton check` and `baton serve` read it.

use crate::support::wire::*;
use crate::support::*;

async fn check(contents: impl AsRef<[u8]>) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("baton.yaml"), contents).unwrap();
    let mut check = baton();
    check.args(["check", "--offline", "--config", "baton.yaml"]).env("PLANNER_TOKEN", "hunter2-hunter2");
    run(check.current_dir(&folder)).await
}

#[tokio::test]
async fn first_example_of_the_reference_is_valid() {
    let reference = std::fs::read_to_string(repository("docs/configuration.md")).unwrap();
    let example = reference.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(check(example).await.success().contains("1 agent"));
}

#[tokio::test]
async fn serve_refuses_a_misspelled_key_and_suggests_the_nearest() {
    let launch = Gateway::launch("agents:\n  a:\n    url: http://a.invalid\n    timeuot: 5s\n");
    let ended = run(&mut launch.command()).await;
    assert!(!ended.status.success());
    let expected = "baton.yaml:4: agents.a.timeuot: unknown key; did you mean `timeout`?";
    assert!(ended.stderr.contains(expected), "{}", ended.stderr);
}

#[tokio::test]
async fn error_on_a_line_with_a_secret_does_not_show_it() {
    let ended = check("agents:\n  a:\n    url: http://user:${PLANNER_TOKEN}@a.invalid:port\n").await;
    assert!(ended.stderr.contains("baton.yaml:3: agents.a.url: invalid port"), "{}", ended.stderr);
    assert!(!format!("{ended:?}").contains("hunter2"));
}

#[tokio::test]
async fn file_that_is_no_config_is_refused_with_the_cause() {
    let cases: [(&[u8], &str); 3] =
        [(&vec![b'#'; 5 << 20], "over 4 MiB"), (b"\x7fELF\x02\x01\0\0", "not UTF-8"), (b"- a\n", "expected a section")];
    for (contents, cause) in cases {
        let ended = check(contents).await;
        assert!(!ended.status.success() && ended.stderr.contains(cause), "{ended:?}");
    }
    let ended = run(baton().args(["check", "--config", "no-such.yaml"])).await;
    assert!(ended.stderr.contains("no-such.yaml: cannot read"), "{ended:?}");
}

#[tokio::test]
async fn variable_reaches_the_agent_whatever_it_holds() {
    let agent = ScriptedAgent::streaming(Reply::sse([status("completed").says("ok")])).await;
    let config = "agents:\n  a:\n    url: ${URL}\n    headers:\n      x-key: ${PREFIX:-Key} ${KEY}\n";
    let gateway = Gateway::launch(config).env("URL", agent.url()).env("KEY", "a: \"b\" #{c} ${URL}").start().await;
    gateway.delegate(ask("a", "hi")).await.unwrap();
    assert_eq!(agent.first(Call::Stream).await.header("x-key"), Some("Key a: \"b\" #{c} ${URL}"));
}
