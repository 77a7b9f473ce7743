//! Server-sent events: bytes to events and back, with no I/O.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod parser;
mod writer;

pub(crate) use parser::{Event, Parser};
#[cfg(feature = "server")]
pub(crate) use writer::{KEEP_ALIVE, write_json};

/// The media type of a stream of events.
pub(crate) const MEDIA_TYPE: &str = "text/event-stream";
