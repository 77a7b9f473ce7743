//! An outcome's files and data as Markdown, since an assistant's message can hold only text.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::proto::part::Content;
use crate::proto::{Outcome, Part};

/// How many bytes of files are put into one reply. A front end sends them back with every later message.
const INLINED: usize = 1 << 20;
/// What would end a link's address.
const ENDS_LINK: &AsciiSet = &CONTROLS.add(b' ').add(b'(').add(b')').add(b'<').add(b'>').add(b'\\');

/// Whether the outcome has files whose bytes were left out of its event.
pub(super) fn lacks_bytes(outcome: &Outcome) -> bool {
    let mut parts = outcome.artifacts.iter().flat_map(|artifact| &artifact.parts);
    parts.any(|part| matches!(&part.content, Some(Content::Raw(bytes)) if bytes.is_empty()))
}

/// One block for each file or piece of data.
pub(super) fn blocks(outcome: &Outcome, delegation_id: &str) -> Vec<String> {
    let (mut room, mut blocks) = (INLINED, Vec::new());
    for (artifact, part) in outcome.artifacts.iter().flat_map(|each| each.parts.iter().map(move |part| (each, part))) {
        let name = label([&*part.filename, &artifact.name].into_iter().find(|name| !name.is_empty()).unwrap_or("file"));
        blocks.push(match &part.content {
            // Data alone is left bare, for a program to parse. No line of JSON can begin with a fence.
            Some(Content::Data(json)) if is_only_part(outcome) => json.clone(),
            Some(Content::Data(json)) => format!("```json\n{json}\n```"),
            Some(Content::Url(url)) => format!("[{name}]({})", utf8_percent_encode(url, ENDS_LINK)),
            Some(Content::Raw(bytes)) if (1..=room).contains(&bytes.len()) => {
                room -= bytes.len();
                let mark = if part.media_type.starts_with("image/") { "!" } else { "" };
                format!("{mark}[{name}](data:{};base64,{})", media_type(part), BASE64_STANDARD.encode(bytes))
            }
            Some(Content::Raw(_)) => format!("The file {name} is at /v1/delegations/{delegation_id}."),
            Some(Content::Text(_)) | None => continue,
        });
    }
    blocks
}

fn is_only_part(outcome: &Outcome) -> bool {
    let parts = outcome.artifacts.iter().flat_map(|artifact| &artifact.parts);
    outcome.text.is_empty() && parts.filter(|part| part.as_text().is_none()).count() == 1
}

/// A name that Markdown reads as text.
fn label(name: &str) -> String {
    let letters = name.chars().take(200).map(|letter| if letter.is_control() { ' ' } else { letter });
    letters.flat_map(|letter| "\\[]<>`*".contains(letter).then_some('\\').into_iter().chain([letter])).collect()
}

fn media_type(part: &Part) -> &str {
    let named = part.media_type.split(';').next().unwrap_or_default().trim();
    let is_plain = named.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/+.-_".contains(&byte));
    if is_plain && !named.is_empty() { named } else { "application/octet-stream" }
}
