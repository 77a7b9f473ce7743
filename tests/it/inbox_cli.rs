//! The inbox from the command line.

use baton::proto::DelegateRequest;
use serde_json::{Value, json};

use crate::approvals::gated;
use crate::cli::{assert_ends, through};
use crate::support::wire::{status, task};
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
        let shown = baton(&["get", &id]).await.success();
        let reply = if flags[0] == "--approve" { "approved" } else { "denied: Not today." };
        assert!(shown.contains("Standing answered at 2") && shown.contains(&format!("Reply    {reply}\n")), "{shown}");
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
    assert!(baton(&["get", &id]).await.success().contains("Standing open\n"));

    assert!(baton(&["withdraw", &id]).await.success().contains("withdrawn"));
    assert_ends(&baton(&["answer", &id, "EU"]).await, 2, "was withdrawn");
    assert_eq!(listed_as(&gateway, &id).await, "withdrawn");
    assert!(baton(&["get", &id]).await.success().contains("Standing withdrawn at 2"));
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

#[tokio::test]
async fn get_names_who_answered_and_the_turn_that_carries_it() {
    let url = Peer::shared(Sdk::Python1).await.url();
    let config =
        format!("agents: {{ agent: {{ url: '{url}' }} }}\ncallers: {{ app: {{ loopback: true, agents: ['*'] }} }}");
    let gateway = Gateway::start(&config).await;
    let baton = async |args: &[&str]| run(&mut through(&gateway, args)).await.success();
    let id = gateway.delegate(ask("agent", "ask")).await.unwrap().id;
    let next = baton(&["answer", &id, "EU", "--user=ann"]).await;
    let shown = baton(&["get", &id]).await;
    for fact in ["Standing answered by caller app, user ann at 2", "Reply    EU\n", &format!("Next     {next}")] {
        assert!(shown.contains(fact), "{shown}");
    }
    assert!(baton(&["get", next.trim()]).await.contains(&format!("Answers  {id}")));
}

#[tokio::test]
async fn an_answer_that_does_not_arrive_fails_and_says_that_the_question_is_open() {
    let asks = || task("input-required").says("Where?");
    let script = Script::new(Dialect::V1_0).on(Call::Stream, Reply::sse([asks()])).on(Call::Get, Reply::json(asks()));
    let (agent, internal) = (script.on(Call::Stream, Reply::http(503, "text/plain", "busy")).start().await, gated());
    let config = format!("agents: {{ a: {{ url: '{}' }}, b: {{ url: '{}' }} }}", agent.url(), internal.url());
    let mut gateway = Gateway::start(&config).await;
    let (a, b) = (gateway.delegate(ask("a", "go")).await.unwrap(), gateway.delegate(ask("b", "go")).await.unwrap());
    let still_open = async |gateway: &Gateway, id: &str| {
        let answered = run(&mut through(gateway, &["answer", id, "EU"])).await;
        assert_ends(&answered, 4, &format!("The question is still open. Answer it again: baton answer {id}"));
        assert_eq!(open_questions(gateway).await.len(), 2);
    };
    still_open(&gateway, &a.id).await;
    drop((agent, internal));
    // With no connection left that could have taken the message.
    gateway.restart().await;
    still_open(&gateway, &a.id).await;
    still_open(&gateway, &b.id).await;
}

#[tokio::test]
async fn an_agent_that_keeps_no_tasks_is_not_reminded_of_a_withdrawn_question() {
    let agent = gated();
    let gateway = Gateway::before(&agent.url()).await;
    for is_withdrawn in [false, true] {
        let asked = gateway.delegate(ask("agent", "go")).await.unwrap();
        if is_withdrawn {
            run(&mut through(&gateway, &["withdraw", &asked.id])).await.success();
        }
        gateway.delegate(DelegateRequest { context_id: asked.context_id, ..ask("agent", "yes") }).await.unwrap();
        let history = format!("{:?}", agent.runs().pop().unwrap().request.history);
        assert_eq!((history.contains(r#""go""#), history.contains("delete_pod")), (true, !is_withdrawn), "{history}");
    }
}

#[tokio::test]
async fn a_question_that_the_release_stored_is_found_by_list_and_answered_or_withdrawn_once() {
    let own_task = |sent: &Received| {
        let id = sent.message()["taskId"].as_str().unwrap_or(sent.text());
        Reply::sse([task("working").task_id(id), status("input-required").says(sent.text()).task_id(id)])
    };
    let agent = Script::new(Dialect::V1_0).on_with(Call::Stream, own_task).on(Call::Get, Reply::error(-32601, "no"));
    let agent = agent.start().await;
    let config = format!("agents: {{ agent: {{ url: '{}' }} }}", agent.url());
    let mut old = Gateway::launch(&config).released().start().await;
    let mut ids = Vec::new();
    for (text, task_id) in [("one", ""), ("more", "one"), ("two", "")] {
        let id = old.detach(DelegateRequest { task_id: task_id.into(), ..ask("agent", text) }).await.unwrap().id;
        old.watch(&id, 0).await.finish().await;
        ids.push(id);
    }
    old.kill();
    let [answered, open, unwanted] = &ids[..] else { unreachable!() };

    let gateway = Gateway::launch(&config).state_dir(old.state_dir()).start().await;
    let baton = async |args: &[&str]| run(&mut through(&gateway, args)).await;
    assert!(baton(&["list", "--state", "input-required"]).await.success().contains(open));
    assert_ends(&baton(&["cancel", unwanted]).await, 3, &format!("baton withdraw {unwanted}"));
    assert_eq!(agent.count(Call::Cancel), 0);
    baton(&["withdraw", unwanted]).await.success();
    agent.first(Call::Cancel).await;
    assert!(baton(&["cancel", unwanted]).await.success().contains("withdrawn"));
    baton(&["answer", open, "EU"]).await.success();
    for (id, why) in [(answered, "was answered"), (open, "was answered"), (unwanted, "was withdrawn")] {
        assert_ends(&baton(&["answer", id, "yes"]).await, 2, why);
    }
    assert_eq!(agent.messages(), 4);
}
