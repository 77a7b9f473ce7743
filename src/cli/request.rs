//! The flags that make up a request.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::de::IgnoredAny;

use super::exit::Failure;
use crate::proto::{Budget, Decision, DelegateRequest, Part, Webhook, part::Content};

/// The most that is read from one file or from standard input. The gateway's own limit is usually lower.
const INPUT_LIMIT: u64 = 256 << 20;

#[derive(clap::Args)]
#[group(id = "request")]
pub(super) struct Args {
    /// What to ask; - reads it from standard input
    #[arg(required_unless_present_any = ["file", "data", "approve", "deny"])]
    text: Option<String>,
    /// Attach a file; may be repeated
    #[arg(short, long, value_name = "PATH")]
    file: Vec<PathBuf>,
    /// Attach structured data, as JSON or @PATH; may be repeated
    #[arg(short, long, value_name = "JSON", value_parser = json)]
    data: Vec<String>,
    /// Metadata for the message, as a JSON object or @PATH
    #[arg(long, value_name = "JSON", value_parser = json)]
    metadata: Option<String>,
    /// Go on with this conversation
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// Answer this task's question
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Approve what the task waits for; the text, if any, is the reason
    #[arg(long, requires = "task", conflicts_with_all = ["deny", "file", "data"])]
    approve: bool,
    /// Deny what the task waits for; the text, if any, is the reason
    #[arg(long, requires = "task", conflicts_with_all = ["file", "data"])]
    deny: bool,
    /// If the agent asks, wait until someone has answered from the inbox, and go on
    #[arg(long)]
    wait_for_answer: bool,
    /// Post each question and the end to this URL; needs --detach
    #[arg(long, value_name = "URL", requires = "detach")]
    webhook: Option<String>,
    #[command(flatten)]
    terms: Terms,
    /// Make a retry safe: repeating an id joins the first delegation
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

/// The flags that hold for each turn of a conversation.
#[derive(clap::Args)]
pub(super) struct Terms {
    /// The longest that the work may take, such as 90s or 2h
    #[arg(short, long, value_name = "TIME", value_parser = timeout)]
    timeout: Option<prost_types::Duration>,
    /// The end user that the work is for
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Tag the work, for search and for spend; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Stop the work, with all below it, past this many model tokens
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    budget_tokens: Option<u64>,
    /// Stop it past this cost, such as 2.50
    #[arg(long, value_name = "AMOUNT")]
    budget_cost: Option<String>,
    /// Stop it past this many delegations, itself included
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    budget_delegations: Option<u32>,
}

impl Terms {
    /// A request on these terms, with no agent and nothing to send yet.
    pub(super) fn request(self) -> DelegateRequest {
        let budget = Budget {
            tokens: self.budget_tokens.unwrap_or_default(),
            cost: self.budget_cost.unwrap_or_default(),
            delegations: self.budget_delegations.unwrap_or_default(),
        };
        DelegateRequest {
            timeout: self.timeout,
            user: self.user.unwrap_or_default(),
            labels: self.label.into_iter().collect(),
            budget: Some(budget).filter(|budget| *budget != Budget::default()),
            ..Default::default()
        }
    }
}

impl Args {
    /// Reads the files, and standard input if asked. The request names no agent yet.
    pub(super) fn read(self) -> Result<DelegateRequest, Failure> {
        let text = text_of(self.text)?;
        let decision = (self.approve || self.deny).then(|| Decision { approve: self.approve, ..Decision::default() });
        if decision.is_none() && text.is_empty() && self.file.is_empty() && self.data.is_empty() {
            return Err(Failure::usage(
                "there is nothing to send: the text is empty, and no --file or --data is given",
            ));
        }
        let files = self.file.iter().map(|path| file(path).map_err(Failure::usage));
        Ok(DelegateRequest {
            text,
            decision,
            parts: files.chain(self.data.into_iter().map(|json| Ok(Part::data(json)))).collect::<Result<_, _>>()?,
            metadata: self.metadata.unwrap_or_default(),
            context_id: self.context.unwrap_or_default(),
            task_id: self.task.unwrap_or_default(),
            request_id: self.request_id.unwrap_or_default(),
            wait_for_answer: self.wait_for_answer.then_some(true),
            webhook: self.webhook.map(|url| Webhook { url }),
            ..self.terms.request()
        })
    }
}

/// The text that was given, or standard input for `-`.
pub(super) fn text_of(given: Option<String>) -> Result<String, Failure> {
    match given.as_deref() {
        Some("-") => text(read_all(Ok(io::stdin()), "standard input").map_err(Failure::usage)?)
            .ok_or_else(|| Failure::usage("standard input is not UTF-8 text; attach bytes with --file")),
        _ => Ok(given.unwrap_or_default()),
    }
}

/// The `--header` flags. They are not parsed by clap, whose errors would repeat a secret value.
pub(super) fn headers(flags: &[String]) -> Result<HeaderMap, Failure> {
    let header = |flag: &String| {
        let (name, value) = flag.split_once(':')?;
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
    };
    let headers: Option<HeaderMap> = flags.iter().map(header).collect();
    headers.ok_or_else(|| Failure::usage("--header takes 'NAME: VALUE' on one line, such as 'x-team: search'"))
}

fn label(flag: &str) -> Result<(String, String), &'static str> {
    let (key, value) = flag.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn read_all(source: io::Result<impl Read>, name: impl std::fmt::Display) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match source.and_then(|source| source.take(INPUT_LIMIT + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > INPUT_LIMIT => Err(format!("{name} is larger than {} MiB", INPUT_LIMIT >> 20)),
        Ok(_) => Ok(bytes),
        Err(error) => Err(format!("cannot read {name}: {error}")),
    }
}

/// Windows tools begin UTF-8 with a byte order mark.
fn text(bytes: Vec<u8>) -> Option<String> {
    let text = String::from_utf8(bytes).ok()?;
    Some(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

fn file(path: &Path) -> Result<Part, String> {
    let bytes = read_all(File::open(path), path.display())?;
    Ok(Part {
        filename: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        media_type: media_type(path, &bytes).into(),
        content: Some(Content::Raw(bytes.into())),
        ..Part::default()
    })
}

/// The types that models take as input. Any other file is plain text or plain bytes.
fn media_type(path: &Path, bytes: &[u8]) -> &'static str {
    match path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase().as_str() {
        "csv" => "text/csv",
        "gif" => "image/gif",
        "htm" | "html" => "text/html",
        "jpeg" | "jpg" => "image/jpeg",
        "json" => "application/json",
        "md" => "text/markdown",
        "mp3" => "audio/mpeg",
        "mp4" => "video/mp4",
        "pdf" => "application/pdf",
        "png" => "image/png",
        "svg" => "image/svg+xml",
        "wav" => "audio/wav",
        "webp" => "image/webp",
        "xml" => "application/xml",
        "yaml" | "yml" => "application/yaml",
        "zip" => "application/zip",
        _ if str::from_utf8(bytes).is_ok() => "text/plain",
        _ => "application/octet-stream",
    }
}

fn json(flag: &str) -> Result<String, String> {
    let text = match flag.strip_prefix('@') {
        Some(path) => text(read_all(File::open(path), path)?).ok_or("the file is not UTF-8")?,
        None => flag.to_owned(),
    };
    serde_json::from_str::<IgnoredAny>(&text).map_err(|error| format!("not JSON: {error}"))?;
    Ok(text.trim().to_owned())
}

fn timeout(flag: &str) -> Result<prost_types::Duration, &'static str> {
    let time = humantime::parse_duration(flag).ok().filter(|time| *time > Duration::ZERO);
    time.and_then(|time| time.try_into().ok()).ok_or("expected a time above zero with a unit, such as 90s or 2h")
}
