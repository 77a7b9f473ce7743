//! Changing the config of a gateway that is running.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::wire::*;
use crate::support::*;

fn naming(name: &str, agent: &ScriptedAgent) -> String {
    format!("agents:\n  {name}:\n    url: {}\n", agent.url())
}

async fn answering(text: &str) -> ScriptedAgent {
    ScriptedAgent::streaming(Reply::sse([status("completed").says(text)])).await
}

/// Waits for a log line that holds `text`.
async fn logged(gateway: &Gateway, text: &str) {
    until(text, || gateway.process.stderr().contains(text)).await;
}

/// Does as the kubelet does: the file is a link through `..data`, and that link is replaced.
fn mount(folder: &Path, version: &str, config: &str) {
    fs::create_dir(folder.join(version)).unwrap();
    fs::write(folder.join(version).join("baton.yaml"), config).unwrap();
    symlink(version, folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
}

#[tokio::test]
async fn symlink_swap_applies_to_new_work_and_drops_no_stream() {
    let gate = Gate::new();
    let rest = [chunk("b").append(), status("completed")];
    let old = ScriptedAgent::streaming(Reply::sse([task("working"), chunk("a")]).wait(&gate).then(rest)).await;
    let new = answering("new").await;
    let launch = Gateway::launch("");
    let folder = launch.command().get_current_dir().unwrap().to_owned();
    mount(&folder, "..1", &naming("old", &old));
    fs::remove_file(folder.join("baton.yaml")).unwrap();
    symlink("..data/baton.yaml", folder.join("baton.yaml")).unwrap();
    let gateway = launch.start().await;
    let mut live = gateway.open(ask("old", "hi")).await;
    live.until(|seen| seen.answer() == "a").await;

    mount(&folder, "..2", &naming("new", &new));
    logged(&gateway, "config reloaded").await;

    assert_eq!(gateway.stream(ask("new", "hi")).await.checked().text, "new");
    assert_eq!(error_info(&gateway.delegate(ask("old", "hi")).await.unwrap_err()).reason, "UNKNOWN_AGENT");
    gate.open();
    assert_eq!(live.finish().await.checked().text, "ab");
}

#[tokio::test]
async fn bad_emptied_or_missing_file_leaves_the_old_config_in_force() {
    let (old, new) = (answering("old").await, answering("new").await);
    let gateway = Gateway::start(&naming("a", &old)).await;
    let changes = [
        (Some(naming("a", &new) + "    timeuot: 1s\n"), "baton.yaml:4: agents.a.timeuot"),
        (Some(String::new()), "may be cut short"),
        (None, "cannot read"),
    ];
    for (contents, complaint) in changes {
        let file = gateway.config_file();
        contents.map_or_else(|| fs::remove_file(&file), |contents| fs::write(&file, contents)).unwrap();
        logged(&gateway, complaint).await;
        assert_eq!(gateway.stream(ask("a", "hi")).await.checked().text, "old");
    }
    assert_eq!(gateway.metric("baton_config_reloads_total{result=\"error\"}").await, Some(3.));
    assert_eq!(gateway.metric("baton_config_last_reload_successful").await, Some(0.));

    fs::write(gateway.config_file(), naming("a", &new)).unwrap();
    logged(&gateway, "config reloaded").await;
    assert_eq!(gateway.stream(ask("a", "hi")).await.checked().text, "new");
    assert_eq!(gateway.metric("baton_config_last_reload_successful").await, Some(1.));
}
