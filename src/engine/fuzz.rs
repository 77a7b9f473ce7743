//! A search is refused as invalid, or becomes a bounded filter whose place can be handed out again.
#![allow(clippy::unwrap_used, reason = "a panic is how a fuzz target reports")]

use super::search::filter_of;
use crate::error::Reason;
use crate::paging::{page_token, position_in};
use crate::proto::ListDelegationsRequest;

/// The lines are a query, labels, a page token and a trace id.
pub(crate) fn search(text: &str) {
    let mut lines = text.split('\n').map(str::to_owned);
    let [query, label, token, trace_id] = [(); 4].map(|()| lines.next().unwrap_or_default());
    match filter_of(ListDelegationsRequest { query, label, page_token: token, trace_id, ..Default::default() }) {
        Ok(filter) => {
            assert!(filter.words.len() <= 32 && filter.tags.len() <= 16);
            assert!(filter.words.iter().all(|word| !word.is_empty() && !word.contains([' ', '"', '*'])));
            let again = position_in(&page_token(filter.before.as_ref())).unwrap();
            assert_eq!(again.unwrap_or_default(), filter.before.unwrap_or_default());
        }
        Err(error) => assert_eq!(error.reason(), Reason::InvalidRequest),
    }
}
