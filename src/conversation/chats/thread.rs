//! Chats that their front end names. The name is the context's id, unless the agent answers with one of its own.

use std::sync::Arc;

use super::transcript::{Digest, Transcript};
use super::{Bookmark, Chats, is_dead_end};
use crate::caller::Caller;
use crate::error::{Error, Result};
use crate::proto::Outcome;

/// One turn of a thread. When it is dropped, the store is told where the thread stands.
pub(crate) struct ThreadTurn {
    chats: Arc<Chats>,
    key: String,
    /// Where the turn begins.
    pub(crate) bookmark: Bookmark,
    /// The agent has the thread's earlier messages.
    pub(crate) is_known: bool,
    /// Where the thread stands after it, if that differs.
    next: Option<Bookmark>,
}

impl Chats {
    /// Finds where a thread stands. If that cannot be learned, a turn that `resumes` fails, and any other goes on.
    pub(crate) async fn thread(
        self: &Arc<Self>,
        caller: &Caller,
        agent: &str,
        name: &str,
        transcript: &Transcript,
        resumes: bool,
    ) -> Result<ThreadTurn> {
        self.registry.agent(caller, agent)?;
        let key = Digest::of(&[&caller.name, &caller.user, agent, name]).key("chat-thread");
        let mut bookmark = Bookmark::default();
        if resumes || !transcript.earlier.is_empty() {
            self.await_replicas().await;
            match self.change(key.clone(), |bookmark| bookmark.clone()).found().await {
                Ok(found) => bookmark = found,
                Err(error) if resumes => return Err(error),
                Err(error) => tracing::warn!(agent, %error, "a thread's earlier messages are sent again"),
            }
        }
        let is_known = bookmark.leads_anywhere() && self.is_remembered_by(agent, &bookmark).await;
        if !bookmark.leads_anywhere() {
            bookmark.context_id = name.to_owned();
        }
        Ok(ThreadTurn { chats: self.clone(), key, bookmark, is_known, next: None })
    }
}

impl ThreadTurn {
    /// The thread's question, if it had one, is answered or withdrawn.
    pub(crate) fn note_question_closed(&mut self) {
        if self.bookmark.question_id().is_some() {
            self.next.insert(self.bookmark.clone()).forget_question();
        }
    }

    /// The message did not reach the agent.
    pub(crate) fn note_unsent(&mut self, error: &Error) {
        if self.bookmark.question_id().is_some() && !is_dead_end(error) {
            self.next = None;
        }
    }

    pub(crate) fn note_end(mut self, delegation_id: &str, outcome: &Outcome) {
        self.next = Some(Bookmark::after(delegation_id, outcome));
    }
}

impl Drop for ThreadTurn {
    fn drop(&mut self) {
        let Some(next) = self.next.take() else { return };
        // A turn with no end of its own must not undo that of a turn which ran beside it.
        let has_ended = next.turn_id != self.bookmark.turn_id;
        self.chats.change(std::mem::take(&mut self.key), move |bookmark| {
            if has_ended || bookmark.turn_id == next.turn_id {
                bookmark.clone_from(&next);
            }
        });
    }
}
