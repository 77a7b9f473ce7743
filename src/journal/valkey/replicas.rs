//! One subscription for each replica, which carries questions, answers and the wake-ups of all its watchers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use prost::Message;
use redis::aio::PubSub;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::server::{PATIENCE, Server};
use crate::error::Result;
use crate::journal::durable::Watchers;
use crate::journal::{Question, Replicas};

const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
const RECONNECT_AFTER: Duration = Duration::from_millis(250);

/// Questions beyond this many unanswered ones are declined.
const QUESTIONS: usize = 4096;
const ANSWERS: usize = 1024;

/// A question or an answer. Replicas of different versions exchange these: never reuse or renumber a tag.
#[derive(Clone, PartialEq, Message)]
struct Letter {
    #[prost(string, tag = "1")]
    sender: String,
    /// The asker's number for the question.
    #[prost(uint64, tag = "2")]
    number: u64,
    /// Unset in an answer that declines.
    #[prost(bytes = "bytes", optional, tag = "3")]
    body: Option<Bytes>,
}

pub(super) struct Subscriber {
    server: Arc<Server>,
    pub(super) watchers: Watchers,
    pub(super) wake_channel: String,
    question_channel: String,
    /// Unset while a subscription is first being made.
    subscribed: watch::Sender<Option<Result<()>>>,
    next_number: AtomicU64,
    asked: Mutex<HashMap<u64, mpsc::Sender<Option<Bytes>>>>,
    incoming: mpsc::Sender<Question>,
    questions: tokio::sync::Mutex<mpsc::Receiver<Question>>,
}

impl Subscriber {
    pub(super) fn new(server: Arc<Server>) -> Subscriber {
        let (incoming, questions) = mpsc::channel(QUESTIONS);
        Subscriber {
            watchers: Watchers::default(),
            wake_channel: server.channel(format_args!("wake:{}", server.replica)),
            question_channel: server.channel("questions"),
            subscribed: watch::Sender::default(),
            next_number: AtomicU64::new(0),
            asked: Mutex::default(),
            incoming,
            questions: questions.into(),
            server,
        }
    }

    fn answer_channel(&self, replica: &str) -> String {
        self.server.channel(format_args!("answers:{replica}"))
    }

    /// Stays subscribed, through any outage.
    pub(super) async fn listen(&self) {
        let answer_channel = self.answer_channel(&self.server.replica);
        loop {
            match self.server.subscribe(&[&self.wake_channel, &answer_channel, &self.question_channel]).await {
                Ok(subscription) => {
                    self.subscribed.send_replace(Some(Ok(())));
                    // Wake-ups that were sent in the meantime are lost.
                    self.watchers.wake_all();
                    self.receive(subscription).await;
                    self.subscribed.send_replace(None);
                }
                Err(error) => drop(self.subscribed.send_replace(Some(Err(error)))),
            }
            sleep(RECONNECT_AFTER).await;
        }
    }

    /// Returns when the subscription has broken.
    async fn receive(&self, subscription: PubSub) {
        let (mut sink, mut messages) = subscription.split();
        let receiving = async {
            while let Some(message) = messages.next().await {
                self.deliver(message.get_channel_name(), message.get_payload_bytes());
            }
        };
        let pinging = async {
            while let Ok(Ok(())) = timeout(PATIENCE, sink.ping::<()>()).await {
                sleep(PATIENCE).await;
            }
        };
        tokio::select! { () = receiving => {}, () = pinging => {} }
    }

    fn deliver(&self, channel: &str, payload: &[u8]) {
        if channel == self.wake_channel {
            self.watchers.wake(&String::from_utf8_lossy(payload));
        } else if let Ok(letter) = Letter::decode(payload) {
            if letter.sender == self.server.replica {
                // A replica hears its own question, and is counted among those who must answer it.
                self.answered(letter.number, None);
            } else if channel == self.question_channel {
                self.answer(letter);
            } else {
                self.answered(letter.number, letter.body);
            }
        }
    }

    fn answered(&self, number: u64, body: Option<Bytes>) {
        if let Some(asker) = self.asked.lock().get(&number) {
            let _ = asker.try_send(body);
        }
    }

    fn answer(&self, question: Letter) {
        let (answer, answered) = oneshot::channel();
        let _ = self.incoming.try_send(Question { body: question.body.unwrap_or_default(), answer });
        let (server, channel) = (self.server.clone(), self.answer_channel(&question.sender));
        tokio::spawn(async move {
            if let Ok(body) = timeout(ANSWER_PATIENCE, answered).await {
                let letter = Letter { sender: server.replica.clone(), number: question.number, body: body.ok() };
                // If this fails, the asker stops waiting by itself.
                let _ = server.publish(&channel, &letter.encode_to_vec()).await;
            }
        });
    }

    async fn wait_until_subscribed(&self) -> Result<()> {
        let mut subscribed = self.subscribed.subscribe();
        let state = timeout(PATIENCE, subscribed.wait_for(Option::is_some)).await;
        let state = state.ok().and_then(|state| state.ok()?.clone());
        state.unwrap_or_else(|| Err(self.server.error("takes no subscription")))
    }
}

#[async_trait]
impl Replicas for Subscriber {
    async fn ask(&self, question: Bytes) -> Result<Vec<Bytes>> {
        self.wait_until_subscribed().await?;
        let number = self.next_number.fetch_add(1, Relaxed);
        let (sender, mut replies) = mpsc::channel(ANSWERS);
        self.asked.lock().insert(number, sender);
        let _forget = Forget(self, number);
        let letter = Letter { sender: self.server.replica.clone(), number, body: Some(question) };
        let listeners = self.server.publish(&self.question_channel, &letter.encode_to_vec()).await?;
        let mut answers = Vec::new();
        let gathering = async {
            for _ in 0..listeners {
                answers.extend(replies.recv().await.flatten());
            }
        };
        let _ = timeout(ANSWER_PATIENCE, gathering).await;
        Ok(answers)
    }

    async fn next_question(&self) -> Question {
        match self.questions.lock().await.recv().await {
            Some(question) => question,
            None => std::future::pending().await,
        }
    }
}

struct Forget<'a>(&'a Subscriber, u64);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        self.0.asked.lock().remove(&self.1);
    }
}
