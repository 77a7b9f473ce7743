//! Values with a spelling of their own: `30s`, `64MiB`, and secrets.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;

/// A length of time, such as `90s` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Span(pub(crate) Duration);

impl Span {
    pub(crate) const fn seconds(seconds: u64) -> Span {
        Span(Duration::from_secs(seconds))
    }
}

impl TryFrom<String> for Span {
    type Error = humantime::DurationError;

    fn try_from(text: String) -> Result<Span, Self::Error> {
        humantime::parse_duration(&text).map(Span)
    }
}

/// A number of bytes, such as `64MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) struct Size(pub(crate) usize);

impl Size {
    pub(crate) const fn mebibytes(count: usize) -> Size {
        Size(count << 20)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes", self.0)
    }
}

/// Text that must not be shown. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Secret(String);

impl Secret {
    pub(crate) fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("[secret]")
    }
}
