//! What the doors for chat front ends share: how a request is read, and what a window shows of a turn.

mod attachments;
mod fold;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod request;
mod window;

pub(super) use self::fold::{Ending, Prose, Shown, Voice, What};
pub(super) use self::request::{Content, file_part, linked_part, parse, read};
pub(super) use self::window::{Manner, Window};
