//! The words that a search finds a delegation by.

use std::collections::BTreeSet;

use super::Record;
use crate::proto::part::Content;

/// How much of each of the request, the answer and the error is searched.
const SEARCHED_BYTES: usize = 32 << 10;

/// Gives each run of letters and digits in lower case. In scripts that put no space between words, each character is one.
fn each_word(text: &str, mut take: impl FnMut(&str)) {
    let mut word = String::new();
    for character in text.chars().chain([' ']) {
        let is_in_word = character.is_alphanumeric();
        let stands_alone = is_in_word && is_unspaced(character);
        if (!is_in_word || stands_alone) && !word.is_empty() {
            take(&word);
            word.clear();
        }
        if stands_alone {
            take(character.encode_utf8(&mut [0; 4]));
        } else if is_in_word {
            // Through upper case, so that the two forms of a Greek sigma are one.
            word.extend(character.to_uppercase().flat_map(char::to_lowercase));
        }
    }
}

/// Thai, Lao, kana and Han.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{20000}'..)
}

/// The different words of a query.
pub(crate) fn words_in(text: &str) -> Vec<String> {
    let mut words = BTreeSet::new();
    each_word(text, |word| _ = words.insert(word.to_owned()));
    words.into_iter().collect()
}

impl Record {
    /// Gives each word of its request, its answer and its error.
    pub(super) fn each_word(&self, mut take: impl FnMut(&str)) {
        if !self.large.is_empty() {
            let mut start = Record { delegation: self.delegation.clone(), ..Record::default() };
            // A little more than is searched, since the cut may spoil a character.
            self.large.restore_start(&mut start, SEARCHED_BYTES + 8);
            return start.each_own_word(&mut take);
        }
        self.each_own_word(&mut take);
    }

    fn each_own_word(&self, take: &mut impl FnMut(&str)) {
        let mut take_start = |texts: &mut dyn Iterator<Item = &String>| {
            let mut room = SEARCHED_BYTES;
            for text in texts {
                each_word(&text[..text.floor_char_boundary(room)], &mut *take);
                room = room.saturating_sub(text.len());
            }
        };
        if let Some(request) = &self.delegation.request {
            let parts = request.parts.iter().filter_map(|part| match &part.content {
                Some(Content::Text(text) | Content::Data(text)) => Some(text),
                _ => None,
            });
            let reason = request.decision.iter().map(|decision| &decision.reason);
            take_start(&mut [&request.text].into_iter().chain(reason).chain(parts));
        }
        if let Some(outcome) = &self.delegation.outcome {
            take_start(&mut [&outcome.question, &outcome.text].into_iter());
            take_start(&mut outcome.error.iter().flat_map(|error| [&error.reason, &error.message]));
        }
    }

    pub(super) fn has_words(&self, words: &[String]) -> bool {
        let mut missing: Vec<_> = words.iter().collect();
        if !missing.is_empty() {
            self.each_word(|word| missing.retain(|other| *other != word));
        }
        missing.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_letters_and_digits_in_any_case_and_script() {
        assert_eq!(words_in("Refund #42: \"REFUND\" e-mail*"), ["42", "e", "mail", "refund"]);
        assert_eq!(words_in("ΟΔΟΣ Straße"), words_in("οδος STRASSE"));
        assert_eq!(words_in("去Tokyo東京"), ["tokyo", "京", "去", "東"]);
        assert_eq!(words_in(" ?! "), [""; 0]);
    }
}
