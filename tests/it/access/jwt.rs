//! Callers known by a JWT.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::*;

const ISSUER: &str = "https://issuer.test";
const BILLING: &str = "system:serviceaccount:shop:billing";

/// One key of an issuer.
pub(crate) struct Signer {
    header: Header,
    key: EncodingKey,
}

impl Signer {
    pub(crate) fn ec(id: &str) -> Signer {
        let key = EncodingKey::from_ec_pem(
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem().as_bytes(),
        )
        .unwrap();
        Signer::of(id, Algorithm::ES256, key)
    }

    fn rsa(id: &str) -> Signer {
        let pem = rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem();
        Signer::of(id, Algorithm::RS256, EncodingKey::from_rsa_pem(pem.as_bytes()).unwrap())
    }

    fn of(id: &str, algorithm: Algorithm, key: EncodingKey) -> Signer {
        let mut header = Header::new(algorithm);
        header.kid = Some(id.into());
        Signer { header, key }
    }

    /// With a key of a kind that is yet to be invented beside its own.
    pub(crate) fn jwks(&self) -> String {
        let mut jwk = Jwk::from_encoding_key(&self.key, self.header.alg).unwrap();
        jwk.common.key_id.clone_from(&self.header.kid);
        json!({"keys": [{"kty": "future"}, jwk]}).to_string()
    }

    /// A token like a service account's, with some claims changed. A null takes one away.
    pub(crate) fn token(&self, changes: Value) -> String {
        let claims = json!({"iss": ISSUER, "aud": ["baton"], "sub": BILLING, "exp": get_current_timestamp() + 3600});
        let mut claims = claims.as_object().unwrap().clone();
        claims.extend(changes.as_object().unwrap().clone());
        claims.retain(|_, value| !value.is_null());
        jsonwebtoken::encode(&self.header, &claims, &self.key).unwrap()
    }

    /// The `jwt` of a caller.
    pub(crate) fn setting(subject: &str, jwks: &str) -> String {
        format!("{{ issuer: '{ISSUER}', audience: baton, subjects: ['{subject}'], jwks: {{ {jwks} }} }}")
    }
}

/// Billing may use `agent`, and the rest of its namespace `other`.
fn callers(jwks: &str) -> String {
    let (billing, shop) = (Signer::setting(BILLING, jwks), Signer::setting("system:serviceaccount:shop:*", jwks));
    format!("callers: {{ all: {{ agents: [other], jwt: {shop} }}, billing: {{ agents: [agent], jwt: {billing} }} }}")
}

async fn with(gateway: &Gateway, token: String) -> String {
    agents_of(gateway.get("/v1/agents").bearer_auth(token)).await
}

#[tokio::test]
async fn a_token_needs_the_issuers_signature_its_audience_a_known_subject_and_its_time() {
    let agent = answering().await;
    let (signer, now) = (Signer::ec("one"), get_current_timestamp());
    let launch = Gateway::launch(&config(&agent, &callers("file: jwks.json")));
    let gateway = launch.file("jwks.json", signer.jwks()).start().await;
    assert_eq!(with(&gateway, signer.token(json!({}))).await, "agent");
    assert_eq!(
        with(&gateway, signer.token(json!({"sub": "system:serviceaccount:shop:cart", "aud": "baton"}))).await,
        "other"
    );

    let claims = signer.token(json!({})).split('.').nth(1).unwrap().to_owned();
    let unsigned = format!("{}.{claims}.", BASE64_URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#));
    let shared = Signer::of("one", Algorithm::HS256, EncodingKey::from_secret(signer.jwks().as_bytes()).unwrap());
    let refused = [
        (signer.token(json!({"exp": now - 600})), "has expired"),
        (signer.token(json!({"exp": null})), "valid `exp`"),
        (signer.token(json!({"nbf": now + 3000})), "not valid yet"),
        (signer.token(json!({"iss": "https://other.test"})), "issuer is not trusted"),
        (signer.token(json!({"aud": ["https://kubernetes.default.svc"]})), "no caller has"),
        (signer.token(json!({"aud": null})), "no caller has"),
        (signer.token(json!({"aud": null, "client_id": "baton"})), "no caller has"),
        (signer.token(json!({"sub": "system:serviceaccount:shopping:billing"})), "no caller has"),
        (Signer::ec("one").token(json!({})), "none of the issuer's keys"),
        (shared.token(json!({})), "public key"),
        (unsigned, "no valid key"),
    ];
    for (token, complaint) in refused {
        let (status, reply) = fetch(gateway.get("/v1/agents").bearer_auth(token)).await;
        assert!(status == 401 && reply.to_string().contains(complaint), "{complaint}: {reply}");
    }

    let next = Signer::ec("two");
    replace(&gateway, "jwks.json", next.jwks());
    assert_eq!(with(&gateway, next.token(json!({}))).await, "agent");
}

#[tokio::test]
async fn a_token_with_no_audience_is_known_by_its_client_id_where_the_config_names_one() {
    let (agent, signer) = (answering().await, Signer::rsa("one"));
    let jwt =
        |client: &str| format!("{{ issuer: '{ISSUER}', {client}, subjects: ['*'], jwks: {{ file: jwks.json }} }}");
    let callers = |shop, desk| {
        let (shop, desk) = (jwt(shop), jwt(desk));
        config(
            &agent,
            &format!(
                "callers: {{ shop: {{ agents: [agent], jwt: {shop} }}, desk: {{ agents: [other], jwt: {desk} }} }}"
            ),
        )
    };
    let launch = Gateway::launch(&callers("client_id: shop", "client_id: desk, audience: baton"));
    let gateway = launch.file("jwks.json", signer.jwks()).start().await;
    for (claims, agents) in [
        (json!({"aud": null, "client_id": "shop", "token_use": "access"}), "agent"),
        (json!({"aud": null, "client_id": "desk"}), "other"),
        (json!({"aud": "baton", "client_id": "shop"}), "other"),
    ] {
        assert_eq!(with(&gateway, signer.token(claims)).await, agents);
    }
    for token in [
        signer.token(json!({"aud": null})),
        signer.token(json!({"aud": null, "client_id": "stranger"})),
        signer.token(json!({"aud": null, "client_id": ["shop"]})),
        // For another service, and an ID token.
        signer.token(json!({"aud": "https://payments.test", "client_id": "shop"})),
        signer.token(json!({"aud": "shop", "token_use": "id"})),
        Signer::rsa("one").token(json!({"aud": null, "client_id": "shop"})),
    ] {
        let (status, reply) = fetch(gateway.get("/v1/agents").bearer_auth(token)).await;
        assert_eq!(status, 401, "{reply}");
    }

    for (desk, complaint) in [
        ("client_id: shop, audience: baton", "jwt.subjects.0: already stands for a caller"),
        ("client_id: ''", "callers.desk.jwt.client_id: is empty"),
        ("client_id: ~", "callers.desk.jwt.audience: is required"),
    ] {
        let refused = run(&mut Gateway::launch(&callers("client_id: shop", desk)).command()).await;
        assert!(refused.stderr.contains(complaint), "{}", refused.stderr);
    }
}

/// Puts TLS in front of a server.
async fn secured(pem: String, server: std::net::SocketAddr) -> (String, AbortOnDropHandle<()>) {
    let (chain, key) = (CertificateDer::from_pem_slice(pem.as_bytes()), PrivateKeyDer::from_pem_slice(pem.as_bytes()));
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let acceptor =
        tokio_rustls::TlsAcceptor::from(Arc::new(config.with_single_cert(vec![chain.unwrap()], key.unwrap()).unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let accepting = tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let client = acceptor.accept(socket);
            tokio::spawn(async move {
                copy_bidirectional(&mut client.await?, &mut TcpStream::connect(server).await?).await
            });
        }
    });
    (url, AbortOnDropHandle::new(accepting))
}

#[tokio::test]
async fn keys_are_fetched_as_kubernetes_serves_them_follow_a_rotation_and_outlast_an_outage() {
    let agent = answering().await;
    let (old, new, authority) = (Signer::rsa("old"), Signer::ec("new"), Authority::new("cluster"));
    let published = Arc::new(Mutex::new(Some(old.jwks())));
    let keys = published.clone();
    let issuer = Script::new(Dialect::V1_0).on_with(Call::Other, move |request| match keys.lock().clone() {
        _ if request.header("authorization") != Some("Bearer fresh") => Reply::http(401, "text/plain", ""),
        Some(keys) => Reply::http(200, "application/jwk-set+json", keys),
        None => Reply::http(503, "text/plain", ""),
    });
    let issuer = issuer.start().await;
    let (url, _front) = secured(authority.issue("127.0.0.1"), issuer.address).await;
    let jwks = format!("url: '{url}/openid/v1/jwks', ca_file: ca.crt, bearer_file: token");
    let launch = Gateway::launch(&config(&agent, &callers(&jwks)));
    let gateway = launch.file("ca.crt", authority.pem()).file("token", "stale").start().await;

    let (status, reply) = fetch(gateway.get("/v1/agents").bearer_auth(old.token(json!({})))).await;
    assert_eq!((status, &reply["error"]["reason"]), (503, &json!("ISSUER_UNAVAILABLE")));
    logged(&gateway, "HTTP 401").await;
    replace(&gateway, "token", "fresh\n");
    assert_eq!(with(&gateway, old.token(json!({}))).await, "agent");
    let fetches = issuer.count(Call::Other);
    assert_eq!(with(&gateway, old.token(json!({"sub": "system:serviceaccount:shop:cart"}))).await, "other");
    assert_eq!(issuer.count(Call::Other), fetches);

    *published.lock() = Some(new.jwks());
    assert_eq!(with(&gateway, new.token(json!({}))).await, "agent");
    *published.lock() = None;
    assert!(with(&gateway, old.token(json!({}))).await.contains("none of the issuer's keys"));
    assert_eq!(with(&gateway, new.token(json!({}))).await, "agent");
}

#[tokio::test]
async fn an_mcp_client_is_told_where_to_sign_in() {
    let (agent, signer) = (answering().await, Signer::ec("one"));
    let start = |more: &str| {
        let launch = Gateway::launch(&config(&agent, &format!("{}\n{more}", callers("file: jwks.json"))));
        launch.file("jwks.json", signer.jwks()).start()
    };
    let challenge = async |gateway: &Gateway| {
        let refused = gateway.post("/mcp", json!({})).send().await.unwrap();
        assert_eq!(refused.status(), 401);
        refused.headers()["www-authenticate"].to_str().unwrap().to_owned()
    };
    let path = "/.well-known/oauth-protected-resource/mcp";
    let (direct, proxied) = (start("").await, start("listen: { public_url: 'https://baton.test/' }").await);
    for (gateway, base) in [(&direct, direct.url("")), (&proxied, "https://baton.test".into())] {
        assert_eq!(challenge(gateway).await, format!(r#"Bearer resource_metadata="{base}{path}""#));
        let (_, metadata) = fetch(gateway.get(path)).await;
        assert_eq!(metadata["resource"], format!("{base}/mcp"));
        assert_eq!(metadata["authorization_servers"], json!([ISSUER]));
        assert_eq!(fetch(gateway.get("/.well-known/oauth-protected-resource")).await.1["resource"], base);
    }

    let keys = format!("callers: {{ alice: {{ agents: [agent], api_keys: [{ALICE}] }} }}");
    let with_keys = Gateway::start(&config(&agent, &keys)).await;
    assert_eq!((challenge(&with_keys).await.as_str(), status_of(with_keys.get(path)).await), ("Bearer", 404));
}
