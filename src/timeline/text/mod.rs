//! One lane's text. Two invariants hold: the answer channel adds up to the answer, and a window that appends all text
//! not marked as shown repeats nothing and loses nothing.

mod answer;
mod artifacts;
mod comparison;
mod restatement;
mod status;
mod status_data;
mod transcript;

use self::answer::{Answer, Opening};
use self::artifacts::{Artifacts, Draft};
pub(super) use self::comparison::{Comparison, Difference, continues_file};
use self::restatement::{Change, change, is_blank, preamble};
use self::status::Status;
use self::status_data::StatusData;
use self::transcript::{Manner, Transcript};
use super::conventions::Purpose;
use super::seen::Checklist;
use crate::payload::LargeFields;
use crate::proto::{Activity, Artifact, Channel, Part, Text, activity::Kind};

/// The id of the artifact that holds the data of working statuses, if they turn out to be the answer.
pub(crate) const STATUS_DATA: &str = "status-data";

/// How some parts relate to the artifact's earlier ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Chunk {
    Append,
    /// They follow them, and each is whole.
    Attach,
    Replace,
    /// They replace them, unless they are from an earlier moment.
    Snapshot,
}

/// The content that one event gives to one artifact of one lane.
pub(super) struct Delivery<'a> {
    pub(super) artifact: &'a Artifact,
    pub(super) parts: &'a [&'a Part],
    pub(super) purpose: Purpose,
    pub(super) chunk: Chunk,
    pub(super) is_last: bool,
    /// If the event also has a tool call for this artifact, how many of the parts come before the last such call.
    pub(super) before_call: Option<usize>,
}

#[derive(Default)]
pub(super) struct LaneText {
    artifacts: Artifacts,
    answer: Answer,
    status: Status,
    status_data: StatusData,
    messages: Transcript,
    thinking: Transcript,
    /// The status text is known only from a finished task's history.
    only_from_history: bool,
    /// A history or an artifact's commentary has been read, so the last message can be the answer.
    may_end_early: bool,
    phase: Phase,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    /// The lane has settled. Late text still joins its answer, and nothing waits.
    Settled,
    /// The outcome holds the answer, so late text can only be status.
    Sealed,
}

impl LaneText {
    /// How many bytes the lane has assembled.
    pub(super) fn size(&self) -> usize {
        let said = self.status.said.text().len() + self.thinking.text().len();
        self.artifacts.size() + said.max(self.messages.text().len()) + self.answer_surplus()
    }

    /// How many bytes of its statuses' data it keeps, in case they are the answer.
    pub(super) fn status_data_size(&self) -> usize {
        self.status_data.size()
    }

    /// What the answer holds beyond its artifacts and status text: drafts that wait to be dropped.
    fn answer_surplus(&self) -> usize {
        self.answer.text().len().saturating_sub(self.artifacts.size() + self.status.said.text().len())
    }

    /// The answer, or a stand-in if it is very long. Of its equal copies in the lane, only one is then left.
    pub(super) fn share_answer(&mut self, large: &mut LargeFields) -> String {
        self.artifacts.share();
        self.answer.text_in(large)
    }

    pub(super) fn artifacts(&mut self, large: &mut LargeFields) -> Vec<Artifact> {
        self.artifacts.assemble(large)
    }

    /// What this artifact is for, if the lane has it.
    pub(super) fn purpose_of(&self, artifact_id: &str) -> Option<Purpose> {
        self.artifacts.get(artifact_id).map(|draft| draft.purpose)
    }

    /// Begins to compare a snapshot with what the lane has of this artifact.
    pub(super) fn compare(&self, artifact_id: &str) -> Comparison<'_> {
        self.artifacts.get(artifact_id).map(Draft::compare).unwrap_or_default()
    }

    /// Whether the lane has all that is said about this artifact beside its parts.
    pub(super) fn describes(&self, artifact: &Artifact) -> bool {
        self.artifacts.get(&artifact.artifact_id).is_some_and(|draft| draft.describes(artifact))
    }

    /// Whether the lane has had any answer or status text.
    pub(super) fn has_spoken(&self) -> bool {
        !self.answer.text().is_empty() || !self.status.said.text().is_empty()
    }

    /// The working-status text since the last tool activity.
    pub(super) fn latest_status(&self) -> &str {
        self.status.said.run()
    }

    pub(super) fn has_answer(&self) -> bool {
        !self.answer.text().is_empty() || self.stand_in().is_some()
    }

    pub(super) fn deliver(&mut self, delivery: Delivery<'_>, out: &mut Vec<Activity>) {
        let Delivery { artifact, parts, purpose, chunk, is_last, before_call } = delivery;
        let LaneText { artifacts, answer, status, phase, may_end_early, .. } = self;
        artifacts.edit(artifact, purpose, |draft| {
            let is_empty = || parts.iter().all(|part| part.as_text() == Some(""));
            // Where the text of these parts begins, and where the text that has not been shown does.
            let (first, mut start, rewritten) = if matches!(chunk, Chunk::Append | Chunk::Attach) {
                let start = draft.text.len();
                parts.iter().for_each(|part| draft.append(part, chunk == Chunk::Append));
                (start, start, false)
            } else if is_empty() || chunk == Chunk::Snapshot && draft.is_ahead_of(parts) {
                return;
            } else {
                let earlier = draft.replace(parts, chunk == Chunk::Snapshot);
                match change(&earlier, &draft.text) {
                    Change::Grew(rest) => (0, draft.text.len() - rest.len(), false),
                    Change::Rewritten { shown } => (0, shown, true),
                }
            };
            if draft.purpose != Purpose::Answer || *phase == Phase::Sealed {
                return show(&draft.text[start..], Channel::Status, out);
            }
            if let Some(count) = before_call.filter(|_| draft.name().is_empty()) {
                let end = first + parts[..count].iter().filter_map(|part| part.as_text()).map(str::len).sum::<usize>();
                if end > draft.commentary {
                    if let Some(source) = draft.source.take() {
                        answer.retract(source, end - draft.commentary, status, out);
                    }
                    let from = std::mem::replace(&mut draft.commentary, end);
                    status.comment(&draft.text[from..end], start.clamp(from, end) - from, out);
                    *may_end_early = true;
                }
            }
            start = start.max(draft.commentary);
            let (whole, new) = (&draft.text[draft.commentary..], &draft.text[start..]);
            match draft.source {
                Some(source) if rewritten => answer.rewrite(source, whole, whole.len() - new.len(), status, out),
                Some(source) => answer.go_on(source, new, status, out),
                None if whole.is_empty() => {}
                None => {
                    let opening = match chunk {
                        Chunk::Append => Opening::Delta,
                        _ if is_last => Opening::Whole,
                        _ => Opening::First,
                    };
                    let source = answer.begin(draft.name(), whole, opening, status, out);
                    if parts.iter().filter(|part| part.as_text().is_some_and(|text| !text.is_empty())).count() > 1 {
                        answer.note_streamed(source);
                    }
                    draft.source = Some(source);
                }
            }
        });
        if is_last || self.phase != Phase::Open {
            self.status.flush(out);
        }
    }

    /// Takes the text of a working status.
    pub(super) fn report(&mut self, message_id: &str, text: &str, out: &mut Vec<Activity>) {
        self.show_status(message_id, text, Manner::Unknown, out);
    }

    /// Takes the text of a working status that is known to hold all of its utterance so far.
    pub(super) fn report_so_far(&mut self, text: &str, out: &mut Vec<Activity>) {
        self.show_status("", text, Manner::SoFar, out);
    }

    /// Takes words beside the work that come whole.
    pub(super) fn remark(&mut self, text: &str, out: &mut Vec<Activity>) {
        self.show_status("", text, Manner::Whole, out);
    }

    /// Takes a data part of a working status.
    pub(super) fn attach(&mut self, part: &Part) {
        self.status_data.add(part);
    }

    /// The fingerprints of the status messages, each as it ended up.
    pub(super) fn utterances(&self) -> Checklist {
        Checklist::of(self.status.said.messages().map(|words| super::fingerprint(words, &[])))
    }

    /// Takes the text of a message outside any status.
    pub(super) fn tell(&mut self, message_id: &str, text: &str, out: &mut Vec<Activity>) {
        let manner = if self.messages.text().is_empty() { Manner::Whole } else { Manner::Unknown };
        self.messages.add(message_id, text, Manner::Unknown);
        self.show_status(message_id, text, manner, out);
    }

    /// Takes the text of a status that ends the work with a question or a failure.
    pub(super) fn explain(&mut self, text: &str, out: &mut Vec<Activity>) {
        self.show_status("", text, Manner::Whole, out);
    }

    /// Takes the text of a completed status.
    pub(super) fn conclude(&mut self, text: &str, out: &mut Vec<Activity>) {
        self.status_data.take();
        if self.phase != Phase::Sealed && self.drop_preamble(text, out) {
            return;
        }
        let is_answer = self.answer.text().is_empty() || self.answer.is_restated_by(text);
        if is_answer && self.phase != Phase::Sealed && !is_blank(text) {
            self.answer.begin("", text, Opening::Closing, &mut self.status, out);
            self.status.flush(out);
        } else if !self.answer.ends_with(text) {
            self.explain(text, out);
        }
    }

    /// Where the latest artifact has the closing text glued to other words, the closing text alone is its answer. AG2
    /// streams every utterance into one artifact, and some agents append their whole answer to its tokens.
    fn drop_preamble(&mut self, closing: &str, out: &mut Vec<Activity>) -> bool {
        let LaneText { artifacts, answer, status, .. } = self;
        let Some(draft) = artifacts.latest() else { return false };
        let text = &draft.text[draft.commentary..];
        let (Some(source), Some(before)) = (draft.source, preamble(text, closing)) else { return false };
        let is_repeat = before.trim() == closing.trim();
        if !is_repeat && !draft.name().is_empty() {
            return false;
        }
        let rest = &text[before.len()..];
        answer.rewrite(source, rest, rest.len(), status, out);
        if !is_repeat {
            status.comment(before, before.len(), out);
        }
        draft.commentary += before.len();
        true
    }

    pub(super) fn think(&mut self, text: &str, out: &mut Vec<Activity>) {
        show(self.thinking.add("", text, Manner::Unknown), Channel::Thinking, out);
    }

    /// What was said before a tool activity was not the answer.
    pub(super) fn note_tool_activity(&mut self) {
        self.status.said.end_run();
        self.status_data.take();
        self.answer.end_utterance();
        self.thinking = Transcript::default();
    }

    /// What was said before a new step of the work was not the answer, even outside any status.
    pub(super) fn note_next_step(&mut self) {
        self.note_tool_activity();
        self.messages.end_run();
    }

    /// Notes that a task's history is about to be read.
    pub(super) fn note_history(&mut self, is_complete: bool) {
        self.may_end_early = true;
        self.only_from_history |= is_complete && self.status.said.text().is_empty();
    }

    /// Ends the lane. If it completed with no answer, the best of its other text becomes one.
    pub(super) fn settle(&mut self, completed: bool, out: &mut Vec<Activity>) {
        // What has been retracted must be gone before the answer is judged.
        self.answer.finish(&mut self.status, out);
        let data = self.status_data.take();
        if completed && self.answer.text().is_empty() {
            if !data.is_empty() && !self.artifacts.has_answer() {
                let artifact = Artifact { artifact_id: STATUS_DATA.into(), ..Artifact::default() };
                self.artifacts
                    .edit(&artifact, Purpose::Answer, |draft| data.iter().for_each(|it| draft.append(it, false)));
            }
            let text = self.stand_in().map(|(transcript, from)| transcript.parted(from)).unwrap_or_default();
            self.answer.adopt(&text, out);
        }
        self.phase = Phase::Settled;
    }

    /// Has the whole answer sent afresh when the lane settles.
    pub(super) fn redraw_at_end(&mut self) {
        self.answer.redraw_at_end();
    }

    pub(super) fn seal(&mut self) {
        self.phase = Phase::Sealed;
    }

    /// The answer of a lane that completes with no artifact text and no closing text: a transcript, from some place on.
    fn stand_in(&self) -> Option<(&Transcript, usize)> {
        let (told, said) = (&self.messages, &self.status.said);
        let choices = [
            Some((told, told.run_start())),
            (!self.only_from_history).then(|| (said, said.answer_start())),
            self.may_end_early.then(|| (said, said.last_message_start())),
            Some((told, 0)),
        ];
        choices.into_iter().flatten().find(|(transcript, from)| !is_blank(&transcript.text()[*from..]))
    }

    fn show_status(&mut self, message_id: &str, text: &str, manner: Manner, out: &mut Vec<Activity>) {
        if !text.is_empty() && !self.answer.is_echoed_by(text) {
            show(self.status.said.add(message_id, text, manner), Channel::Status, out);
            self.status.alert();
        }
    }
}

/// Shows text that has not been shown before.
pub(super) fn show(text: &str, channel: Channel, out: &mut Vec<Activity>) {
    push(text, channel, false, out);
}

fn show_answer(text: &str, already_shown: bool, out: &mut Vec<Activity>) {
    push(text, Channel::Answer, already_shown, out);
}

fn push(text: &str, channel: Channel, already_shown: bool, out: &mut Vec<Activity>) {
    if text.is_empty() {
        return;
    }
    // Most events have one activity, and journals keep many events.
    if out.is_empty() {
        out.reserve_exact(1);
    }
    let text = Text { text: text.into(), channel: channel.into(), already_shown, replace: false };
    out.push(Activity { kind: Some(Kind::Text(text)) });
}
