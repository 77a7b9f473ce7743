//! One turn of work. The [`Launcher`] builds it, new or taken over, and gives it a [`driver`]: one task that owns it to
//! its end. Everyone else reaches it through its [`Handle`], and reads it through the journal or a [`queue`].

pub(crate) mod attribution;
mod driver;
mod events;
mod handle;
mod keeper;
pub(crate) mod keepsake;
mod launch;
mod memory;
mod nesting;
mod push;
mod queue;
mod recorder;
mod running;
pub(crate) mod token;

use std::time::SystemTime;

pub(crate) use self::driver::Restore;
pub(crate) use self::events::{Batches, Events};
pub(crate) use self::handle::{Adoption, Attachment, Handle, Offer, Stop, UnstoredEnding};
pub(crate) use self::keeper::Keeper;
pub(crate) use self::launch::{Blueprint, Launcher, Sending};
pub(crate) use self::memory::memory_for;
pub(crate) use self::nesting::{Lineage, Parent};
pub(crate) use self::push::{PUSH_PATH, check_push_token};
pub(crate) use self::recorder::{Keeping, closing_event};
pub(crate) use self::running::Running;
use crate::error::{Error, Reason};
use crate::proto::Delegation;

/// Why a delegation was canceled, as its outcome says it.
pub(crate) const CANCELED_ON_REQUEST: &str = "a caller asked to stop it";
pub(crate) const CANCELED_WITH_PARENT: &str = "its parent has ended";

/// The error of a delegation whose deadline has passed.
pub(crate) fn out_of_time(delegation: &Delegation) -> Error {
    let time = |time: Option<prost_types::Timestamp>| SystemTime::try_from(time?).ok();
    let span = time(delegation.deadline_time).zip(time(delegation.create_time));
    let allowed = span.and_then(|(end, start)| end.duration_since(start).ok()).unwrap_or_default();
    let seconds = (allowed.as_secs_f64() * 100.0).round() / 100.0;
    Error::new(Reason::DeadlineExceeded, format!("not done within {seconds}s; if it needs longer, raise `timeout`"))
}
