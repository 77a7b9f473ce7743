//! A2A's JSON, to and from the proto types. No I/O.
//!
//! One lenient decoder reads every dialect, since agents mix their spellings. [`Decoded`] and [`Encoded`] are serde
//! types, so that the envelope around them is read or written in the same pass.

mod decode;
mod depth;
mod encode;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod lenient;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    decode::{Decoded, is_writable, role_named, state_named, timestamp},
    depth::nests_deeper,
    encode::{Embedded, Encoded},
};

/// A version of A2A's method names and JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// `tasks/sendSubscribe`. The client names the task.
    V0_1,
    /// `message/stream`, which 0.2 shares.
    V0_3,
    /// `SendStreamingMessage`.
    V1_0,
}

impl Dialect {
    /// The dialect of a protocol version such as `0.2.5`.
    pub(crate) fn of_version(version: &str) -> Option<Dialect> {
        let mut numbers = version.trim().trim_start_matches('v').split(['.', '-']);
        match (numbers.next()?, numbers.next()) {
            ("1", _) => Some(Dialect::V1_0),
            ("0", Some("1")) => Some(Dialect::V0_1),
            ("0", Some("2" | "3")) => Some(Dialect::V0_3),
            _ => None,
        }
    }

    /// The version as the `A2A-Version` header spells it.
    pub(crate) fn version(self) -> &'static str {
        match self {
            Dialect::V0_1 => "0.1",
            Dialect::V0_3 => "0.3",
            Dialect::V1_0 => "1.0",
        }
    }

    /// Spells a `Message`, `Part`, `Artifact`, `TaskStatus`, `Task` or `Update`, or a slice of them.
    pub(crate) fn encode<T: ?Sized>(self, value: &T) -> Encoded<'_, T> {
        Encoded { dialect: self, value }
    }
}
