//! The data of a lane's working statuses. Like their text, it is the answer only if nothing else is.

use std::collections::VecDeque;

use prost::Message as _;

use crate::proto::Part;

/// Progress reports may come without end, so older data is let go beyond this many bytes.
const KEPT: usize = 1 << 20;
/// What keeping a part costs beyond its bytes.
const OVERHEAD: usize = size_of::<Part>();

#[derive(Default)]
pub(super) struct StatusData {
    parts: VecDeque<Part>,
    size: usize,
}

impl StatusData {
    pub(super) fn add(&mut self, part: &Part) {
        while self.size > KEPT
            && let Some(oldest) = self.parts.pop_front()
        {
            self.size -= oldest.encoded_len() + OVERHEAD;
        }
        self.size += part.encoded_len() + OVERHEAD;
        self.parts.push_back(part.clone());
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn take(&mut self) -> Vec<Part> {
        std::mem::take(self).parts.into()
    }
}
