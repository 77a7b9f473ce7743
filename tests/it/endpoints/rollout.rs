//! Conversations of three turns over three replicas, while one is drained and replaced and the gateway is restarted.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use baton::proto::delegation_service_client::DelegationServiceClient;
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use tonic_types::StatusExt;

use super::*;

struct Callers {
    client: DelegationServiceClient<Channel>,
    /// It is fair, so each conversation waits for all the others between its turns.
    at_once: Semaphore,
    turns: AtomicUsize,
}

impl Callers {
    /// Comes back only if the gateway was away or stopping, as any caller would.
    async fn turn(&self, request: DelegateRequest) -> Result<Delegation, Status> {
        let _place = self.at_once.acquire().await;
        let is_away = |status: &Status| status.get_details_error_info().is_none_or(|it| it.reason == "SHUTTING_DOWN");
        let result = loop {
            match self.client.clone().delegate(request.clone()).await {
                Err(status) if is_away(&status) => tokio::time::sleep(Duration::from_millis(50)).await,
                result => break result,
            }
        };
        self.turns.fetch_add(1, Ordering::Relaxed);
        result.map(tonic::Response::into_inner)
    }

    /// Gives the endpoint that it began on, and what went wrong. Every other conversation is detached.
    async fn converse(&self, number: usize) -> (String, Option<String>) {
        let detach = number.is_multiple_of(2);
        let turn = |request: DelegateRequest| {
            let request_id = if detach { request.text.clone() } else { String::new() };
            within("a turn", self.turn(DelegateRequest { detach, request_id, ..request }))
        };
        let said = [format!("{number}.1?"), format!("{number}.2"), format!("{number}.3")];
        let first = turn(ask("agent", &said[0])).await.unwrap();
        let rest = async {
            turn(in_task(&first, &said[1])).await?;
            turn(in_context(&first, &said[2])).await
        };
        let fault = match rest.await {
            Ok(last) => Some(text_of(&last).to_owned()).filter(|text| !text.ends_with(&said.join(" "))),
            Err(status) => Some(status.message().to_owned()),
        };
        (first.endpoint, fault)
    }

    async fn reach(&self, turns: usize) {
        while self.turns.load(Ordering::Relaxed) < turns {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

async fn roll_out(conversations: usize) {
    let mut replicas = remembering(4, &[]).await;
    let urls: Vec<_> = replicas.iter().map(Peer::url).collect();
    let config = |weights: &[(usize, u32)]| {
        listing(&weights.iter().map(|(index, weight)| (urls[*index].clone(), *weight)).collect::<Vec<_>>(), "")
    };
    let mut gateway = Gateway::start(&config(&[(0, 1), (1, 1), (2, 1)])).await;
    let door = Proxy::to(gateway.grpc).await;
    let client = DelegationServiceClient::new(Endpoint::from_shared(door.url()).unwrap().connect_lazy());
    let callers = Callers { client, at_once: Semaphore::new(12), turns: 0.into() };

    let operator = async {
        callers.reach(conversations / 2).await;
        reload(&gateway, &config(&[(0, 1), (1, 1), (2, 0), (3, 1)])).await;
        callers.reach(conversations).await;
        reload(&gateway, &config(&[(0, 1), (1, 1), (3, 1)])).await;
        eventually("its work to end", async || (described(&gateway).await.endpoints.len() == 3).then_some(())).await;
        replicas[2].process.kill();
        callers.reach(conversations * 3 / 2).await;
        assert!(gateway.terminate().await.success());
        let turns = callers.turns.load(Ordering::Relaxed);
        gateway.restart().await;
        door.point_at(Some(gateway.grpc));
        turns
    };
    let all = stream::iter(0..conversations).map(|number| callers.converse(number));
    let (turns_at_restart, ended) = tokio::join!(operator, all.buffer_unordered(conversations / 3).collect::<Vec<_>>());

    let mut counts = BTreeMap::<_, (usize, usize)>::new();
    for (endpoint, fault) in &ended {
        let replica = urls.iter().position(|url| *endpoint == format!("{url}/")).unwrap();
        assert!(replica == 2 || fault.is_none(), "a conversation on replica {replica} met {fault:?}");
        let (began, failed) = counts.entry(replica).or_default();
        (*began, *failed) = (*began + 1, *failed + usize::from(fault.is_some()));
    }
    let printed: String = replicas.iter().map(|replica| replica.process.stdout()).collect();
    let mut messages: Vec<_> = printed.lines().filter(|line| line.starts_with("got ")).collect();
    messages.sort();
    assert_eq!(messages.windows(2).find(|pair| pair[0] == pair[1]), None, "a message was sent twice");
    assert!(messages.len() > 2 * conversations);
    println!(
        "{} messages; restart after {turns_at_restart} turns; began and failed by replica: {counts:?}",
        messages.len()
    );
}

#[tokio::test]
async fn no_conversation_on_a_surviving_replica_fails_and_no_message_is_sent_twice() {
    roll_out(90).await;
}

#[tokio::test]
#[ignore = "the same with 1,000 conversations, which takes minutes on a small machine"]
async fn a_thousand_conversations() {
    roll_out(1000).await;
}
