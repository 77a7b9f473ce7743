//! Saves artifacts. The agent chooses their names, so a name never leaves the folder, hides, or replaces a file.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::exit::Failure;
use super::output::{note, one_line};
use crate::proto::{Artifact, Part, part::Content};

/// Leaves room for a number within the 255 bytes that file systems allow.
const NAME_LIMIT: usize = 200;
const NUMBER_LIMIT: usize = 10_000;
/// How many bytes of structured data are shown beside its name.
const DATA_SHOWN: usize = 400;

pub(super) fn save(folder: &Path, artifacts: &[Artifact]) -> Result<(), Failure> {
    let write = |name: &str, bytes: &[u8]| {
        let name = safe_name(name);
        let path = create(folder, &name, bytes)
            .map_err(|error| Failure::broken(format!("cannot save {name} in {}: {error}", folder.display())))?;
        note(format_args!("saved {}", path.display()));
        Ok::<_, Failure>(())
    };
    for artifact in artifacts {
        let text: String = artifact.parts.iter().filter_map(Part::as_text).collect();
        if !text.is_empty() {
            let named = artifact.parts.iter().find(|part| part.as_text().is_some() && !part.filename.is_empty());
            write(&name(artifact, named.unwrap_or(&Part::default()), ".txt"), text.as_bytes())?;
        }
        for part in &artifact.parts {
            match &part.content {
                Some(Content::Raw(bytes)) => write(&name(artifact, part, ""), bytes)?,
                Some(Content::Data(json)) => write(&name(artifact, part, ".json"), json.as_bytes())?,
                Some(Content::Url(url)) => note(format_args!("not fetched: {}", one_line(url))),
                _ => {}
            }
        }
    }
    Ok(())
}

/// Tells on standard error what the answer's text leaves out.
pub(super) fn mention(artifacts: &[Artifact]) {
    attachments(artifacts).for_each(|attachment| note(format_args!("attached: {attachment}")));
}

/// One printable line for each part that is not text.
pub(super) fn attachments(artifacts: &[Artifact]) -> impl Iterator<Item = String> {
    let parts = artifacts.iter().flat_map(|artifact| artifact.parts.iter().map(move |part| (artifact, part)));
    parts.filter_map(|(artifact, part)| match part.content.as_ref()? {
        Content::Text(_) => None,
        Content::Url(url) => Some(one_line(url)),
        Content::Raw(_) => Some(format!("{} (keep it with --save DIR)", safe_name(&name(artifact, part, "")))),
        Content::Data(json) => {
            let (start, rest) = json.split_at(json.floor_char_boundary(DATA_SHOWN));
            let cut = if rest.is_empty() { "" } else { "… (keep it with --save DIR)" };
            Some(format!("{} {}{cut}", safe_name(&name(artifact, part, ".json")), one_line(start)))
        }
    })
}

fn name(artifact: &Artifact, part: &Part, extension: &str) -> String {
    match (part.filename.as_str(), artifact.name.as_str()) {
        ("", "") => format!("artifact{extension}"),
        ("", name) if name.contains('.') => name.to_owned(),
        ("", name) => format!("{name}{extension}"),
        (filename, _) => filename.to_owned(),
    }
}

fn safe_name(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let plain: String = last.chars().map(|c| if c.is_alphanumeric() || ".-".contains(c) { c } else { '_' }).collect();
    // The end is kept, since it holds the extension.
    match plain[plain.ceil_char_boundary(plain.len().saturating_sub(NAME_LIMIT))..].trim_matches(['.', '-']) {
        "" => "artifact".into(),
        name => name.into(),
    }
}

/// Writes a new file. If the name is taken, even by a link, it is numbered.
fn create(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    for number in 1..NUMBER_LIMIT {
        let path = folder.join(if number == 1 { name.to_owned() } else { format!("{stem}-{number}{extension}") });
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return file?.write_all(bytes).map(|()| path),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_never_leaves_the_folder_or_hides() {
        let names =
            ["../../up.txt", "/root/a b", r"C:\x\y.pdf", "..", ".profile", "-rf", "a\x1b[0m\n", "報告.md", "a/"];
        let safe = ["up.txt", "a_b", "y.pdf", "artifact", "profile", "rf", "a__0m_", "報告.md", "artifact"];
        assert_eq!(names.map(safe_name), safe);
        let long = safe_name(&format!("{}.png", "語".repeat(300)));
        assert!(long.len() <= NAME_LIMIT && long.ends_with("語.png"));
    }

    #[test]
    fn an_existing_file_is_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let paths = [b"1", b"2"].map(|bytes| create(folder.path(), "a.txt", bytes).unwrap());
        assert_eq!(paths, ["a.txt", "a-2.txt"].map(|name| folder.path().join(name)));
        assert_eq!(paths.map(|path| std::fs::read(path).unwrap()), [b"1", b"2"]);
    }
}
