//! The webhooks of detached work, as the official Standard Webhooks library reads them.

use std::path::Path;

use baton::proto::{DelegateRequest, Parent, Webhook};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::wire::{status, task};
use crate::support::*;

const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const PATH: &str = "/planted-in-the-url";

/// It takes a message only when that comes again under the same id.
struct Receiver {
    peer: Peer,
    /// A state folder, whose `webhook.secret` it verifies with.
    folder: TempDir,
}

impl Receiver {
    async fn start() -> Receiver {
        let folder = TempDir::new().unwrap();
        let mut command = python(Python::Tools, "tests/interop/webhook_receiver.py");
        Receiver { peer: Peer::spawn(command.arg(folder.path().join("webhook.secret"))).await, folder }
    }

    async fn gateway(&self, agents: Value, journal: Value) -> Gateway {
        let secret = journal.get("valkey_url").map(|_| SECRET);
        secret.inspect(|secret| std::fs::write(self.folder.path().join("webhook.secret"), secret).unwrap());
        let listen = json!({"webhook_hosts": [self.peer.address], "webhook_secret": secret});
        let config = json!({"agents": agents, "listen": listen, "journal": journal});
        Gateway::launch(&config.to_string()).state_dir(self.folder.path()).start().await
    }

    fn hooked(&self, agent: &str) -> DelegateRequest {
        DelegateRequest { webhook: Some(Webhook { url: self.peer.url() + PATH }), ..ask(agent, "go") }
    }

    fn all(&self) -> Vec<Value> {
        self.peer.process.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The data of the news of this type about this delegation.
    async fn told(&self, kind: &str, id: &str) -> Value {
        let is_it = |news: &Value| news["type"] == kind && news["data"]["delegation"]["id"] == id;
        let mut news = eventually(kind, async || self.all().into_iter().find(is_it)).await;
        assert_eq!(news["path"], PATH);
        news["data"].take()
    }
}

/// Whether any file under this folder has the text in it.
pub(crate) fn is_stored(folder: &Path, text: &str) -> bool {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| match std::fs::read(&path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).contains(text),
        Err(_) => path.is_dir() && is_stored(&path, text),
    })
}

#[tokio::test]
async fn the_end_is_signed_and_retried_across_a_kill_and_the_url_is_never_shown() {
    let valkey = Valkey::start().await;
    for journal in [json!({}), json!({"valkey_url": valkey.url(), "valkey_lease": "1s"})] {
        let (receiver, gate) = (Receiver::start().await, Gate::new());
        let reply = Reply::sse([task("working")]).wait(&gate).then([task("completed").answer("Done.")]);
        let agent = Script::new(Dialect::V1_0).on(Call::Stream, reply.clone()).on(Call::Subscribe, reply).start().await;
        let mut gateway = receiver.gateway(json!({"agent": {"url": agent.url()}}), journal).await;
        let started = gateway.detach(receiver.hooked("agent")).await.unwrap();
        gateway.watch(&started.id, 0).await.until(|seen| seen.events.len() > 1).await;
        gateway.restart().await;
        gate.open();
        let data = receiver.told("delegation.ended", &started.id).await;
        assert_eq!(data["delegation"]["outcome"]["text"], "Done.");
        assert!(!format!("{started:?} {data} {}", gateway.process.stderr()).contains(PATH));
        let folders = [gateway.state_dir(), valkey.folder()];
        assert!(folders.iter().any(|it| is_stored(it, &started.id)) && !folders.iter().any(|it| is_stored(it, PATH)));
    }
}

#[tokio::test]
async fn a_sub_agents_question_is_told_to_the_webhook_above_it() {
    let receiver = Receiver::start().await;
    let supervisor = ScriptedAgent::streaming(Reply::sse([task("working")]).hold()).await;
    let asking = ScriptedAgent::streaming(Reply::sse([task("working"), status("input-required").says("Where?")])).await;
    let agents = json!({"supervisor": {"url": supervisor.url()}, "asking": {"url": asking.url()}});
    let gateway = receiver.gateway(agents, json!({})).await;
    let top = gateway.detach(receiver.hooked("supervisor")).await.unwrap();
    let token = supervisor.first(Call::Stream).await.message()["metadata"]["baton.parent"].as_str().unwrap().to_owned();
    let parent = Some(Parent { token, ..Parent::default() });
    let child = gateway.delegate(DelegateRequest { parent, ..ask("asking", "help") }).await.unwrap();
    let question = receiver.told("question.opened", &top.id).await["question"].take();
    assert_eq!([&question["id"], &question["agent"], &question["question"]], [&*child.id, "asking", "Where?"]);

    fetch(gateway.post(&format!("/v1/delegations/{}:cancel", top.id), json!({}))).await;
    assert_eq!(receiver.told("delegation.ended", &top.id).await["delegation"]["state"], "STATE_CANCELED");
}

#[tokio::test]
async fn a_question_is_told_and_then_the_end_of_its_answer_its_withdrawal_or_its_expiry() {
    let receiver = Receiver::start().await;
    let agent = Internal::scenarios(&Gate::new());
    let agents = json!({"agent": {"url": agent.url()}, "hasty": {"url": agent.url(), "question_timeout": "1s"}});
    let gateway = receiver.gateway(agents, json!({})).await;
    let asked = async |agent| {
        let id = gateway.detach(DelegateRequest { text: "ask".into(), ..receiver.hooked(agent) }).await.unwrap().id;
        let question = receiver.told("question.opened", &id).await["question"].take();
        assert_eq!([&question["id"], &question["question"]], [&*id, "Which region?"]);
        id
    };
    let (answered, withdrawn, expired) = tokio::join!(asked("agent"), asked("agent"), asked("hasty"));
    let (_, turn) = fetch(gateway.post(&format!("/v1/questions/{answered}:answer"), json!({"text": "eu"}))).await;
    fetch(gateway.post(&format!("/v1/questions/{withdrawn}:withdraw"), json!({}))).await;
    let end = receiver.told("delegation.ended", turn["id"].as_str().unwrap()).await["delegation"].take();
    assert_eq!([&end["questionId"], &end["outcome"]["text"]], [&*answered, "You said: eu"]);
    for (id, state) in [(withdrawn, "QUESTION_STATE_WITHDRAWN"), (expired, "QUESTION_STATE_EXPIRED")] {
        assert_eq!(receiver.told("delegation.ended", &id).await["delegation"]["questionState"], state);
    }
    assert_eq!(receiver.all().len(), 6);
}

#[tokio::test]
async fn a_webhook_needs_detached_work_and_an_allowed_host() {
    let (agent, allowed, other) =
        (ScriptedAgent::streaming(Reply::sse([])).await, ClosedPort::new(), ClosedPort::new());
    let mut config = json!({"agents": {"agent": {"url": agent.url()}}, "listen": {"webhook_hosts": [allowed.address]}});
    let gateway = Gateway::start(&config.to_string()).await;
    for (verb, url, cause) in [
        ("delegate", allowed.url(), "only for detached work"),
        ("start", other.url(), "`webhook_hosts`"),
        ("start", format!("http://{}@{}", allowed.address, other.address), "`webhook_hosts`"),
        ("start", format!("ftp://{}", allowed.address), "http or https"),
        ("start", format!("{}/{}", allowed.url(), "a".repeat(3000)), "longer than"),
    ] {
        let body = json!({"text": "go", "webhook": {"url": url}});
        let (status, reply) = fetch(gateway.post(&format!("/v1/agents/agent:{verb}"), body)).await;
        assert!(status == 400 && reply.to_string().contains(cause), "{reply}");
    }
    assert_eq!(agent.messages(), 0);

    config["journal"] = json!({"valkey_url": format!("redis://{}", other.address)});
    assert!(run(&mut Gateway::launch(&config.to_string()).command()).await.stderr.contains("the same webhook_secret"));
}

#[tokio::test]
async fn a_host_that_never_answers_holds_few_requests_and_keeps_no_other_waiting() {
    let receiver = Receiver::start().await;
    let silent = Script::new(Dialect::V1_0).on(Call::Other, Reply::sse([]).after(&Gate::new())).start().await;
    let agent = ScriptedAgent::streaming(Reply::sse([status("completed").says("ok")])).await;
    let listen = json!({"webhook_hosts": [silent.address, receiver.peer.address]});
    let config = json!({"agents": {"agent": {"url": agent.url()}}, "listen": listen});
    let gateway = Gateway::launch(&config.to_string()).state_dir(receiver.folder.path()).start().await;
    for _ in 0..40 {
        let webhook = Some(Webhook { url: silent.url() + "/hook" });
        gateway.detach(DelegateRequest { webhook, ..ask("agent", "go") }).await.unwrap();
    }
    receiver.told("delegation.ended", &gateway.detach(receiver.hooked("agent")).await.unwrap().id).await;
    assert!(silent.count(Call::Other) >= 16 && silent.open_replies() <= 16, "{}", silent.open_replies());
}
