//! Callers known by a signed token, and the key sets of their issuers.

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::unauthenticated;
use crate::api::rotating::Rotating;
use crate::config::{JwksConfig, JwtConfig};
use crate::delegation::attribution::USER_BYTES;
use crate::engine::Caller;
use crate::error::{Error, Reason, Result, quoted};
use crate::net::Document;

/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 60;

/// Which tokens stand for which callers.
#[derive(Default)]
pub(super) struct Tokens(Vec<Rule>);

struct Rule {
    caller: Arc<Caller>,
    config: JwtConfig,
    keys: Arc<Rotating<Vec<Key>>>,
}

struct Key {
    id: Option<String>,
    /// The only algorithm that it may be used with, if the issuer says.
    algorithm: Option<String>,
    key: DecodingKey,
}

#[derive(Deserialize)]
struct Claims {
    #[serde(default)]
    iss: String,
    #[serde(default)]
    sub: String,
    #[serde(default)]
    aud: Value,
    #[serde(default)]
    client_id: Value,
}

impl Tokens {
    /// Callers with the same `jwks` share its keys, and keep those that `previous` has fetched.
    pub(super) fn add(&mut self, caller: Arc<Caller>, config: &JwtConfig, previous: Option<&Tokens>) -> Result<()> {
        let mut rules = self.0.iter().chain(previous.into_iter().flat_map(|previous| &previous.0));
        let keys = match rules.find(|rule| rule.config.jwks == config.jwks) {
            Some(rule) => rule.keys.clone(),
            None => key_set(format!("callers.{}.jwt.jwks", caller.name), config.jwks.clone())?,
        };
        self.0.push(Rule { caller, config: config.clone(), keys });
        Ok(())
    }

    /// `None` if the text is no JWT, or no caller is known by one.
    pub(super) async fn caller(&self, token: &str) -> Option<Result<Arc<Caller>>> {
        let header = jsonwebtoken::decode_header(token).ok().filter(|_| !self.0.is_empty())?;
        let claims = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
        Some(self.verified_caller(token, &header, &claims).await)
    }

    /// The claims only choose the rules to try. Nothing is granted or revealed until a signature has covered them.
    async fn verified_caller(&self, token: &str, header: &Header, claims: &Claims) -> Result<Arc<Caller>> {
        let mut rules: Vec<_> = self.0.iter().filter(|rule| rule.config.issuer == claims.iss).collect();
        rules.sort_by_key(|rule| std::cmp::Reverse(fit(&rule.config, claims)));
        let (mut tried, mut refusal) = (Vec::new(), None);
        for rule in rules {
            if tried.iter().any(|keys| Arc::ptr_eq(keys, &rule.keys)) {
                continue;
            }
            tried.push(rule.keys.clone());
            match verify(&rule.keys, token, header).await {
                Ok(()) if fit(&rule.config, claims).is_some() => return rule.caller_for(&claims.sub),
                Ok(()) => {
                    let subject = quoted(&claims.sub);
                    let recipient = if claims.aud.is_null() { "client_id (it has no `aud`)" } else { "audience" };
                    let unknown = format!("no caller has the token's {recipient} and its subject, {subject}");
                    return Err(unauthenticated(unknown));
                }
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        Err(refusal.unwrap_or_else(|| unauthenticated("the token's issuer is not trusted")))
    }
}

impl Rule {
    fn caller_for(&self, subject: &str) -> Result<Arc<Caller>> {
        match subject.len() {
            _ if !self.config.per_user => Ok(self.caller.clone()),
            1..=USER_BYTES => Ok(Arc::new(Caller { user: subject.to_owned(), ..Caller::clone(&self.caller) })),
            _ => Err(unauthenticated(format!("the token's `sub` names the user, and must be 1 to {USER_BYTES} bytes"))),
        }
    }
}

/// How closely a caller's settings fit a token: a whole subject best, then the longest start of one.
fn fit(config: &JwtConfig, claims: &Claims) -> Option<usize> {
    let fits = config.subjects.iter().filter_map(|subject| match subject.strip_suffix('*') {
        Some(start) => claims.sub.starts_with(start).then_some(start.len()),
        None => (*subject == claims.sub).then_some(usize::MAX),
    });
    fits.max().filter(|_| is_meant_for(config, claims))
}

/// A token that has an `aud` is for those audiences alone, whichever client got it.
fn is_meant_for(config: &JwtConfig, claims: &Claims) -> bool {
    let (wanted, named) = match &claims.aud {
        Value::Null => (&config.client_id, std::slice::from_ref(&claims.client_id)),
        Value::Array(audiences) => (&config.audience, &audiences[..]),
        audience => (&config.audience, std::slice::from_ref(audience)),
    };
    wanted.as_deref().is_some_and(|wanted| named.iter().any(|name| name == wanted))
}

async fn verify(keys: &Arc<Rotating<Vec<Key>>>, token: &str, header: &Header) -> Result<()> {
    if header.crit.is_some() || header.alg.family() == AlgorithmFamily::Hmac {
        return Err(unauthenticated("the token must be signed with a public key, and have no `crit` header"));
    }
    if let Some(verdict) = keys.get().and_then(|keys| judge(&keys, token, header)) {
        return verdict;
    }
    // The issuer may have begun to sign with a new key.
    let keys = keys.renewed().await.ok_or_else(|| {
        Error::new(Reason::IssuerUnavailable, "the keys of the token's issuer cannot be fetched; the log says why")
    })?;
    judge(&keys, token, header).unwrap_or_else(|| Err(unauthenticated("none of the issuer's keys signed the token")))
}

/// `None` if none of these keys signed the token.
fn judge(keys: &[Key], token: &str, header: &Header) -> Option<Result<()>> {
    let mut validation = Validation::new(header.alg);
    (validation.leeway, validation.validate_nbf, validation.validate_aud) = (LEEWAY_SECONDS, true, false);
    let named = |key: &&Key| key.id.is_none() || header.kid.is_none() || key.id == header.kid;
    let suited = |key: &&Key| key.algorithm.as_ref().is_none_or(|name| name.parse().ok() == Some(header.alg));
    keys.iter().filter(named).filter(suited).filter(|key| key.key.family() == header.alg.family()).find_map(|key| {
        let Err(error) = jsonwebtoken::decode::<IgnoredAny>(token, &key.key, &validation) else { return Some(Ok(())) };
        let why = match error.kind() {
            ErrorKind::ExpiredSignature => "the token has expired",
            ErrorKind::ImmatureSignature => "the token is not valid yet",
            ErrorKind::MissingRequiredClaim(_) | ErrorKind::InvalidClaimFormat(_) => "the token needs a valid `exp`",
            _ => return None,
        };
        Some(Err(unauthenticated(why)))
    })
}

fn key_set(setting: String, config: JwksConfig) -> Result<Arc<Rotating<Vec<Key>>>> {
    let Some(url) = config.url else { return Rotating::files(setting, config.file.into_iter().collect(), parse) };
    let document = Document::new(url, config.ca_file, config.bearer_file).map_err(|error| {
        Error::new(Reason::InvalidConfig, format!("{setting}.{}", error.to_string().trim_start_matches("tls.")))
    })?;
    Ok(Rotating::url(setting, document, parse))
}

/// Keys of other kinds and for other uses are passed over, as RFC 7517 asks.
fn parse(contents: &[Vec<u8>]) -> Result<Vec<Key>, String> {
    let set: Value = serde_json::from_slice(&contents.concat()).unwrap_or_default();
    let listed = set["keys"].as_array().ok_or(r#"is not a JWK set, such as {"keys": [...]}"#)?;
    let keys = listed.iter().filter(|json| json["use"].is_null() || json["use"] == "sig").filter_map(|json| {
        let key = DecodingKey::from_jwk(&Jwk::deserialize(json).ok()?).ok()?;
        let text = |name: &str| json[name].as_str().map(str::to_owned);
        Some(Key { id: text("kid"), algorithm: text("alg"), key })
    });
    // With a shared secret, whoever can verify can also sign.
    let keys: Vec<_> = keys.filter(|key| key.key.family() != AlgorithmFamily::Hmac).collect();
    if keys.is_empty() { Err("holds no RSA, EC or Ed25519 key for signatures".into()) } else { Ok(keys) }
}
