//! Reading what a person types, with line editing and a history.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::exit::Failure;
use super::output::{note, printable};
use super::settings::user_state_dir;
use crate::proto::{Decision, Question};
use crate::timeline::long_arguments;

const HISTORY_LINES: usize = 1000;

pub(super) struct Prompt {
    editor: DefaultEditor,
    /// Where the lines are kept from one run to the next. Piped lines are not.
    history: Option<PathBuf>,
}

pub(super) enum Typed {
    Line(String),
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D, or the end of a pipe.
    End,
}

/// A person's answer to a question.
pub(super) struct Reply {
    pub(super) text: String,
    pub(super) decision: Option<Decision>,
}

impl Prompt {
    pub(super) fn open(keeps_history: bool) -> Result<Prompt, Failure> {
        let is_typed = io::stdin().is_terminal();
        let config = Config::builder().max_history_size(HISTORY_LINES).map_err(unreadable)?.history_ignore_space(true);
        // Prompts stay out of a file that the answers go to.
        let behavior = if is_typed { Behavior::PreferTerm } else { Behavior::Stdio };
        let mut editor = DefaultEditor::with_config(config.behavior(behavior).build()).map_err(unreadable)?;
        let history = user_state_dir().filter(|_| keeps_history && is_typed).map(|it| it.join("chat-history"));
        if let Some(path) = history.as_ref().filter(|path| path.exists())
            && let Err(error) = editor.load_history(path)
        {
            note(format_args!("warning: cannot read {}: {error}", path.display()));
        }
        Ok(Prompt { editor, history })
    }

    /// The next line that is not blank.
    fn read(&mut self, prompt: &str) -> Result<Typed, Failure> {
        loop {
            return match self.editor.readline(prompt) {
                Ok(line) if line.trim().is_empty() => continue,
                Ok(line) => Ok(Typed::Line(line)),
                Err(ReadlineError::Interrupted) => Ok(Typed::Interrupt),
                Err(ReadlineError::Eof) => Ok(Typed::End),
                Err(error) => Err(unreadable(error)),
            };
        }
    }

    /// Reads a message, and adds it to the history. Answers are not added, since they may be secrets.
    pub(super) fn message(&mut self) -> Result<Typed, Failure> {
        let typed = self.read("> ")?;
        if let Typed::Line(line) = &typed {
            self.editor.add_history_entry(line).map_err(unreadable)?;
            if let Some(path) = self.history.take() {
                let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
                match folder.map_err(Into::into).and_then(|()| self.editor.append_history(&path)) {
                    Ok(()) => self.history = Some(path),
                    Err(error) => note(format_args!("warning: cannot write {}: {error}", path.display())),
                }
            }
        }
        Ok(typed)
    }

    /// Asks for the answer to a question that has been shown. `None` leaves it open.
    pub(super) fn reply_to(&mut self, question: &Question) -> Result<Option<Reply>, Failure> {
        let approval = question.input_request.as_ref().filter(|_| question.is_approval());
        if let Some(arguments) = approval.map(long_arguments).filter(|arguments| !arguments.is_empty()) {
            note(printable(arguments.trim_start()));
        }
        loop {
            let prompt = if approval.is_some() { "approve? [y/n] " } else { "answer> " };
            let Typed::Line(text) = self.read(prompt)? else { return Ok(None) };
            let Some(asked) = approval else { return Ok(Some(Reply { text, decision: None })) };
            match verdict_in(&text) {
                Some((approve, reason)) => {
                    return Ok(Some(Reply {
                        text: String::new(),
                        decision: Some(asked.decide(approve, reason.into())),
                    }));
                }
                None => note("Type y to approve, or n and any reason to deny."),
            }
        }
    }
}

/// A yes stands alone: "yes, but only in staging" would approve more than it means to.
fn verdict_in(line: &str) -> Option<(bool, &str)> {
    let (word, reason) = line.trim().split_once([' ', ',']).unwrap_or((line.trim(), ""));
    match (word.to_lowercase().as_str(), reason.trim()) {
        ("y" | "yes", "") => Some((true, "")),
        ("n" | "no", reason) => Some((false, reason)),
        _ => None,
    }
}

fn unreadable(error: ReadlineError) -> Failure {
    Failure::broken(format!("cannot read standard input: {error}"))
}
