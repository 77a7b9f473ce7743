//! A message together with the long fields that were taken from it.

use serde::{Serialize, Serializer};

use super::{LargeFields, Payload, Slot};

/// Cheap to clone. A long field of `message` may be a stand-in, so only what is never long may be read from it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shared<T> {
    pub(crate) message: T,
    pub(crate) large: LargeFields,
}

impl<T: Payload> Shared<T> {
    pub(crate) fn of(mut message: T) -> Shared<T> {
        Shared { large: LargeFields::of(&mut message), message }
    }

    pub(crate) fn into_whole(mut self) -> T {
        self.large.give_back(&mut self.message);
        self.message
    }
}

impl<T> Shared<T> {
    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Shared<U> {
        Shared { message: change(self.message), large: self.large }
    }
}

impl<T: Payload> Payload for Shared<T> {
    fn visit(&mut self, visit: &mut impl FnMut(Slot<'_>)) {
        self.message.visit(visit);
    }

    fn taken(&self) -> Option<&LargeFields> {
        Some(&self.large)
    }
}

/// It is written with its stand-ins, for [`LargeFields::fill_json`].
impl<T: Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.message.serialize(out)
    }
}
