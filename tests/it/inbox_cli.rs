//! The inbox from the command line.

use serde_json::{Value, json};

use crate::approvals::gated;
use crate::cli::{assert_ends, through};
use crate::support::*;

async fn open_questions(gateway: &Gateway) -> Vec<Value> {
    json_lines(&mut through(gateway, &["questions", "--json"])).await
}

async fn next_id(gateway: &Gateway) -> String {
    let question = eventually("a question", async || open_questions(gateway).await.pop()).await;
    question["id"].as_str().unwrap().to_owned()
}

async fn listed_as(gateway: &Gateway, id: &str) -> String {
    let listed = run(&mut through(gateway, &["list"])).await.success();
    listed.lines().find(|row| row.starts_with(id)).unwrap().split_whitespace().nth(2).unwrap().to_owned()
}

#[tokio::test]
async fn an_approval_is_listed_whole_and_decided_once_for_its_own_calls() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    let baton = async |args: &[&str]| run(&mut through(&gateway, args)).await;
    assert_ends(&baton(&["questions"]).await, 0, "No open questions");
    for (flags, answer) in [(&["--approve"][..], "true\n"), (&["--deny", "Not today."], "false Not today.\n")] {
        let asked = baton(&["delegate", "agent", "go"]).await;
        let id = next_id(&gateway).await;
        let hint = format!("baton answer {id} --approve or --deny");
        assert_ends(&asked, 3, &hint);
        let inbox = baton(&["questions"]).await.success();
        assert!(inbox.contains(r#"Approve delete_pod with {"pod":"web-1"}?"#) && inbox.contains(&hint), "{inbox}");

        let turn = baton(&[&["answer", &id], flags].concat()).await.success();
        assert_eq!(baton(&["watch", turn.trim()]).await.success(), answer);
        let (_, turn) = fetch(gateway.get(&format!("/v1/delegations/{}", turn.trim()))).await;
        assert_eq!(turn["request"]["decision"]["callIds"], json!(["delete_pod", "drain"]));
        assert_ends(&baton(&["answer", &id, "--approve"]).await, 2, "was answered");
        assert_eq!(listed_as(&gateway, &id).await, "answered");
    }
    assert_eq!(agent.runs().len(), 4);
}

#[tokio::test]
async fn cancel_says_that_a_question_still_waits_and_withdraw_closes_it() {
    let url = Peer::shared(Sdk::Python1).await.url();
    let agents = format!("agents: {{ agent: {{ url: '{url}' }}, hasty: {{ url: '{url}', question_timeout: 1s }} }}");
    let gateway = Gateway::start(&agents).await;
    let baton = async |args: &[&str]| run(&mut through(&gateway, args)).await;
    let id = gateway.delegate(ask("agent", "ask")).await.unwrap().id;
    let canceled = baton(&["cancel", &id]).await;
    assert_ends(&canceled, 3, "nothing was stopped");
    assert_ends(&canceled, 3, &format!("baton withdraw {id}"));
    assert_eq!(listed_as(&gateway, &id).await, "input-required");

    assert!(baton(&["withdraw", &id]).await.success().contains("withdrawn"));
    assert_ends(&baton(&["answer", &id, "EU"]).await, 2, "was withdrawn");
    assert_eq!(listed_as(&gateway, &id).await, "withdrawn");
    assert!(baton(&["cancel", &id]).await.success().contains("withdrawn"));

    let id = gateway.delegate(ask("hasty", "ask")).await.unwrap().id;
    eventually("the expiry", async || (listed_as(&gateway, &id).await == "expired").then_some(())).await;
}

#[tokio::test]
async fn delegate_waits_for_an_answer_on_the_terms_that_it_is_given() {
    let gateway = Gateway::before(&Peer::shared(Sdk::Python1).await.url()).await;
    let folder = tempfile::TempDir::new().unwrap();
    let wait = || through(&gateway, &["delegate", "agent", "ask", "--wait-for-answer"]);
    let terms = ["--user=ada", "--label=team=a=b", "--budget-tokens=900", "--budget-delegations=5", "--save"];
    let mut waiting = Process::spawn(wait().args(terms).arg(folder.path()));
    let id = next_id(&gateway).await;
    waiting.line("the hint", |line| line.contains(&format!("baton answer {id} TEXT")).then_some(())).await;
    run(&mut through(&gateway, &["answer", &id, "EU"])).await.success();
    let finished = waiting.finish().await;
    assert_eq!((finished.stderr.matches("Which region?").count(), finished.success().as_str()), (1, "echo: EU\n"));
    let saved = std::fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
    assert_eq!(std::fs::read_to_string(saved).unwrap(), "echo: EU");
    let (_, asked) = fetch(gateway.get(&format!("/v1/delegations/{id}"))).await;
    assert_eq!((&asked["user"], &asked["labels"]), (&json!("ada"), &json!({"team": "a=b"})));
    assert_eq!(asked["request"]["budget"], json!({"tokens": "900", "delegations": 5}));

    let mut waiting = Process::spawn(&mut wait());
    waiting.line("the hint", |line| line.contains("baton answer").then_some(())).await;
    let id = next_id(&gateway).await;
    waiting.signal("INT");
    assert_eq!(waiting.finish().await.status.code(), Some(130));
    eventually("the withdrawal", async || (listed_as(&gateway, &id).await == "withdrawn").then_some(())).await;
    assert_ends(&run(wait().arg("--webhook=http://hooks.test")).await, 2, "--detach");
}
