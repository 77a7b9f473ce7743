//! How a command ends: its exit code, and what it says when it fails.

use std::io;

use console::style;

use super::output::{note, printable};
use crate::error::{Error, Reason};

pub(super) const HELP: &str = "\
Exit codes:
    0  the work completed
    1  the agent failed or rejected the work
    2  the command, the config or the request is wrong
    3  the agent asks a question, or waits for a sign-in
    4  the handoff broke, or the gateway could not be used
    5  the deadline passed
    6  the work was canceled by someone else
  130  interrupted
  141  standard output was closed";

/// The process's exit code. [`HELP`] says what each means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    Question = 3,
    Broken = 4,
    TimedOut = 5,
    Canceled = 6,
    Interrupted = 130,
    PipeClosed = 141,
}

impl From<Reason> for Exit {
    fn from(reason: Reason) -> Exit {
        match reason {
            Reason::InvalidRequest
            | Reason::InvalidConfig
            | Reason::UnknownAgent
            | Reason::UnknownTool
            | Reason::UnknownDelegation
            | Reason::QuestionClosed
            | Reason::RequestIdReused => Exit::Usage,
            Reason::DeadlineExceeded => Exit::TimedOut,
            _ => Exit::Broken,
        }
    }
}

/// A command could not do its job.
#[derive(Debug)]
pub(super) struct Failure {
    pub(super) exit: Exit,
    pub(super) message: String,
}

impl Failure {
    pub(super) fn new(exit: Exit, message: impl Into<String>) -> Failure {
        Failure { exit, message: message.into() }
    }

    pub(super) fn usage(message: impl Into<String>) -> Failure {
        Failure::new(Exit::Usage, message)
    }

    pub(super) fn broken(message: impl Into<String>) -> Failure {
        Failure::new(Exit::Broken, message)
    }

    /// Writing to standard output failed.
    pub(super) fn of_output(error: io::Error) -> Failure {
        let exit = if error.kind() == io::ErrorKind::BrokenPipe { Exit::PipeClosed } else { Exit::Broken };
        Failure::new(exit, format!("cannot write to standard output: {error}"))
    }

    pub(super) fn report(self) -> Exit {
        // A reader that has had enough, such as `head`, is nothing to complain about.
        if self.exit != Exit::PipeClosed {
            note(format_args!("{} {}", style("error:").for_stderr().red().bold(), printable(&self.message)));
        }
        self.exit
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::new(error.reason().into(), error.to_string())
    }
}
