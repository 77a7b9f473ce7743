//! Replicas behind one address.

use std::net::SocketAddr;

use futures_util::future::join_all;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// Gives each connection to the next replica.
async fn round_robin(replicas: &[Peer]) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let replicas: Vec<SocketAddr> = replicas.iter().map(|replica| replica.address).collect();
    let accepting = tokio::spawn(async move {
        for replica in replicas.into_iter().cycle() {
            let (mut client, _) = listener.accept().await.unwrap();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(replica).await?).await
            });
        }
    });
    (url, AbortOnDropHandle::new(accepting))
}

#[tokio::test]
async fn polls_answers_and_later_turns_find_their_replica_behind_a_round_robin() {
    let replicas = remembering(3, &["--no-streaming"]).await;
    let (url, _balancer) = round_robin(&replicas).await;
    let gateway = &Gateway::before(&url).await;
    let asked = join_all((0..6).map(async |_| gateway.delegate(ask("agent", "a?")).await.unwrap())).await;
    let answered = join_all(asked.iter().map(async |asked| gateway.delegate(in_task(asked, "b")).await.unwrap())).await;
    assert!(answered.iter().all(|answered| text_of(answered).ends_with(" a? b")), "{answered:?}");
    // A context cannot be asked for, but its last task can, now that a miss has shown that there is a balancer.
    for asked in &asked {
        let last = gateway.delegate(in_context(asked, "c")).await.unwrap();
        assert!(text_of(&last).ends_with(" a? b c"), "{last:?}");
    }
    assert!(gateway.process.stderr().contains("a balancer spreads requests"));
}

#[tokio::test]
async fn cancels_find_their_replica_behind_a_round_robin() {
    let replicas = join_all([Sdk::Python1; 2].map(Peer::start)).await;
    let (url, _balancer) = round_robin(&replicas).await;
    let gateway = &Gateway::before(&url).await;
    let mut calls = join_all((0..4).map(|_| gateway.open(ask("agent", "slow 600")))).await;
    for live in &mut calls {
        live.until(|seen| seen.events.len() > 1).await;
    }
    drop(calls);
    let cancels = async || replicas[0].stats().await.cancels + replicas[1].stats().await.cancels;
    eventually("every cancel", async || (cancels().await == 4).then_some(())).await;
}

#[tokio::test]
async fn cookies_go_back_in_their_conversation_alone_and_only_a_balancers_is_stored() {
    let first = Reply::sse([task("working")]).header("set-cookie", "AWSALB=replica-number-2; Path=/");
    let first = first.header("set-cookie", "JSESSIONID=opens-a-session; HttpOnly").cut();
    let script =
        Script::new(Dialect::V1_0).on(Call::Stream, first).on(Call::Get, Reply::json(task("completed").answer("a")));
    let agent = script.on(Call::Stream, Reply::sse([status("completed").says("b")])).start().await;
    let config = format!("agents: {{ agent: {{ url: '{}', headers: {{ cookie: own=1 }} }} }}", agent.url());
    let mut gateway = Gateway::start(&config).await;
    let id = gateway.detach(ask("agent", "go")).await.unwrap().id;
    let context_id = gateway.watch(&id, 0).await.finish().await.outcome().context_id.clone();
    let polled = agent.first(Call::Get).await;
    assert_eq!(polled.header("cookie"), Some("own=1; AWSALB=replica-number-2; JSESSIONID=opens-a-session"));

    assert!(gateway.terminate().await.success());
    for file in fs::read_dir(gateway.state_dir()).unwrap() {
        let stored = fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains("opens-a-session"));
    }
    gateway.restart().await;
    // The journal gets only a moment, so on a loaded machine a turn may go without its cookie.
    eventually("a later turn with the cookie", async || {
        gateway.delegate(DelegateRequest { context_id: context_id.clone(), ..ask("agent", "more") }).await.unwrap();
        (agent.received(Call::Stream).pop()?.header("cookie")? == "own=1; AWSALB=replica-number-2").then_some(())
    })
    .await;
    gateway.delegate(ask("agent", "another")).await.unwrap();
    assert_eq!(agent.received(Call::Stream).pop().unwrap().header("cookie"), Some("own=1"));
}

#[tokio::test]
async fn a_search_is_bounded_and_its_error_names_the_cause_and_the_remedy() {
    let script = Script::new(Dialect::V1_0).card(serde_json::json!({"capabilities": {"streaming": false}}));
    let script =
        script.on(Call::Send, Reply::json(task("working"))).on(Call::Get, Reply::error(-32001, "Task not found"));
    let agent = script.start().await;
    let proxy = Proxy::to(agent.address).await;
    let failed = Gateway::before(&proxy.url()).await.delegate(ask("agent", "go")).await.unwrap_err();
    assert_eq!(error_info(&failed).reason, "TASK_NOT_FOUND");
    assert!(
        ["load balancer", "`endpoints`", "cookie affinity"].iter().all(|it| failed.message().contains(it)),
        "{failed}"
    );
    assert_eq!((agent.count(Call::Get), agent.messages()), (33, 1));
    assert!(proxy.connections() > 32);
}
