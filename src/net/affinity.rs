//! What brings a conversation's requests back to one process behind a balancer: its cookies, and its own connections.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header};
use parking_lot::Mutex;

use super::Pool;

const MOST_COOKIES: usize = 8;
const COOKIE_SIZE: usize = 1024;

#[derive(Default)]
pub(crate) struct Affinity(Mutex<State>);

#[derive(Default)]
struct State {
    /// Each is `NAME=VALUE`.
    cookies: Vec<String>,
    is_apart: bool,
    /// A shared pool, and the one that stands in for it.
    own: Option<(Arc<Pool>, Arc<Pool>)>,
}

fn name_of(cookie: &str) -> &str {
    cookie.split('=').next().unwrap_or_default().trim()
}

impl Affinity {
    /// If it `is_apart`, its requests take connections that are new, and that nothing else uses.
    pub(crate) fn new(cookies: Vec<String>, is_apart: bool) -> Arc<Affinity> {
        Arc::new(Affinity(Mutex::new(State { cookies, is_apart, own: None })))
    }

    pub(crate) fn cookies(&self) -> Vec<String> {
        self.0.lock().cookies.clone()
    }

    pub(crate) fn has_cookies(&self) -> bool {
        !self.0.lock().cookies.is_empty()
    }

    /// The pool to use in place of `shared`, if any.
    pub(crate) fn pool(&self, shared: &Arc<Pool>) -> Option<Arc<Pool>> {
        let mut state = self.0.lock();
        if !state.is_apart {
            return None;
        }
        state.own.take_if(|(parent, _)| !Arc::ptr_eq(parent, shared));
        Some(state.own.get_or_insert_with(|| (shared.clone(), shared.apart())).1.clone())
    }

    /// Adds its cookies to those of a request. One that the request has already is left as it is.
    pub(crate) fn add_cookies(&self, headers: &mut HeaderMap) {
        let state = self.0.lock();
        if state.cookies.is_empty() {
            return;
        }
        let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let given = lines.collect::<Vec<_>>().join(";");
        let mut all: Vec<_> = given.split(';').map(str::trim).filter(|cookie| !cookie.is_empty()).collect();
        for cookie in &state.cookies {
            if all.iter().all(|other| name_of(other) != name_of(cookie)) {
                all.push(cookie);
            }
        }
        if let Ok(mut value) = HeaderValue::try_from(all.join("; ")) {
            value.set_sensitive(true);
            headers.insert(header::COOKIE, value);
        }
    }

    /// Takes the cookies that a response sets or removes. They go back only to its origin, so their scope is ignored.
    pub(crate) fn take_cookies(&self, headers: &HeaderMap) {
        for line in headers.get_all(header::SET_COOKIE).iter().filter_map(|line| line.to_str().ok()) {
            let mut fields = line.split(';').map(str::trim);
            let Some((name, value)) = fields.next().and_then(|cookie| cookie.split_once('=')) else { continue };
            let (name, value) = (name.trim(), value.trim());
            let is_removed = value.is_empty() || fields.any(|field| field.eq_ignore_ascii_case("max-age=0"));
            let cookies = &mut self.0.lock().cookies;
            cookies.retain(|cookie| name_of(cookie) != name);
            if !is_removed && cookies.len() < MOST_COOKIES && name.len() + value.len() < COOKIE_SIZE {
                cookies.push(format!("{name}={value}"));
            }
        }
    }
}

impl fmt::Debug for Affinity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Affinity").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent_after(set: &[&str], own: Option<&str>) -> String {
        let (affinity, value) = (Affinity::default(), |text: &str| HeaderValue::from_str(text).unwrap());
        affinity.take_cookies(&set.iter().map(|line| (header::SET_COOKIE, value(line))).collect());
        let mut headers = own.map(|own| (header::COOKIE, value(own))).into_iter().collect();
        affinity.add_cookies(&mut headers);
        headers.get(header::COOKIE).map_or("", |value| value.to_str().unwrap()).to_owned()
    }

    #[test]
    fn the_latest_value_of_each_cookie_goes_back_beside_the_requests_own() {
        assert_eq!(sent_after(&["a=1; Path=/", "b=x=y", "a=2; HttpOnly", "junk"], None), "b=x=y; a=2");
        assert_eq!(sent_after(&["a=1", "key=theirs"], Some("key=ours")), "key=ours; a=1");
        assert_eq!(sent_after(&["a=1", "b=1", "a=", "b=gone; Max-Age=0"], None), "");
    }

    #[test]
    fn cookies_are_limited_in_number_and_size() {
        let many: Vec<_> = (0..20).map(|index| format!("c{index}=1")).collect();
        let sent = sent_after(&many.iter().map(String::as_str).collect::<Vec<_>>(), None);
        assert_eq!(sent.split(';').count(), MOST_COOKIES);
        assert_eq!(sent_after(&[&format!("a={}", "x".repeat(COOKIE_SIZE))], None), "");
    }
}
