//! Where a conversation lives. This is a stored format: never reuse or renumber a tag.

use bytes::Bytes;
use prost::Message as _;

use crate::journal::Record;

/// Words in the names that balancers give their cookies, such as `AWSALB`, `INGRESSCOOKIE` and `SERVERID`.
const ROUTING_WORDS: [&str; 13] = [
    "affinity", "sticky", "route", "lb", "ingress", "server", "srv", "backend", "upstream", "instance", "replica",
    "node", "pod",
];
const SECRET_WORDS: [&str; 6] = ["sess", "auth", "token", "jwt", "csrf", "key"];
/// A value of this many bytes is too short to be a session's secret.
const SHORT_VALUE: usize = 8;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Route {
    /// As `Delegation.endpoint` names it. Empty if it is not known.
    #[prost(string, tag = "1")]
    pub(super) endpoint: String,
    /// Each is `NAME=VALUE`. Only those that [may be stored](is_storable).
    #[prost(string, repeated, tag = "2")]
    pub(super) cookies: Vec<String>,
    /// The endpoint is a balancer, behind which the process must be searched for.
    #[prost(bool, tag = "3")]
    pub(super) is_behind_balancer: bool,
}

impl Route {
    /// A route that cannot be read is as good as none: its task is then searched for.
    pub(crate) fn read(stored: &[u8]) -> Route {
        Route::decode(stored).unwrap_or_default()
    }

    /// The turns of an agent with one plain endpoint store no route, so that they cost no more than they must.
    pub(crate) fn of(turn: &Record) -> Route {
        Route { endpoint: turn.delegation.endpoint.clone(), ..Route::read(&turn.route) }
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    pub(crate) fn endpoint(&self) -> &str {
        &self.endpoint
    }

    pub(crate) fn is_behind_balancer(&self) -> bool {
        self.is_behind_balancer
    }
}

/// Whether a cookie only routes. Any other may open a session at the agent, and so stays out of the journal.
pub(super) fn is_storable(cookie: &str, configured: &[String]) -> bool {
    let (name, value) = cookie.split_once('=').unwrap_or((cookie, ""));
    let has_any = |words: &[&str]| words.iter().any(|word| name.to_ascii_lowercase().contains(word));
    configured.iter().any(|other| other == name)
        || (!has_any(&SECRET_WORDS) && (has_any(&ROUTING_WORDS) || value.len() <= SHORT_VALUE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_balancers_cookie_is_stored_and_a_sessions_only_if_the_config_says_so() {
        let long = |name: &str, configured: &[String]| is_storable(&format!("{name}=0123456789abcdef"), configured);
        for name in ["AWSALB", "GCLB", "INGRESSCOOKIE", "ARRAffinity", "route", "SERVERID", "BIGipServerpool", "__cflb"]
        {
            assert!(long(name, &[]), "{name}");
        }
        for name in ["JSESSIONID", "connect.sid", "server_token", "_a1b2c"] {
            assert!(!long(name, &[]) && long(name, &[name.to_owned()]), "{name}");
        }
        assert!(is_storable("x=web-2", &[]) && !is_storable("session=1", &[]));
    }
}
