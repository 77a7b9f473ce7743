//! Requests that bring a ticket in place of a caller's own credentials.

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Method, Uri};
use percent_encoding::percent_decode_str;

use super::callers::{Callers, bearer};
use super::unauthenticated;
use crate::admission::{TICKET_PREFIX, Tickets};
use crate::engine::Caller;
use crate::error::Result;

/// Takes a ticket out of the request, so that no door or agent sees it. Only an event stream's may be in the URL, since
/// an `EventSource` can send no header.
pub(super) fn take(request: &mut Parts) -> Option<String> {
    let in_header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()).map(bearer);
    if let Some(ticket) = in_header.filter(|token| token.starts_with(TICKET_PREFIX)).map(str::to_owned) {
        request.headers.remove(AUTHORIZATION);
        return Some(ticket);
    }
    let (path, query) = (request.uri.path(), request.uri.query()?);
    if request.method != Method::GET || !path.starts_with("/v1/delegations/") || !path.ends_with("/events") {
        return None;
    }
    let ticket = query.split('&').find_map(|pair| pair.strip_prefix("ticket="))?.to_owned();
    let rest: Vec<_> = query.split('&').filter(|pair| !pair.starts_with("ticket=")).collect();
    let mut uri = request.uri.clone().into_parts();
    uri.path_and_query = Some(format!("{path}?{}", rest.join("&")).parse().ok()?);
    request.uri = Uri::from_parts(uri).ok()?;
    Some(ticket)
}

/// The caller whose ticket it is, with the rights that the config gives it now.
pub(super) async fn caller(ticket: &str, request: &Parts, tickets: &Tickets, callers: &Callers) -> Result<Arc<Caller>> {
    let unknown =
        || unauthenticated("the ticket has expired, or is none; ask for a new one, and never put a key in a URL");
    let grant = tickets.find(ticket).await?.ok_or_else(unknown)?;
    if percent_decode_str(request.uri.path()).decode_utf8_lossy() != grant.path {
        return Err(unauthenticated("the ticket is for another route"));
    }
    let caller = callers.named(&grant.caller).ok_or_else(unknown)?;
    // An administrator may let a page watch anyone's work, but not start work as an administrator.
    let is_admin = caller.is_admin && request.method == Method::GET;
    Ok(Arc::new(Caller { user: grant.user, is_admin, ..Caller::clone(caller) }))
}
