//! Protected-resource metadata (RFC 9728), from which an MCP client learns where to sign in: at the issuers of the
//! callers' tokens.

use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use serde_json::json;

use super::PATH;
use crate::api::http::error_response;
use crate::api::public_url;
use crate::config::Config;
use crate::engine::Engine;
use crate::error::{Error, Reason};

/// That of the MCP endpoint, and that of the whole gateway, on which clients fall back.
pub(in crate::api) const METADATA_PATHS: [&str; 2] =
    ["/.well-known/oauth-protected-resource/mcp", "/.well-known/oauth-protected-resource"];

/// Clients take the first, so those of people come before those of services.
fn issuers(config: &Config) -> Vec<&str> {
    let mut tokens: Vec<_> = config.callers.values().filter_map(|caller| caller.jwt.as_ref()).collect();
    tokens.sort_by_key(|jwt| !jwt.per_user);
    let mut issuers = Vec::new();
    for issuer in tokens.into_iter().map(|jwt| jwt.issuer.as_str()) {
        if (issuer.starts_with("https://") || issuer.starts_with("http://")) && !issuers.contains(&issuer) {
            issuers.push(issuer);
        }
    }
    issuers
}

pub(super) async fn metadata(State(engine): State<Engine>, request: Request) -> Response {
    let (config, (request, _)) = (engine.config(), request.into_parts());
    let issuers = issuers(&config);
    if issuers.is_empty() {
        let message = "there is nowhere to sign in: no caller has a `jwt` whose issuer is a URL";
        return error_response(&Error::new(Reason::UnknownRoute, message));
    }
    let path = if request.uri.path().ends_with(PATH) { PATH } else { "" };
    let metadata = json!({
        "resource": public_url::base(&config, &request) + path,
        "resource_name": "Baton",
        "authorization_servers": issuers,
        "bearer_methods_supported": ["header"],
    });
    ([(CONTENT_TYPE, "application/json")], metadata.to_string()).into_response()
}

/// Adds the metadata's address to the challenge in a refusal, if that is for an MCP client.
pub(in crate::api) fn point_to_sign_in(config: &Config, request: &Parts, refusal: &mut Response) {
    if request.uri.path() != PATH || refusal.status() != StatusCode::UNAUTHORIZED || issuers(config).is_empty() {
        return;
    }
    let challenge = format!(r#"Bearer resource_metadata="{}{}""#, public_url::base(config, request), METADATA_PATHS[0]);
    if let Ok(challenge) = HeaderValue::try_from(challenge) {
        refusal.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
}
