//! One lane's answer, dealt back into the artifacts that the agent wrote it in.

use std::collections::HashMap;
use std::mem;

use crate::payload::SharedText;
use crate::proto::part::Content;
use crate::proto::{Artifact, ArtifactUpdate, Part, Text};
use crate::timeline::{STATUS_DATA, fingerprint};

/// Holds an answer that the agent gave in messages.
const LOOSE: &str = "answer";
/// What the timeline puts between artifacts of different names. A client that joins them adds its own.
const GAP: &str = "\n\n";

/// What one event does to the answer.
#[derive(Default)]
pub(super) struct Written {
    text: String,
    /// The text is the whole new answer.
    replace: bool,
}

impl Written {
    pub(super) fn add(&mut self, text: Text) {
        self.replace |= text.replace;
        if text.replace || self.text.is_empty() {
            self.text = text.text;
        } else {
            self.text.push_str(&text.text);
        }
    }
}

/// What the client has of one artifact.
#[derive(Default)]
struct Sent {
    id: String,
    name: String,
    text: SharedText,
    /// The fingerprints of its parts that are not text.
    others: Vec<u64>,
    begun: bool,
    closed: bool,
}

pub(super) struct Artifacts {
    suffix: String,
    sent: Vec<Sent>,
    places: HashMap<String, usize>,
    /// The artifact that text last went to.
    latest: Option<usize>,
    /// The last snapshot's files and data. Only the outcome tells which belong to this turn.
    held: Vec<Artifact>,
}

impl Artifacts {
    pub(super) fn new(suffix: String) -> Artifacts {
        Artifacts { suffix, sent: Vec::new(), places: HashMap::new(), latest: None, held: Vec::new() }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.sent.iter().any(|sent| sent.begun)
    }

    /// The agent sent a chunk.
    pub(super) fn update(&mut self, update: ArtifactUpdate, written: Written, out: &mut Vec<ArtifactUpdate>) {
        let mut artifact = update.artifact.unwrap_or_default();
        let place = self.place(&artifact.artifact_id, &artifact.name);
        if artifact.parts.iter().any(is_content)
            && let Some(held) = self.held.iter().position(|held| held.artifact_id == artifact.artifact_id)
        {
            // The artifact has turned out to be this turn's, and the chunk goes on from the snapshot or replaces it.
            let held = self.held.remove(held);
            if update.append {
                self.send_held(held, false, out);
            }
        }
        let (mut text, mut afresh) = self.share(place, written, out);
        let sent = &mut self.sent[place];
        if !update.append && !sent.others.is_empty() && artifact.parts.iter().any(is_content) && !afresh {
            // The agent replaces its files or data, and the text must come again with them.
            (text, afresh) = ([&*mem::take(&mut sent.text), &text].concat(), true);
        }
        artifact.parts = parts_saying(text, artifact.parts);
        self.send(place, artifact, afresh, update.last_chunk, out);
    }

    /// The agent was polled, or began its stream again.
    pub(super) fn snapshot(
        &mut self,
        mut artifacts: Vec<Artifact>,
        mut written: Written,
        out: &mut Vec<ArtifactUpdate>,
    ) {
        let mut taken = 0;
        for artifact in &mut artifacts {
            let mut whole = take_text(&mut artifact.parts);
            if written.replace {
                continue;
            }
            let known = self.places.get(&artifact.artifact_id).map_or("", |place| &self.sent[*place].text);
            let rest = whole.strip_prefix(known).unwrap_or_default();
            let left = &written.text[taken..];
            let Some(gap) =
                ["", GAP].into_iter().find(|gap| left.strip_prefix(gap).is_some_and(|left| left.starts_with(rest)))
            else {
                continue;
            };
            if !rest.is_empty() {
                taken += gap.len() + rest.len();
                whole.drain(..known.len());
                let place = self.place(&artifact.artifact_id, &artifact.name);
                self.send(place, Artifact { parts: vec![Part::text(whole)], ..artifact.clone() }, false, false, out);
            }
        }
        written.text.drain(..taken);
        self.loose(written, Vec::new(), out);

        self.held = artifacts;
    }

    /// Text, files or data that came in no artifact.
    pub(super) fn loose(&mut self, written: Written, others: Vec<Part>, out: &mut Vec<ArtifactUpdate>) {
        if written.text.is_empty() && !written.replace && others.is_empty() {
            return;
        }
        let place = self.latest.unwrap_or_else(|| self.place(LOOSE, ""));
        let (text, afresh) = self.share(place, written, out);
        self.send(place, Artifact { parts: parts_saying(text, others), ..Artifact::default() }, afresh, false, out);
    }

    /// The lane has ended, with these artifacts.
    pub(super) fn close(&mut self, own: &[Artifact], written: Written, out: &mut Vec<ArtifactUpdate>) {
        self.loose(written, Vec::new(), out);
        self.held.extend(own.iter().filter(|artifact| artifact.artifact_id == STATUS_DATA).cloned());
        let own: HashMap<_, _> = own.iter().map(|artifact| (&artifact.artifact_id, artifact)).collect();
        for artifact in mem::take(&mut self.held).into_iter().filter(|held| own.contains_key(&held.artifact_id)) {
            self.send_held(artifact, true, out);
        }
        for place in 0..self.sent.len() {
            self.send(place, Artifact::default(), false, true, out);
        }
    }

    /// Sends those of a snapshot's files and data that the client lacks.
    fn send_held(&mut self, mut artifact: Artifact, last: bool, out: &mut Vec<ArtifactUpdate>) {
        let place = self.place(&artifact.artifact_id, &artifact.name);
        let sent = &self.sent[place];
        let has_changed = sent.others.iter().zip(&artifact.parts).any(|(sent, part)| *sent != of_part(part));
        if !has_changed {
            artifact.parts.drain(..sent.others.len().min(artifact.parts.len()));
        } else if !sent.text.is_empty() {
            artifact.parts.insert(0, Part::text(&*sent.text));
        }
        self.send(place, artifact, has_changed, last, out);
    }

    fn place(&mut self, id: &str, name: &str) -> usize {
        self.places.get(id).copied().unwrap_or_else(|| {
            self.places.insert(id.into(), self.sent.len());
            let id = if id.is_empty() { LOOSE } else { id };
            self.sent.push(Sent { id: [id, &self.suffix].concat(), name: name.into(), ..Sent::default() });
            self.sent.len() - 1
        })
    }

    /// The share of `written` that falls to the artifact at `place`, and whether it starts that artifact afresh.
    fn share(&mut self, place: usize, written: Written, out: &mut Vec<ArtifactUpdate>) -> (String, bool) {
        if !written.replace {
            let apart = self.latest.is_some_and(|latest| self.sent[latest].name != self.sent[place].name);
            return match written.text.strip_prefix(GAP) {
                Some(text) if apart => (text.into(), false),
                _ => (written.text, false),
            };
        }
        // The others keep their text if the new answer still begins or ends with it.
        let mut rest = written.text.as_str();
        for other in (0..place).chain((place + 1..self.sent.len()).rev()) {
            let text = &*self.sent[other].text;
            let kept = match other < place {
                _ if text.is_empty() => continue,
                true => rest.strip_prefix(text).map(|rest| rest.strip_prefix(GAP).unwrap_or(rest)),
                false => rest.strip_suffix(text).map(|rest| rest.strip_suffix(GAP).unwrap_or(rest)),
            };
            match kept {
                Some(shorter) => rest = shorter,
                None => self.send(other, Artifact::default(), true, false, out),
            }
        }
        match rest.strip_prefix(&*self.sent[place].text) {
            Some(more) => (more.into(), false),
            None => (rest.into(), true),
        }
    }

    fn send(&mut self, place: usize, mut artifact: Artifact, afresh: bool, last: bool, out: &mut Vec<ArtifactUpdate>) {
        let sent = &mut self.sent[place];
        if artifact.parts.is_empty() {
            if !sent.begun || !(afresh || (last && !sent.closed)) {
                return;
            }
            // A chunk must have a part.
            artifact.parts.push(Part::text(""));
        }
        if afresh {
            (sent.text, sent.others) = Default::default();
        }
        for part in &artifact.parts {
            match part.as_text() {
                Some("") => {}
                Some(text) => {
                    sent.text.push_str(text);
                    self.latest = Some(place);
                }
                None => sent.others.push(of_part(part)),
            }
        }
        (artifact.artifact_id, artifact.name) = (sent.id.clone(), sent.name.clone());
        let append = mem::replace(&mut sent.begun, true) && !afresh;
        sent.closed = last;
        out.push(ArtifactUpdate { artifact: Some(artifact), append, last_chunk: last, ..ArtifactUpdate::default() });
    }
}

/// The agent's own parts if they say just `text`, since they keep their order and media types. Otherwise `text`, and
/// then the files and data.
fn parts_saying(text: String, mut parts: Vec<Part>) -> Vec<Part> {
    let rest = parts.iter().filter_map(Part::as_text).try_fold(text.as_str(), |rest, part| rest.strip_prefix(part));
    if rest == Some("") {
        parts.retain(|part| part.as_text() != Some(""));
        return parts;
    }
    Some(text)
        .filter(|text| !text.is_empty())
        .map(Part::text)
        .into_iter()
        .chain(parts.into_iter().filter(is_content))
        .collect()
}

/// Leaves only the files and data, and gives the text.
fn take_text(parts: &mut Vec<Part>) -> String {
    let mut whole = String::new();
    for part in parts.extract_if(.., |part| !is_content(part)) {
        match part.content {
            Some(Content::Text(text)) if whole.is_empty() => whole = text,
            _ => whole.push_str(part.as_text().unwrap_or_default()),
        }
    }
    whole
}

fn of_part(part: &Part) -> u64 {
    fingerprint("", std::slice::from_ref(part))
}

/// Whether a part is a file or data.
pub(super) fn is_content(part: &Part) -> bool {
    part.as_text().is_none()
}
