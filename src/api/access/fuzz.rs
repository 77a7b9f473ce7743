//! A ticket that is taken is gone from its request, and nothing else is.

use http::Request;
use http::header::AUTHORIZATION;

use super::ticket;

/// The input is a URL, and on a second line any `Authorization`.
pub(crate) fn ticket(text: &str) {
    let request = match text.split_once('\n') {
        Some((uri, credentials)) => Request::get(uri).header(AUTHORIZATION, credentials),
        None => Request::get(text),
    };
    let Ok((before, ())) = request.body(()).map(Request::into_parts) else { return };
    let mut after = before.clone();
    let is_taken = ticket::take(&mut after).is_some();
    let (in_header, in_url) = (before.headers != after.headers, before.uri != after.uri);
    assert_eq!(usize::from(in_header) + usize::from(in_url), usize::from(is_taken));
    assert_eq!(before.uri.path(), after.uri.path());
    assert!(!in_url || after.uri.query().is_none_or(|query| query.split('&').all(|it| !it.starts_with("ticket="))));
}
