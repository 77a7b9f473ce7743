//! An exposed agent's card. One document serves both versions, unless the client asks for 1.0.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY};
use http::request::Parts;
use serde_json::{Map, Value, json};

use super::Door;
use super::fault::Result;
use super::http::{is_from_go, version_in};
use crate::agents::a2a::extension;
use crate::agents::a2a::wire::Dialect;
use crate::api::access::API_KEY_HEADER;
use crate::api::public_url;
use crate::config::{CallerConfig, Config, ExposeConfig};
use crate::engine::Caller;
use crate::error::{Error, Reason};
use crate::proto::{Agent, Health, Skill};

/// Where a card is, under its agent's path. Some 0.3 clients ask the endpoint itself.
pub(crate) const PATHS: [&str; 3] = [".well-known/agent-card.json", ".well-known/agent.json", ""];

/// Where .NET's resolver looks for the card of `/a2a/NAME`: it drops the last segment of a URL with no final slash.
pub(crate) const UNNAMED_PATH: &str = "/a2a/.well-known/agent-card.json";

/// A way for callers to prove who they are.
enum Scheme {
    ApiKey { header: &'static str },
    Bearer,
    ClientCertificate,
}

/// The schemes that the agent's callers are known by. Any one of them is enough.
fn security_schemes(config: &Config, agent: &str) -> Vec<(&'static str, Scheme)> {
    let any = |has: fn(&CallerConfig) -> bool| config.callers.values().any(|it| it.may_use(agent) && has(it));
    let schemes = [
        (any(|caller| caller.has_api_keys() || caller.jwt.is_some()), "bearer", Scheme::Bearer),
        (any(CallerConfig::has_api_keys), "apiKey", Scheme::ApiKey { header: API_KEY_HEADER }),
        (any(|caller| !caller.certificate_names.is_empty()), "clientCertificate", Scheme::ClientCertificate),
    ];
    schemes.into_iter().filter_map(|(accepted, name, scheme)| accepted.then_some((name, scheme))).collect()
}

/// Where clients reach an agent.
struct Addresses {
    http: String,
    grpc: Option<String>,
    /// Empty for the agent at the root.
    tenant: String,
}

/// The card at [`UNNAMED_PATH`]. Among several agents a guess could send the client's work to the wrong one.
pub(super) async fn serve_unnamed(door: &Door, request: &Parts) -> Result<Response> {
    let config = door.engine.config();
    let names: Vec<_> = config.exposed().map(|(name, _)| name).take(2).collect();
    let [name] = names[..] else {
        let message = "this path names no agent; give the client the agent's URL with a final slash, as /a2a/NAME/";
        return Err(Error::new(Reason::UnknownAgent, message).into());
    };
    serve(door, Some(name), request).await
}

pub(super) async fn serve(door: &Door, name: Option<&str>, request: &Parts) -> Result<Response> {
    let (agent, expose) = door.exposed(name)?;
    let config = door.engine.config();
    let agent = door.engine.agents().card(&Caller::default(), &agent).await?;
    let hybrid = !matches!(version_in(request), Ok(Some(Dialect::V1_0)));
    let mut card = card(&agent, &expose, &addresses(door, &config, name, request), hybrid);
    add_security(&mut card, &security_schemes(&config, &agent.name), hybrid, is_from_go(&request.headers));
    let card = card.to_string();

    let mut hasher = DefaultHasher::new();
    card.hash(&mut hasher);
    let tag = format!("\"{:016x}\"", hasher.finish());
    let known =
        request.headers.get(IF_NONE_MATCH).and_then(|tags| tags.to_str().ok()).is_some_and(|tags| tags.contains(&tag));
    // While an agent is down, what its own card would add is missing.
    let caching = if agent.health() == Health::Ready { "max-age=300" } else { "max-age=5" };
    let headers = [
        (ETAG, &*tag),
        (CACHE_CONTROL, caching),
        (VARY, "A2A-Version, User-Agent"),
        (CONTENT_TYPE, "application/json"),
    ];
    Ok(if known { (StatusCode::NOT_MODIFIED, headers).into_response() } else { (headers, card).into_response() })
}

/// The configured public addresses, or else those of the host that the client asked.
fn addresses(door: &Door, config: &Config, name: Option<&str>, request: &Parts) -> Addresses {
    let (base, host) = (public_url::base(config, request), public_url::host(request));
    let port = door.grpc_port.get().filter(|_| config.listen.public_url.is_none());
    let grpc = port.map(|port| format!("{}:{port}", host.host()));
    Addresses {
        http: name.map_or(base.clone(), |name| format!("{base}/a2a/{name}")),
        grpc: config.listen.public_grpc.clone().or(grpc),
        tenant: name.unwrap_or_default().into(),
    }
}

fn card(agent: &Agent, expose: &ExposeConfig, at: &Addresses, hybrid: bool) -> Value {
    let interface =
        |url, binding, version| json!({ "url": url, "protocolBinding": binding, "protocolVersion": version });
    let grpc = at.grpc.as_ref().map(|address| {
        let mut grpc = interface(address, "GRPC", "1.0");
        if !at.tenant.is_empty() {
            grpc["tenant"] = at.tenant.as_str().into();
        }
        grpc
    });
    let interfaces = [Some(interface(&at.http, "JSONRPC", "1.0")), Some(interface(&at.http, "HTTP+JSON", "1.0")), grpc];
    let interfaces = interfaces.into_iter().flatten().chain([interface(&at.http, "JSONRPC", "0.3")]);

    let name = or(&agent.display_name, &agent.name);
    let description = or(&agent.description, name);
    let whole_agent = [Skill { id: agent.name.clone(), description: description.into(), ..Skill::default() }];
    let skills = if agent.skills.is_empty() { &whole_agent[..] } else { &agent.skills };
    let own_card: Value = serde_json::from_str(&agent.card).unwrap_or_default();
    let modes = |configured: &[String], key: &str| match own_card[key].as_array() {
        _ if !configured.is_empty() => json!(configured),
        Some(own) if !own.is_empty() && own.iter().all(Value::is_string) => json!(own),
        _ => json!(["text/plain"]),
    };
    let mut card = json!({
        "name": name,
        "description": description,
        "version": or(&agent.version, "1.0.0"),
        "supportedInterfaces": interfaces.collect::<Value>(),
        "capabilities": {
            "streaming": true,
            "pushNotifications": !expose.push_hosts.is_empty(),
            "extensions": [{ "uri": extension::URI, "description": "Tool activity, thinking and sub-agents." }],
        },
        "defaultInputModes": modes(&expose.input_modes, "defaultInputModes"),
        "defaultOutputModes": modes(&expose.output_modes, "defaultOutputModes"),
        "skills": skills.iter().map(skill).collect::<Value>(),
    });
    if hybrid {
        card["protocolVersion"] = "0.3.0".into();
        card["url"] = at.http.as_str().into();
        card["preferredTransport"] = "JSONRPC".into();
    }
    card
}

fn or<'a>(text: &'a str, otherwise: &'a str) -> &'a str {
    if text.is_empty() { otherwise } else { text }
}

/// A2A requires every field but the examples.
fn skill(skill: &Skill) -> Value {
    let name = or(&skill.name, &skill.id);
    let tags = if skill.tags.is_empty() { json!([skill.id]) } else { json!(skill.tags) };
    json!({ "id": skill.id, "name": name, "description": or(&skill.description, name), "tags": tags, "examples": skill.examples })
}

fn add_security(card: &mut Value, schemes: &[(&str, Scheme)], hybrid: bool, for_go: bool) {
    if schemes.is_empty() {
        return;
    }
    let spelled = schemes.iter().map(|(name, scheme)| {
        let (key, current, legacy) = match scheme {
            Scheme::ApiKey { header } => (
                "apiKeySecurityScheme",
                json!({ "location": "header", "name": header }),
                json!({ "type": "apiKey", "in": "header", "name": header }),
            ),
            Scheme::Bearer => {
                ("httpAuthSecurityScheme", json!({ "scheme": "Bearer" }), json!({ "type": "http", "scheme": "bearer" }))
            }
            Scheme::ClientCertificate => ("mtlsSecurityScheme", json!({}), json!({ "type": "mutualTLS" })),
        };
        let mut spelled = if hybrid { legacy } else { json!({}) };
        spelled[key] = current;
        (name.to_string(), spelled)
    });
    card["securitySchemes"] = spelled.collect::<Map<_, _>>().into();
    // The Go SDK reads scopes as an array, and .NET's and Python's only as the specification's object. Go takes null
    // for either.
    let no_scopes = if for_go { Value::Null } else { json!({ "list": [] }) };
    card["securityRequirements"] = schemes.iter().map(|(name, _)| json!({ "schemes": { *name: no_scopes } })).collect();
    if hybrid {
        card["security"] = schemes.iter().map(|(name, _)| json!({ *name: [] })).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_security_scheme_is_spelled_for_both_versions_in_one_card() {
        let mut card = json!({});
        add_security(&mut card, &[("key", Scheme::ApiKey { header: "x-api-key" })], true, false);
        assert_eq!(card["securitySchemes"]["key"]["in"], "header");
        assert_eq!(card["securitySchemes"]["key"]["apiKeySecurityScheme"]["name"], "x-api-key");
        assert_eq!(card["security"], json!([{ "key": [] }]));
        assert_eq!(card["securityRequirements"], json!([{ "schemes": { "key": { "list": [] } } }]));
    }
}
