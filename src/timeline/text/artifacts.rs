//! Joins a lane's chunks into whole artifacts.

use std::collections::HashMap;

use prost::Message as _;

use crate::proto::{Artifact, Part, part::Content};
use crate::timeline::conventions::Purpose;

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
    pub(super) text: String,
    /// Its parts, each with the end of its text. A text part's own content is left empty.
    parts: Vec<(Part, usize)>,
    /// The size of the parts, apart from their text.
    part_bytes: usize,
    extension_bytes: usize,
    pub(super) purpose: Purpose,
    /// Its number among the answer's sources, once it has text.
    pub(super) source: Option<usize>,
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
                text: String::new(),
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

    pub(super) fn assemble(&self) -> Vec<Artifact> {
        self.drafts.iter().filter(|draft| !draft.parts.is_empty()).map(Draft::assemble).collect()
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

    pub(super) fn append(&mut self, part: &Part) {
        let Some(text) = part.as_text() else {
            self.part_bytes += part.encoded_len();
            return self.parts.push((part.clone(), self.text.len()));
        };
        self.text.push_str(text);
        let fits = |ours: &String, theirs: &String| theirs.is_empty() || ours == theirs;
        match self.parts.last_mut() {
            _ if text.is_empty() => {}
            Some((last, end))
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
                self.parts.push((blank, self.text.len()));
            }
        }
    }

    /// Replaces the parts, and returns the text that they had. Parts with no text leave the text as it was.
    pub(super) fn replace(&mut self, parts: &[&Part]) -> String {
        let earlier = std::mem::take(&mut self.text);
        self.parts.clear();
        self.part_bytes = 0;
        if parts.iter().all(|part| part.as_text().is_none_or(str::is_empty)) {
            self.append(&Part::text(&*earlier));
        }
        parts.iter().for_each(|part| self.append(part));
        earlier
    }

    /// Whether these parts hold only the start of the text, and nothing else that is new.
    pub(super) fn is_ahead_of(&self, parts: &[&Part]) -> bool {
        let rest = parts.iter().filter_map(|part| part.as_text()).try_fold(&*self.text, str::strip_prefix);
        let files = self.parts.iter().filter(|(part, _)| part.as_text().is_none()).count();
        rest.is_some_and(|rest| !rest.is_empty())
            && parts.iter().filter(|part| part.as_text().is_none()).count() <= files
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

    fn assemble(&self) -> Artifact {
        let mut start = 0;
        let parts = self.parts.iter().map(|(part, end)| {
            let text = &self.text[std::mem::replace(&mut start, *end)..*end];
            let content = if text.is_empty() { part.content.clone() } else { Some(Content::Text(text.into())) };
            Part { content, ..part.clone() }
        });
        Artifact { parts: parts.collect(), ..self.head.clone() }
    }
}
