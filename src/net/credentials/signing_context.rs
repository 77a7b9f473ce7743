//! What the `reqsign` crates reach the world through: Baton's own connections, and its one cryptography library.

use std::fmt;
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use bytes::Bytes;
use jsonwebtoken::{Algorithm, EncodingKey};
use parking_lot::Mutex;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{CommandExecute, CommandOutput, Context, ErrorKind, FileRead, HttpSend, OsEnv};
use url::Url;

use crate::error::{Error, Reason, Result};
use crate::net::{Client, Request, shortage};

/// For a program that prints credentials.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_QUOTE: usize = 300;

/// One search for credentials.
#[derive(Clone)]
pub(super) struct Search {
    client: Client,
    /// The last failure of Baton's own I/O. `reqsign` would drop its cause, or pass on to another identity.
    failure: Arc<Mutex<Option<Error>>>,
}

impl Search {
    pub(super) fn new(client: &Client) -> Search {
        Search { client: client.clone(), failure: Arc::default() }
    }

    pub(super) fn context(&self) -> Context {
        let context = Context::new().with_env(OsEnv).with_crypto(Crypto);
        context.with_http_send(self.clone()).with_file_read(self.clone()).with_command_execute(self.clone())
    }

    /// What a source's answer means.
    pub(super) fn outcome<T>(&self, answer: reqsign_core::Result<T>) -> Result<T> {
        match (answer, self.failure.lock().take()) {
            (_, Some(failure)) if failure.reason() == Reason::Overloaded => Err(failure),
            (Ok(found), _) => Ok(found),
            (Err(_), Some(failure)) => Err(failure),
            (Err(error), None) => {
                let is_transient = error.is_retryable() || error.kind() == ErrorKind::RateLimited;
                let said: String = error.to_string().chars().filter(|c| !c.is_control()).take(MAX_QUOTE).collect();
                Err(Error::new(
                    if is_transient { Reason::AgentUnavailable } else { Reason::AgentUnauthenticated },
                    said,
                ))
            }
        }
    }

    fn failed(&self, failure: Error) -> reqsign_core::Error {
        let error = reqsign_core::Error::unexpected(failure.to_string());
        *self.failure.lock() = Some(failure);
        error
    }

    fn failed_on(&self, name: &str, error: std::io::Error) -> reqsign_core::Error {
        match shortage::behind(&error) {
            Some(shortage) => self.failed(shortage),
            // It tells a missing file from an unreadable one by the source.
            None => reqsign_core::Error::unexpected(format!("{name}: {error}")).with_source(error),
        }
    }
}

impl fmt::Debug for Search {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Search")
    }
}

impl HttpSend for Search {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let (http::request::Parts { method, uri, headers, .. }, body) = request.into_parts();
        let url =
            &Url::parse(&uri.to_string()).map_err(|error| reqsign_core::Error::config_invalid(error.to_string()))?;
        let sent = self.client.fetch(Request { method, url, headers, body }).await;
        let response = sent.map_err(|error| self.failed(error))?;
        let status = response.status();
        // `reqsign` would quote the body, which may repeat the token that was sent.
        if !status.is_success() {
            let is_transient = status.is_server_error() || status == http::StatusCode::TOO_MANY_REQUESTS;
            let reason = if is_transient { Reason::AgentUnavailable } else { Reason::AgentUnauthenticated };
            let message = format!("{} answers HTTP {status}", url.origin().ascii_serialization());
            *self.failure.lock() = Some(Error::new(reason, message));
        }
        Ok(response)
    }
}

impl FileRead for Search {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        tokio::fs::read(path).await.map_err(|error| self.failed_on(path, error))
    }
}

impl CommandExecute for Search {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        args: &'a [&'a str],
    ) -> reqsign_core::Result<CommandOutput> {
        let Output { status, stdout, .. } = run(program, args).await.map_err(|error| self.failed_on(program, error))?;
        // What it wrote to its standard error would be quoted in an error, and may hold a secret.
        Ok(CommandOutput { status: status.code().unwrap_or(-1), stdout, stderr: Vec::new() })
    }
}

pub(super) async fn run(program: &str, args: &[&str]) -> std::io::Result<Output> {
    let output = tokio::process::Command::new(program).args(args).stdin(Stdio::null()).kill_on_drop(true).output();
    tokio::time::timeout(PROGRAM_TIMEOUT, output).await?
}

#[derive(Debug)]
pub(super) struct Crypto;

impl CryptoProvider for Crypto {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> reqsign_core::Result<Vec<u8>> {
        use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

        let key = EncodingKey::from_rsa_pem(private_key_pem);
        let signature = key.and_then(|key| jsonwebtoken::crypto::sign(message, &key, Algorithm::RS256)).ok();
        let signature = signature.and_then(|signature| BASE64_URL_SAFE_NO_PAD.decode(signature).ok());
        signature.ok_or_else(|| reqsign_core::Error::credential_invalid("its private_key is not an RSA key in PEM"))
    }
}

fn array<const N: usize>(bytes: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(|_| reqsign_core::Error::unexpected("a digest has the wrong length"))
}
