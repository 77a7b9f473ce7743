//! For any history of events and any points of reconnecting, replay followed by live is the stream that never broke.

use baton::proto::{DelegateRequest, Event};
use futures_util::future::join_all;
use serde_json::json;

use crate::replicas::pair;
use crate::support::wire::{Update, chunk, data, status, task};
use crate::support::*;

const HISTORIES: usize = 40;

/// What an agent sends. A gate holds back each update, so that watchers join in mid-stream.
struct History {
    reply: Reply,
    gates: Vec<Gate>,
}

fn any_update(dice: &mut Dice) -> Update {
    let word = ["a ", "b ", "é🙂", "a b "][dice.below(4)];
    let call = ["u1", "u2"][dice.below(2)];
    let working = |part| status("working").says(data(part));
    let update = match dice.below(10) {
        0 => status("working").says(word),
        1 => status("working").says("🔧 Calling x"),
        2 => chunk(word),
        3 => chunk(word).id("other").name("other").append(),
        4 => {
            let input = json!({"run_in_background": dice.below(2) == 0});
            working(json!({"type": "tool_use", "id": call, "name": "Task", "input": input}))
        }
        5 => working(json!({"type": "tool_result", "tool_use_id": call, "content": word})),
        _ => chunk(word).append(),
    };
    if dice.below(4) == 0 { update.lane(call) } else { update }
}

impl History {
    fn any(dice: &mut Dice) -> History {
        let gates: Vec<_> = (0..1 + dice.below(20)).map(|_| Gate::new()).collect();
        let reply = Reply::sse([task("working")]);
        let reply = gates.iter().fold(reply, |reply, gate| reply.wait(gate).then([any_update(dice)]));
        let reply = match dice.below(5) {
            0 => reply.then_error(-32603, "Broken"),
            1 => reply.then([status("input-required").says("Which?")]),
            2 => reply.then([status("failed")]),
            _ => reply.then([status("completed"), any_update(dice)]),
        };
        History { reply, gates }
    }

    /// Lets the agent go on in `strides`. After each, a watcher reads a part of what there is, and reconnects.
    async fn check(&self, gateways: [&Gateway; 2], request: DelegateRequest, strides: Vec<(usize, usize)>) {
        let mut unbroken = gateways[0].open(request).await;
        unbroken.until(|seen| seen.events.len() == 2).await;
        let (id, mut seen, mut opened) = (unbroken.seen.id().to_owned(), Vec::<Event>::new(), 0);
        for (stride, lag) in strides {
            let mut watcher = gateways[lag % 2].watch(&id, seen.len() as u64).await;
            self.gates.iter().skip(opened).take(stride).for_each(Gate::open);
            opened = self.gates.len().min(opened + stride);
            // Each update gives at least one event.
            watcher.until(|more| seen.len() + more.events.len() + lag >= 2 + opened).await;
            seen.extend(watcher.seen.events);
        }
        let watcher = gateways[1].watch(&id, seen.len() as u64).await;
        self.gates.iter().for_each(Gate::open);
        let (whole, rest) = tokio::join!(unbroken.finish(), watcher.finish());
        whole.checked();
        assert_eq!([seen, rest.events].concat(), whole.events);
        let ending =
            |error: Option<tonic::Status>| error.map(|error| (error.message().to_owned(), error_info(&error).reason));
        assert_eq!(ending(rest.error), ending(whole.error));
    }
}

/// The agent answers a message with the history of that number.
async fn stage(dice: &mut Dice) -> (ScriptedAgent, Vec<History>) {
    let histories: Vec<_> = (0..HISTORIES).map(|_| History::any(dice)).collect();
    let replies: Vec<_> = histories.iter().map(|history| history.reply.clone()).collect();
    let reply = move |message: &Received| replies[message.text().parse::<usize>().unwrap()].clone();
    (Script::new(Dialect::V1_0).on_with(Call::Stream, reply).start().await, histories)
}

/// Half of the histories are attached, and so in memory, and half are in the durable store.
async fn check_all(dice: &mut Dice, histories: &[History], gateways: [&Gateway; 2]) {
    let checks = histories.iter().enumerate().map(|(number, history)| {
        let request = DelegateRequest { detach: number % 2 == 0, ..ask("agent", &number.to_string()) };
        history.check(gateways, request, (0..dice.below(6)).map(|_| (dice.below(6), dice.below(4))).collect())
    });
    join_all(checks).await;
}

#[tokio::test]
async fn replay_then_live_is_the_unbroken_stream_in_memory_and_on_sqlite() {
    let mut dice = Dice::new();
    let (agent, histories) = stage(&mut dice).await;
    let gateway = Gateway::before(&agent.url()).await;
    check_all(&mut dice, &histories, [&gateway, &gateway]).await;
}

#[tokio::test]
async fn replay_then_live_is_the_unbroken_stream_across_replicas() {
    let mut dice = Dice::new();
    let ((agent, histories), valkey) = (stage(&mut dice).await, Valkey::start().await);
    let (first, second) = pair(&valkey.url(), "1h", &[("agent", agent.url())]).await;
    check_all(&mut dice, &histories, [&first, &second]).await;
}
