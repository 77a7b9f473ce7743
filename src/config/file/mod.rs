//! From `baton.yaml` to a [`Config`]: bytes, a tree that remembers its lines, typed settings, and their checks.

mod decode;
mod tree;
mod variables;
mod watch;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

use self::tree::Node;
pub(crate) use self::watch::changes;
use super::check::Problem;
use super::{Config, Size};
use crate::error::{Error, Reason, Result};

const MAX_SIZE: Size = Size::mebibytes(4);

/// Reads and checks a config file. An error names the file, line and key, and quotes no value.
pub(crate) fn load(path: &Path) -> Result<Config> {
    Ok(parse(path, &read(path)?, &environment)?.0)
}

/// A problem, and the line that it is on.
type Located = (usize, Problem);

/// Looks a variable up.
type Environment<'a> = &'a dyn Fn(&str) -> Result<String, std::env::VarError>;

fn environment(name: &str) -> Result<String, std::env::VarError> {
    std::env::var(name)
}

fn refusal(path: &Path, message: impl std::fmt::Display) -> Error {
    Error::new(Reason::InvalidConfig, format!("{}: {message}", path.display()))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SIZE.0 as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| refusal(path, format_args!("cannot read the config: {error}")))?;
    if bytes.len() > MAX_SIZE.0 {
        return Err(refusal(path, format_args!("is over {MAX_SIZE}, too large for a config")));
    }
    Ok(bytes)
}

fn parse(path: &Path, bytes: &[u8], environment: Environment<'_>) -> Result<(Config, Node)> {
    let parsed = || -> Result<_, Located> {
        let mut root = tree::parse(&text(bytes)?)?;
        let config = variables::expand(&mut root, environment)
            .and_then(|()| Config::deserialize(&root).map_err(Problem::from))
            .and_then(|config| config.check().map(|()| config))
            .map_err(|problem| (root.line_of(&problem.key), problem))?;
        Ok((config, root))
    };
    parsed()
        .map_err(|(line, problem)| Error::new(Reason::InvalidConfig, format!("{}:{line}: {problem}", path.display())))
}

/// UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell writes it.
fn text(bytes: &[u8]) -> Result<String, Located> {
    let unreadable = |line| tree::at_line(line, "is not UTF-8 text; save the file as UTF-8");
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok(),
        _ => None,
    };
    let line_after = |bytes: &[u8]| 1 + memchr::memchr_iter(b'\n', bytes).count();
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes).ok_or_else(|| unreadable(1))?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes).ok_or_else(|| unreadable(1))?,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map_err(|error| unreadable(line_after(&rest[..error.valid_up_to()])))?.to_owned()
        }
    };
    // The parser would take a NUL for the end of the file.
    match text.find('\0') {
        Some(at) => Err(unreadable(line_after(&text.as_bytes()[..at]))),
        None => Ok(text),
    }
}

#[cfg(test)]
mod tests;
