//! Keeps web pages out. A page can send requests to any address, which `Origin` betrays, and can point a name of its
//! own at the gateway, which `Host` betrays.

use std::net::IpAddr;

use axum::response::{IntoResponse, Response};
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, HOST, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use url::{Position, Url};

use crate::config::{HostPattern, ListenConfig};
use crate::error::{Error, Reason, Result, quoted};

/// No public name ends so: these are of Kubernetes, and reserved for private networks.
const PRIVATE_SUFFIXES: [&str; 3] = [".svc", ".cluster.local", ".internal"];

/// The names that a listener answers to, beside loopback's and the configured ones.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Names {
    NoMore,
    /// Those that no web site can have: addresses, and names that the public DNS does not hold.
    Private,
    Any,
}

pub(super) struct Web {
    hosts: Vec<HostPattern>,
    origins: Vec<String>,
    /// That of `public_url`.
    own_origin: Option<String>,
}

impl Web {
    pub(super) fn new(listen: &ListenConfig) -> Web {
        let public = listen.public_url.iter().filter_map(Url::host_str);
        let public = public.chain(listen.public_grpc.as_deref().map(without_port));
        let public = public.filter_map(|host| HostPattern::try_from(host.to_owned()).ok());
        // `Url::origin` has none for the schemes of browser extensions and desktop apps.
        let origin = |url: &Url| format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        Web {
            hosts: public.chain(listen.allowed_hosts.iter().cloned()).collect(),
            origins: listen.allowed_origins.iter().map(origin).collect(),
            own_origin: listen.public_url.as_ref().map(origin),
        }
    }

    pub(super) fn check_host(&self, request: &Parts, names: Names) -> Result<()> {
        // Every browser names a host.
        let Some(host) = host_of(request).filter(|_| names != Names::Any) else { return Ok(()) };
        let listed = |url: Url| self.hosts.iter().any(|pattern| pattern.matches(&url));
        if is_loopback(host)
            || (names == Names::Private && is_private(host))
            || Url::parse(&format!("http://{host}")).is_ok_and(listed)
        {
            return Ok(());
        }
        Err(denied(format!(
            "the host {} is not this gateway's; if it is, add it to listen.allowed_hosts",
            quoted(host)
        )))
    }

    /// The origin of another site's page that is allowed, whose reply needs CORS headers.
    pub(super) fn check_origin(&self, request: &Parts) -> Result<Option<HeaderValue>> {
        let Some(value) = request.headers.get(ORIGIN) else {
            // An image or a script names no origin. A link may still lead here.
            let says = |name: &str, text: &str| request.headers.get(name).is_some_and(|value| value == text);
            let is_foreign = says("sec-fetch-site", "cross-site") || says("sec-fetch-site", "same-site");
            return match is_foreign && !says("sec-fetch-dest", "document") {
                true => Err(denied("another site's page may not load this".into())),
                false => Ok(None),
            };
        };
        let origin = value.to_str().unwrap_or_default();
        if self.origins.iter().any(|allowed| allowed == origin) {
            return Ok(Some(value.clone()));
        }
        let place = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
        let is_own = place.zip(host_of(request)).is_some_and(|(place, host)| place.eq_ignore_ascii_case(host));
        if is_own || self.own_origin.as_deref() == Some(origin) {
            return Ok(None);
        }
        Err(denied(format!("pages of {} may not call; to let them, add it to listen.allowed_origins", quoted(origin))))
    }

    /// Lets a page of the allowed `origin` read a reply.
    pub(super) fn share(&self, reply: &mut HeaderMap, origin: Option<HeaderValue>) {
        if !self.origins.is_empty() {
            reply.append(VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(origin) = origin {
            reply.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            reply.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
        }
    }
}

/// The answer to a request from an allowed origin, if it is a preflight.
pub(super) fn preflight(request: &Parts) -> Option<Response> {
    let method = request.headers.get(ACCESS_CONTROL_REQUEST_METHOD).filter(|_| request.method == Method::OPTIONS)?;
    let mut headers = HeaderMap::new();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    let asked = request.headers.get(ACCESS_CONTROL_REQUEST_HEADERS);
    headers.extend(asked.map(|asked| (ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())));
    Some((StatusCode::NO_CONTENT, headers).into_response())
}

/// Whether a request was addressed to loopback by its own client, as far as it shows: no proxy says that it passed it on.
pub(super) fn is_direct(request: &Parts) -> bool {
    const PROXIED: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];
    host_of(request).is_none_or(is_loopback) && !PROXIED.iter().any(|name| request.headers.contains_key(*name))
}

fn host_of(request: &Parts) -> Option<&str> {
    let header = || request.headers.get(HOST).map(|host| host.to_str().unwrap_or_default());
    request.uri.authority().map(|authority| authority.as_str()).or_else(header)
}

fn without_port(host: &str) -> &str {
    let split = host.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    split.map_or(host, |(name, _)| name)
}

fn address_in(host: &str) -> Option<IpAddr> {
    without_port(host).trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(host: &str) -> bool {
    without_port(host).eq_ignore_ascii_case("localhost")
        || address_in(host).is_some_and(|address| address.to_canonical().is_loopback())
}

fn is_private(host: &str) -> bool {
    let name = without_port(host).to_ascii_lowercase();
    let is_one_label = !name.is_empty() && !name.contains('.');
    let name = name.trim_end_matches('.');
    is_one_label || address_in(host).is_some() || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

fn denied(message: String) -> Error {
    Error::new(Reason::PermissionDenied, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answers(host: &str, names: Names) -> bool {
        let public_url = Some("https://baton.example/".parse().unwrap());
        let allowed_hosts = vec!["*.corp.example".to_owned().try_into().unwrap()];
        let web = Web::new(&ListenConfig { public_url, allowed_hosts, ..ListenConfig::default() });
        web.check_host(&http::Request::get("/").header(HOST, host).body(()).unwrap().into_parts().0, names).is_ok()
    }

    #[test]
    fn a_name_that_a_web_site_could_have_must_be_configured() {
        for host in ["localhost", "LocalHost:1", "127.0.0.1:7411", "[::1]:7411", "baton.example", "a.corp.example:8"] {
            assert!(answers(host, Names::NoMore), "{host}");
        }
        for host in ["baton:7411", "10.0.0.1:7411", "[fd00::1]", "baton.team.svc", "baton.team.svc.cluster.local.:1"] {
            assert!(answers(host, Names::Private) && !answers(host, Names::NoMore), "{host}");
        }
        for host in ["site.example", "localhost.site.example", "127.0.0.1.site.example:7411", "svc.example", "ai.", ""]
        {
            assert!(!answers(host, Names::Private) && answers(host, Names::Any), "{host}");
        }
    }
}
