//! Joins a lane's chunks into whole artifacts.

use std::collections::HashMap;

use prost::Message as _;

use super::comparison::{Comparison, Difference, continues_file};
use crate::payload::{LargeFields, SharedText};
use crate::proto::{Artifact, Part, part::Content};
use crate::timeline::conventions::Purpose;
use crate::timeline::fingerprint::of_json;

/// What keeping an artifact or a part costs beyond its bytes. The first few are free, so that a limit on the answer's
/// size means its bytes in all ordinary use.
const OVERHEAD: usize = 256;
const FREE_ITEMS: usize = 64;

#[derive(Default)]
pub(super) struct Artifacts {
    drafts: Vec<Draft>,
    by_id: HashMap<String, usize>,
    /// The draft last written to, which spares a token its look-up.
    current: usize,
    bytes: usize,
    items: usize,
}

pub(super) struct Draft {
    /// All but the parts.
    head: Artifact,
    /// The text of all its text parts.
    pub(super) text: SharedText,
    /// How much of the text led up to a tool call, and so is no part of the answer.
    pub(super) commentary: usize,
    parts: Vec<Piece>,
    /// The size of the parts, apart from their text.
    part_bytes: usize,
    extension_bytes: usize,
    pub(super) purpose: Purpose,
    /// Its number among the answer's sources, once it has text.
    pub(super) source: Option<usize>,
}

struct Piece {
    /// A text part's own content is left empty.
    part: Part,
    /// Where the draft's text ends after it.
    text_end: usize,
    /// It was appended, or may have been, so it can be the next chunk of a file.
    may_continue: bool,
}

impl Artifacts {
    pub(super) fn size(&self) -> usize {
        self.bytes + OVERHEAD * self.items.saturating_sub(FREE_ITEMS)
    }

    pub(super) fn get(&self, id: &str) -> Option<&Draft> {
        self.position(id).map(|index| &self.drafts[index])
    }

    /// Lets `edit` change the draft of this artifact, which is begun if need be.
    pub(super) fn edit(&mut self, artifact: &Artifact, purpose: Purpose, edit: impl FnOnce(&mut Draft)) {
        self.current = self.position(&artifact.artifact_id).unwrap_or_else(|| {
            self.by_id.insert(artifact.artifact_id.clone(), self.drafts.len());
            let head = Artifact { artifact_id: artifact.artifact_id.clone(), ..Artifact::default() };
            let draft = Draft {
                head,
                text: SharedText::default(),
                commentary: 0,
                // Tokens join into one part, and a first push would make room for four.
                parts: Vec::with_capacity(1),
                part_bytes: 0,
                extension_bytes: 0,
                purpose,
                source: None,
            };
            (self.bytes, self.items) = (self.bytes + draft.size(), self.items + 1);
            if self.drafts.is_empty() {
                self.drafts.reserve_exact(1);
            }
            self.drafts.push(draft);
            self.drafts.len() - 1
        });
        let draft = &mut self.drafts[self.current];
        let (bytes, items) = (self.bytes - draft.size(), self.items - draft.parts.len());
        draft.describe(artifact);
        edit(draft);
        (self.bytes, self.items) = (bytes + draft.size(), items + draft.parts.len());
    }

    /// A very long text that is an artifact's only one is not copied, and has a stand-in for `large`.
    pub(super) fn assemble(&mut self, large: &mut LargeFields) -> Vec<Artifact> {
        self.drafts
            .iter_mut()
            .map(|draft| draft.assemble(large))
            .filter(|artifact| !artifact.parts.is_empty())
            .collect()
    }

    pub(super) fn share(&mut self) {
        self.drafts.iter_mut().for_each(|draft| _ = draft.text.share());
    }

    /// The draft last written to. Its size must not be changed.
    pub(super) fn latest(&mut self) -> Option<&mut Draft> {
        self.drafts.get_mut(self.current)
    }

    /// Whether an artifact holds files or data as the answer. Those of messages do not count.
    pub(super) fn has_answer(&self) -> bool {
        let is_own =
            |draft: &&Draft| draft.purpose == Purpose::Answer && !draft.head.artifact_id.starts_with("message-");
        self.drafts.iter().filter(is_own).flat_map(|draft| &draft.parts).any(|piece| piece.part.as_text().is_none())
    }

    fn position(&self, id: &str) -> Option<usize> {
        match self.drafts.get(self.current) {
            Some(draft) if draft.head.artifact_id == id => Some(self.current),
            _ => self.by_id.get(id).copied(),
        }
    }
}

impl Draft {
    pub(super) fn name(&self) -> &str {
        &self.head.name
    }

    pub(super) fn append(&mut self, part: &Part, may_continue: bool) {
        let Some(text) = part.as_text() else {
            self.part_bytes += part.encoded_len();
            return self.parts.push(Piece { part: part.clone(), text_end: self.text.len(), may_continue });
        };
        self.text.push_str(text);
        let fits = |ours: &String, theirs: &String| theirs.is_empty() || ours == theirs;
        match self.parts.last_mut() {
            _ if text.is_empty() => {}
            Some(Piece { part: last, text_end: end, .. })
                if last.as_text().is_some()
                    && fits(&last.media_type, &part.media_type)
                    && fits(&last.filename, &part.filename) =>
            {
                *end = self.text.len();
            }
            _ => {
                let blank = Part {
                    content: Some(Content::Text(String::new())),
                    metadata: part.metadata.clone(),
                    filename: part.filename.clone(),
                    media_type: part.media_type.clone(),
                };
                self.part_bytes += blank.metadata.len() + blank.filename.len() + blank.media_type.len();
                self.parts.push(Piece { part: blank, text_end: self.text.len(), may_continue });
            }
        }
    }

    /// Replaces the parts, and returns the text that they had. Parts with no text leave the text as it was. A
    /// snapshot does not show which of its parts were appended.
    pub(super) fn replace(&mut self, parts: &[&Part], is_snapshot: bool) -> SharedText {
        let earlier = std::mem::take(&mut self.text);
        self.parts.clear();
        self.part_bytes = 0;
        if parts.iter().all(|part| part.as_text().is_none_or(str::is_empty)) {
            self.append(&Part::text(&*earlier), false);
        }
        parts.iter().for_each(|part| self.append(part, is_snapshot));
        if !self.text.starts_with(&earlier[..self.commentary]) {
            self.commentary = 0;
        }
        earlier
    }

    /// Whether these parts hold only the start of the text, and nothing else that is new.
    pub(super) fn is_ahead_of(&self, parts: &[&Part]) -> bool {
        let mut comparison = self.compare();
        parts.iter().all(|part| matches!(comparison.next(part), Difference::None)) && comparison.has_more_text()
    }

    pub(super) fn compare(&self) -> Comparison<'_> {
        Comparison::with(&self.text, self.parts.iter().map(|piece| &piece.part).filter(|part| part.as_text().is_none()))
    }

    pub(super) fn describes(&self, chunk: &Artifact) -> bool {
        let head = &self.head;
        let has = |ours: &String, theirs: &String| theirs.is_empty() || ours == theirs;
        has(&head.name, &chunk.name)
            && has(&head.description, &chunk.description)
            && (has(&head.metadata, &chunk.metadata) || of_json(&head.metadata) == of_json(&chunk.metadata))
            && (chunk.extensions.is_empty() || head.extensions == chunk.extensions)
    }

    fn describe(&mut self, chunk: &Artifact) {
        let head = &mut self.head;
        let fields = [
            (&mut head.name, &chunk.name),
            (&mut head.description, &chunk.description),
            (&mut head.metadata, &chunk.metadata),
        ];
        for (ours, theirs) in fields {
            if !theirs.is_empty() {
                ours.clone_from(theirs);
            }
        }
        if !chunk.extensions.is_empty() {
            self.extension_bytes = chunk.extensions.iter().map(|uri| size_of::<String>() + uri.len()).sum();
            head.extensions.clone_from(&chunk.extensions);
        }
    }

    fn size(&self) -> usize {
        let Artifact { artifact_id, name, description, metadata, .. } = &self.head;
        let head = artifact_id.len() + name.len() + description.len() + metadata.len() + self.extension_bytes;
        head + self.text.len() + self.part_bytes
    }

    fn assemble(&mut self, large: &mut LargeFields) -> Artifact {
        // Each part, with the later chunks of the file that it begins.
        let mut parts: Vec<(Part, Vec<&[u8]>)> = Vec::new();
        let mut files: HashMap<&str, usize> = HashMap::new();
        let (mut start, mut latest) = (self.commentary, None);
        for Piece { part, text_end, may_continue } in &self.parts {
            if part.as_text().is_some() && *text_end <= self.commentary {
                continue;
            }
            let file = if part.filename.is_empty() { latest } else { files.get(&*part.filename).copied() };
            latest = file.filter(|&file| *may_continue && continues_file(&parts[file].0, part));
            if let (Some(file), Some(Content::Raw(chunk))) = (latest, &part.content) {
                parts[file].1.push(chunk);
                continue;
            }
            latest = Some(parts.len());
            files.insert(&part.filename, parts.len());
            let end = start.max(*text_end);
            let range = std::mem::replace(&mut start, end)..end;
            let text =
                if range.len() == self.text.len() { large.refer_to(&mut self.text) } else { self.text[range].into() };
            let mut part = part.clone();
            if !text.is_empty() {
                part.content = Some(Content::Text(text));
            }
            parts.push((part, Vec::new()));
        }
        let join = |(mut part, chunks): (Part, Vec<&[u8]>)| {
            if let Some(Content::Raw(bytes)) = part.content.as_mut().filter(|_| !chunks.is_empty()) {
                *bytes = [&[&bytes[..]], &chunks[..]].concat().concat().into();
            }
            part
        };
        Artifact { parts: parts.into_iter().map(join).collect(), ..self.head.clone() }
    }
}
