//! Lists and searches delegations, and finds one by the start of its id.

use std::collections::BTreeMap;

use super::Lookup;
use crate::caller::Caller;
use crate::error::{Result, invalid};
use crate::journal::{Filter, Position, Record, micros, words_in};
use crate::paging::{page_size, page_token, position_in};
use crate::proto::{ListDelegationsRequest, ListDelegationsResponse};

const MOST_WORDS: usize = 32;
const MOST_LABELS: usize = 16;
const LONGEST_QUERY: usize = 1024;

impl Lookup {
    pub(crate) async fn list(
        &self,
        caller: &Caller,
        request: ListDelegationsRequest,
    ) -> Result<ListDelegationsResponse> {
        let size = page_size(request.page_size, 50)?;
        let asked = Filter { limit: size as u32 + 1, ..filter_of(request)? };
        let may_stop_short = !asked.words.is_empty() || !asked.tags.is_empty() || !asked.trace_id.is_empty();
        let Some(filter) = within_sight(caller, asked) else { return Ok(ListDelegationsResponse::default()) };
        let searches = if may_stop_short { 1 } else { usize::MAX };
        let (mut found, incomplete) = self.cluster.search(&filter, searches).await?;
        if found.records.len() > size {
            found.records.truncate(size);
            found.resume = found.records.last().map(Record::position);
        }
        self.audited.list(caller, &found.records);
        Ok(ListDelegationsResponse {
            next_page_token: page_token(found.resume.as_ref()),
            delegations: found.records.into_iter().map(Record::into_delegation).collect(),
            incomplete,
        })
    }

    /// The whole id that `id` is, or is the start of, among the delegations that the caller may see.
    pub(crate) async fn whole_id(&self, caller: &Caller, id: &str) -> Result<String> {
        self.cluster
            .whole_id(id, within_sight(caller, Filter::default()).unwrap_or_default(), |record| caller.may_see(record))
            .await
    }
}

/// The part of a search that the caller may see, if there is any.
pub(super) fn within_sight(caller: &Caller, mut filter: Filter) -> Option<Filter> {
    if !caller.is_admin {
        if *filter.caller.get_or_insert_with(|| caller.name.clone()) != caller.name {
            return None;
        }
        if filter.user.is_empty() {
            filter.user.clone_from(&caller.user);
        } else if !caller.user.is_empty() && filter.user != caller.user {
            return None;
        }
    }
    Some(filter)
}

pub(super) fn filter_of(request: ListDelegationsRequest) -> Result<Filter> {
    let until = request.until.map(|until| Position { micros: micros(until), id: String::new() });
    let trace_id = request.trace_id.to_ascii_lowercase();
    if !trace_id.is_empty() && (trace_id.len() != 32 || !trace_id.bytes().all(|byte| byte.is_ascii_hexdigit())) {
        return Err(invalid("`trace_id` must be 32 hex digits"));
    }
    Ok(Filter {
        before: position_in(&request.page_token)?.into_iter().chain(until).min(),
        since: request.since.map(micros),
        words: words_of(&request.query)?,
        tags: labels_in(&request.label)?,
        caller: Some(request.caller).filter(|caller| !caller.is_empty()),
        user: request.user,
        agent: request.agent,
        state: request.state,
        context_id: request.context_id,
        task_id: request.task_id,
        parent_id: request.parent_id,
        trace_id,
        ..Filter::default()
    })
}

fn words_of(query: &str) -> Result<Vec<String>> {
    if query.len() > LONGEST_QUERY {
        return Err(invalid(format!("`query` is longer than {LONGEST_QUERY} bytes")));
    }
    match words_in(query) {
        words if words.len() > MOST_WORDS => Err(invalid(format!("`query` has more than {MOST_WORDS} words"))),
        words if words.is_empty() && !query.trim().is_empty() => {
            Err(invalid("`query` has no letter or digit to look for"))
        }
        words => Ok(words),
    }
}

fn labels_in(text: &str) -> Result<BTreeMap<String, String>> {
    let pair = |piece: &str| piece.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
    let pairs: Option<Vec<_>> = text.split_terminator(',').map(pair).collect();
    let pairs = pairs.ok_or_else(|| invalid("`label` must be `key=value`, with commas between several"))?;
    let count = pairs.len();
    match BTreeMap::from_iter(pairs) {
        _ if count > MOST_LABELS => Err(invalid(format!("`label` names more than {MOST_LABELS} labels"))),
        labels if labels.len() < count => {
            Err(invalid("`label` names a key twice, and a delegation has one value for each"))
        }
        labels => Ok(labels),
    }
}
