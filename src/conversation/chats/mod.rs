//! Chats: a front end sends all its messages every time, and the agent keeps its own. This finds where a chat stands,
//! so that only what is new is sent.
//!
//! The store holds digests and ids, and no words. Each key covers the caller, the user and the agent.

mod attempts;
mod bookmark;
mod changes;
mod thread;
mod transcript;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

pub(crate) use self::attempts::Retries;
use self::attempts::{Attempts, Unanswered};
pub(crate) use self::bookmark::Bookmark;
use self::changes::{Change, Changes};
pub(crate) use self::thread::ThreadTurn;
use self::transcript::{Digest, Reply};
pub(crate) use self::transcript::{Said, Speaker, Transcript, verdict_in};
use crate::agents::Registry;
use crate::caller::Caller;
use crate::cluster::Cluster;
use crate::error::{Error, Reason, Result};
use crate::proto::{DelegateRequest, Outcome};
use crate::runtime;
use crate::shutdown::Shutdown;

/// A reply does not wait for its bookmark to be stored. So the next message waits, in case another replica gave it.
const REPLICA_LAG: Duration = Duration::from_millis(50);

pub(crate) struct Chats {
    registry: Arc<Registry>,
    cluster: Arc<Cluster>,
    changes: Changes,
    unanswered: Mutex<Unanswered>,
}

impl Chats {
    pub(crate) fn new(registry: Arc<Registry>, cluster: Arc<Cluster>, shutdown: Shutdown) -> Chats {
        Chats { registry, changes: Changes::new(cluster.clone(), shutdown), cluster, unanswered: Mutex::default() }
    }

    /// Completes `request` from a chat that is known only by its messages. If they do not lead to exactly one context
    /// that nobody has gone on with, the request begins a new one and carries them all.
    pub(crate) async fn recognise(
        self: &Arc<Self>,
        caller: &Caller,
        transcript: Transcript,
        retries: Retries,
        request: &mut DelegateRequest,
    ) -> Result<ChatTurn> {
        self.registry.agent(caller, &request.agent)?;
        self.changes.check_room()?;
        let user = if request.user.is_empty() { &caller.user } else { &request.user };
        let is_one_person = !user.is_empty();
        let mut digest = Digest::of(&[&caller.name, &caller.user, user, &request.agent]);
        digest.add_messages(&transcript.earlier);
        let key = (!transcript.earlier.is_empty()).then(|| digest.key("chat"));
        digest.add_messages(&transcript.new);

        // A request with an id joins its first attempt.
        let (id, retries) = match request.request_id.as_str() {
            "" => (Uuid::new_v4().to_string(), retries),
            id => (Digest::of(&[id]).key(""), Retries::Unknown),
        };
        self.check_retry(digest.key("chat-attempts"), retries).await.map_err(|error| error.of_agent(&request.agent))?;

        let bookmark = match key.clone() {
            Some(key) => self.take(key, id.clone(), &request.agent, is_one_person).await,
            None => None,
        };
        let taken = key.map(|key| (key, id));
        match bookmark {
            Some(bookmark) => bookmark.continue_with(transcript, request),
            None => transcript.write(request, true),
        }
        Ok(ChatTurn { chats: self.clone(), digest, reply: None, is_one_person, taken, retries })
    }

    /// Fails if the request is a client's retry of one that may have run.
    async fn check_retry(&self, key: String, retries: Retries) -> Result<()> {
        let may_begin = match retries {
            Retries::Unknown => true,
            Retries::Silent => !self.unanswered.lock().take(&key, Instant::now()),
            Retries::Counted(0) => {
                self.changes
                    .insist(key, attempts::LIFETIME, |attempts: &mut Attempts| attempts.begin(0, runtime::seconds()));
                true
            }
            Retries::Counted(_) if !self.cluster.is_written_by_replicas(&key).await => return Err(changes::silent()),
            Retries::Counted(count) => {
                let begin = move |attempts: &mut Attempts| attempts.begin(count, runtime::seconds());
                self.changes.start(key, attempts::LIFETIME, begin).found().await?
            }
        };
        let message = "this is a retry of a request that may have run, and it was not sent again; raise the client's \
                       timeout, or stream";
        if may_begin { Ok(()) } else { Err(Error::new(Reason::DeliveryUnknown, message)) }
    }

    /// Claims the bookmark at `key` for the request `id`. `None` if the chat must go on in a new context.
    async fn take(&self, key: String, id: String, agent: &str, is_one_person: bool) -> Option<Bookmark> {
        if is_one_person {
            self.await_replicas().await;
        } else if !self.cluster.is_written_by_replicas(&key).await {
            tracing::warn!(agent, "a chat goes on in a new context, since another replica may know of one like it");
            return None;
        }
        let taking = self.change(key, move |bookmark| bookmark.take(&id).then(|| bookmark.clone()));
        let unknown = |error: &Error| tracing::warn!(agent, %error, "a chat goes on in a new context");
        let bookmark = taking.found().await.inspect_err(unknown).ok()??;
        self.is_remembered_by(agent, &bookmark).await.then_some(bookmark)
    }

    async fn await_replicas(&self) {
        if self.cluster.is_shared() {
            sleep(REPLICA_LAG).await;
        }
    }

    /// An internal agent's history is the journal's, which loses attached work at a restart.
    async fn is_remembered_by(&self, agent: &str, bookmark: &Bookmark) -> bool {
        !self.registry.get(agent).config.is_internal()
            || bookmark.question_id().is_some()
            || matches!(self.cluster.find_summary(&bookmark.turn_id).await, Ok(Some(_)))
    }

    fn change<T: Send + 'static>(
        &self,
        key: String,
        edit: impl FnMut(&mut Bookmark) -> T + Send + 'static,
    ) -> Change<T> {
        self.changes.start(key, self.registry.config().journal.retention_age.0, edit)
    }
}

/// One turn of a chat that is known by its messages.
pub(crate) struct ChatTurn {
    chats: Arc<Chats>,
    /// Of the request's messages.
    digest: Digest,
    /// What the client has been given of a reply that has not ended.
    reply: Option<Reply>,
    is_one_person: bool,
    /// The key of the bookmark that it asked for, and the id under which it did.
    taken: Option<(String, String)>,
    retries: Retries,
}

impl ChatTurn {
    /// The client has the head of a reply, so it will not retry silently.
    pub(crate) fn note_answered(&mut self) {
        if self.retries == Retries::Silent {
            self.retries = Retries::Unknown;
        }
    }

    /// The client is given this much more of the assistant's message.
    pub(crate) fn note_said(&mut self, text: &str) {
        self.reply.get_or_insert_default().push(text);
    }

    /// The assistant's message is whole.
    pub(crate) fn note_end(&mut self, delegation_id: &str, outcome: &Outcome) {
        self.arrive(Bookmark::after(delegation_id, outcome));
    }

    fn arrive(&mut self, new: Bookmark) {
        let (mut digest, is_one_person) = (self.digest.clone(), self.is_one_person);
        digest.add_reply(self.reply.take().unwrap_or_default());
        let arrive = move |bookmark: &mut Bookmark| bookmark.arrive(&new, is_one_person, runtime::seconds() / 3600);
        self.chats.changes.insist(digest.key("chat"), self.chats.registry.config().journal.retention_age.0, arrive);
    }

    /// The message did not reach the agent, so the same request may be made again.
    pub(crate) fn note_unsent(&mut self, error: &Error) {
        if let Some((key, id)) = self.taken.take().filter(|_| !is_dead_end(error)) {
            self.chats.change(key, move |bookmark| bookmark.give_back(&id));
        }
        if let Retries::Counted(count) = self.retries {
            let wait = error.retry_after().unwrap_or_default();
            let expect = move |attempts: &mut Attempts| attempts.expect_again(count, wait, runtime::seconds());
            self.chats.changes.insist(self.digest.key("chat-attempts"), attempts::LIFETIME, expect);
        }
    }
}

impl Drop for ChatTurn {
    fn drop(&mut self) {
        // A client can go on from a reply that it stopped, and must not be taken for another who had the same words.
        if self.reply.is_some() && !self.is_one_person {
            self.arrive(Bookmark::after(&Uuid::new_v4().to_string(), &Outcome::default()));
        }
        if self.retries == Retries::Silent {
            self.chats.unanswered.lock().add(self.digest.key("chat-attempts"), Instant::now());
        }
    }
}

/// Whether the error says that a bookmark's question can never be answered.
fn is_dead_end(error: &Error) -> bool {
    matches!(error.reason(), Reason::QuestionClosed | Reason::TaskNotFound)
}
