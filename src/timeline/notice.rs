//! Tool notices: short texts such as `🔧 Calling tool: **search**`.

use crate::config::NoticePattern;

const MAX_NAME: usize = 256;
/// How far into a notice the name of the agent that sends it may reach.
const MAX_SPEAKER: usize = 64;

/// The tool that `text` names, and any details that follow, if the whole text is this notice.
pub(super) fn read<'a>(pattern: &NoticePattern, text: &'a str) -> Option<(&'a str, &'a str)> {
    let before = pattern.before.trim_end_matches('*');
    let (mark, words) = before.split_at(before.find(' ').map_or(0, |space| space + 1));
    let text = text.strip_prefix(mark)?;
    let named = |text: &'a str| name_and_details(pattern, text.strip_prefix(words)?);
    named(text).or_else(|| {
        // CAIPE puts the agent's name after the mark: `🔧 Argocd: Calling tool: X`.
        let head = text.get(..text.floor_char_boundary(MAX_SPEAKER)).filter(|_| !mark.is_empty())?;
        named(&text[head.find(": ")? + 2..])
    })
}

fn name_and_details<'a>(pattern: &NoticePattern, text: &'a str) -> Option<(&'a str, &'a str)> {
    let after = without_stops(pattern.after.trim_start_matches('*'));
    let head = &text[..text.floor_char_boundary(MAX_NAME)];
    let (name, rest) = match ["**", "`"].into_iter().find(|quote| head.starts_with(quote)) {
        Some(quote) => {
            let length = head[quote.len()..].find(quote)?;
            (&text[quote.len()..][..length], &text[2 * quote.len() + length..])
        }
        None => {
            let word = head.split(char::is_whitespace).next()?;
            let end = word.find(after).filter(|_| !after.is_empty()).unwrap_or_else(|| without_stops(word).len());
            text.split_at(end)
        }
    };
    let details = rest.strip_prefix(after)?;
    let is_whole = pattern.open_ended || without_stops(details).is_empty();
    (is_whole && !name.is_empty() && !name.contains('\n'))
        .then(|| (name, details.trim_start_matches([':', '.', '…', '-', ' ']).trim()))
}

fn without_stops(text: &str) -> &str {
    text.trim_end_matches(|letter: char| letter.is_whitespace() || matches!(letter, '.' | '…' | '!'))
}
