//! Reads the parts of an artifact: which are content, for which lane, and which report on the work.

use super::Timeline;
use super::conventions::{Purpose, Signal};
use super::fingerprint::fingerprint;
use super::lanes::MAIN;
use super::object::Object;
use super::output::Output;
use super::seen::Checklist;
use super::text::{Chunk, Delivery, show};
use crate::proto::{Artifact, Channel, Part};

impl Timeline {
    /// A snapshot's parts come with the checklist of the signals that have been seen.
    pub(super) fn read_parts(
        &mut self,
        home: usize,
        artifact: &Artifact,
        parts: &[Part],
        (chunk, is_last): (Chunk, bool),
        mut checklist: Option<&mut Checklist>,
        out: &mut Output<'_>,
    ) {
        let id = &artifact.artifact_id;
        let known = self.lanes[home].text.purpose_of(id);
        let purpose = known.unwrap_or_else(|| self.conventions.purpose(&artifact.name));
        let deliver = |timeline: &mut Timeline, lane, parts: &[&Part], before_call, out: &mut Output<'_>| {
            if lane == home && home != MAIN && known.is_none() {
                timeline.lanes.give_artifact(id, home);
            }
            let delivery = Delivery { artifact, parts, purpose, chunk, is_last, before_call };
            timeline.lanes.write(lane, out, |text, shown| text.deliver(delivery, shown));
        };
        if let [token] = parts
            && purpose == Purpose::Answer
            && token.metadata.is_empty()
            && token.as_text().is_some()
        {
            return deliver(self, home, &[token], None, out);
        }

        let restates = known.is_some() && chunk == Chunk::Replace;
        let mut content: Vec<(usize, &Part)> = Vec::new();
        // A call, and all after it, waits for the words that lead up to it.
        let (mut before_call, mut own_parts, mut waiting) = (None, 0, Vec::new());
        for part in parts {
            let metadata = Object::of(&part.metadata);
            let named = self.conventions.lane(&metadata);
            let Some(lane) = named.map_or(Some(home), |id| self.lane_named(&id, out)) else { continue };
            let signal = self.conventions.signal(part, &metadata, purpose == Purpose::Notices);
            if signal.is_none() && purpose != Purpose::Notices {
                own_parts += usize::from(lane == home);
                content.push((lane, part));
                continue;
            }
            if lane == home && purpose == Purpose::Answer && matches!(signal, Some(Signal::Call(_))) {
                before_call = Some(own_parts);
            }
            let fingerprint = fingerprint(id, std::slice::from_ref(part));
            if checklist.as_mut().is_some_and(|checklist| checklist.check_off(fingerprint)) {
                continue;
            }
            self.seen.add(fingerprint);
            match signal {
                Some(signal) if before_call.is_some_and(|count| count > 0 || chunk == Chunk::Append) => {
                    waiting.push((lane, signal));
                }
                Some(signal) => self.take_signal(lane, signal, restates, out),
                None => {
                    self.lanes.write(lane, out, |_, shown| show(part.as_text().unwrap_or(""), Channel::Status, shown))
                }
            }
        }
        if content.is_empty() {
            deliver(self, home, &[], before_call, out);
        }
        content.sort_by_key(|(lane, _)| *lane);
        for group in content.chunk_by(|one, other| one.0 == other.0) {
            let (lane, parts) = (group[0].0, group.iter().map(|(_, part)| *part).collect::<Vec<_>>());
            deliver(self, lane, &parts, before_call.filter(|_| lane == home), out);
        }
        waiting.into_iter().for_each(|(lane, signal)| self.take_signal(lane, signal, restates, out));
    }
}
