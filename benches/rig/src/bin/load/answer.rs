//! Checks an answer against its script as it arrives.

use std::sync::atomic::Ordering::Relaxed;

use baton_bench::Result;
use baton_bench::script::{self, Fault, Script};

use crate::{MOST_OPEN, OPEN};

/// The text so far. From its first token until it is dropped, its stream counts as open.
pub struct Answer<'a> {
    script: Script,
    tokens: u64,
    text: String,
    /// How many microseconds each stamped token took to arrive.
    delays: &'a mut Vec<u64>,
}

impl Answer<'_> {
    pub fn new(script: Script, delays: &mut Vec<u64>) -> Answer<'_> {
        Answer { script, tokens: 0, text: String::new(), delays }
    }

    pub fn script(&self) -> Script {
        self.script
    }

    pub fn has_begun(&self) -> bool {
        self.tokens > 0
    }

    /// Takes the next tokens. After a resume, several come as one.
    pub fn take(&mut self, mut text: &str) -> Result {
        while !text.is_empty() {
            let start = self.text.len();
            self.script.write_token(self.tokens, &mut self.text);
            let Some(rest) = text.strip_prefix(&self.text[start..]) else {
                return Err(format!("token {} is wrong: {text:.80}", self.tokens).into());
            };
            text = rest;
            if self.script.stamped {
                let sent = text.strip_prefix('@').ok_or("a token has no stamp")?.parse()?;
                self.delays.push(script::now().saturating_sub(sent));
                self.text.push_str(std::mem::take(&mut text));
            }
            if self.tokens == 0 {
                MOST_OPEN.fetch_max(OPEN.fetch_add(1, Relaxed) + 1, Relaxed);
            }
            self.tokens += 1;
        }
        Ok(())
    }

    /// Checks the end of a turn: its verdict, and the whole answer where the contender gives one.
    pub fn end(&self, completed: bool, whole: Option<&str>) -> Result {
        let fails = self.script.fault == Some(Fault::Error);
        let expected = if fails { self.script.tokens / 2 } else { self.script.tokens };
        if self.tokens != expected || completed == fails {
            return Err(format!("{} of {expected} tokens came, and completed is {completed}", self.tokens).into());
        }
        match whole {
            Some(whole) if whole != self.text => Err(format!("the outcome is not the tokens: {whole:.80}").into()),
            _ => Ok(()),
        }
    }
}

impl Drop for Answer<'_> {
    fn drop(&mut self) {
        OPEN.fetch_sub(self.has_begun().into(), Relaxed);
    }
}
