//! Reaching a running gateway over gRPC.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Response, Status};
use tonic_types::StatusExt;
use url::Url;

use super::exit::{Exit, Failure};
use crate::error::Reason;
use crate::net::root_cause;
use crate::proto::agent_service_client::AgentServiceClient;
use crate::proto::delegation_service_client::DelegationServiceClient;
use crate::proto::question_service_client::QuestionServiceClient;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a call may take to begin its reply.
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// Pings notice a gateway that has vanished while an agent is silent.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// Well above the gateway's own limits, which are the ones that should speak.
pub(super) const MESSAGE_LIMIT: usize = 1 << 30;

#[derive(clap::Args)]
#[group(id = "connection")]
#[command(next_help_heading = "Gateway")]
pub(super) struct Args {
    /// The gateway's gRPC address; https:// for TLS
    #[arg(short, long, env = "BATON_GATEWAY", value_name = "URL", default_value = "http://127.0.0.1:7410")]
    gateway: String,
    /// A file that holds the bearer token; or put the token in BATON_TOKEN
    #[arg(long, env = "BATON_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust these PEM certificates instead of the system's
    #[arg(long, env = "BATON_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The PEM client certificate to present
    #[arg(long, env = "BATON_CERT_FILE", value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The client certificate's PEM key
    #[arg(long, env = "BATON_KEY_FILE", value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

impl Args {
    pub(super) async fn connect(&self) -> Result<Gateway, Failure> {
        let url = self.url()?;
        let address = url.origin().ascii_serialization();
        let unusable =
            |error: tonic::transport::Error| Failure::usage(format!("gateway {address}: {}", root_cause(&error)));
        let mut endpoint = Endpoint::from_shared(address.clone()).map_err(unusable)?;
        if url.scheme() == "https" {
            endpoint = endpoint.tls_config(self.tls()?).map_err(unusable)?;
        } else if self.wants_tls() {
            return Err(Failure::usage(format!("certificates need an https:// gateway, and {address} is not one")));
        }
        let headers = self.token()?.map(|token| (AUTHORIZATION, token)).into_iter().collect();
        let endpoint =
            endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(REPLY_TIMEOUT).http2_keep_alive_interval(PING_INTERVAL);
        let channel = endpoint.connect().await.map_err(|error| {
            let cause = root_cause(&error);
            let hint = match cause.contains("certificate") {
                true => "If a private CA signed its certificate, pass --ca-file.",
                false => "Start one with `baton serve` or `baton demo`, or name another with --gateway.",
            };
            Failure::broken(format!("cannot reach a gateway at {address}: {cause}\n{hint}"))
        })?;
        Ok(Gateway { channel, headers })
    }

    fn wants_tls(&self) -> bool {
        self.ca_file.is_some() || self.cert_file.is_some()
    }

    fn url(&self) -> Result<Url, Failure> {
        let scheme = match (self.gateway.contains("://"), self.wants_tls()) {
            (true, _) => "",
            (false, true) => "https://",
            (false, false) => "http://",
        };
        let url = Url::parse(&format!("{scheme}{}", self.gateway)).ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Failure::usage("--gateway takes HOST:PORT, http://HOST:PORT or https://HOST:PORT"))
    }

    fn tls(&self) -> Result<ClientTlsConfig, Failure> {
        let tls = ClientTlsConfig::new().timeout(CONNECT_TIMEOUT);
        let tls = match &self.ca_file {
            Some(path) => tls.ca_certificate(Certificate::from_pem(read(path)?)),
            None => tls.with_native_roots(),
        };
        Ok(match (&self.cert_file, &self.key_file) {
            (Some(certificate), Some(key)) => tls.identity(Identity::from_pem(read(certificate)?, read(key)?)),
            _ => tls,
        })
    }

    fn token(&self) -> Result<Option<HeaderValue>, Failure> {
        let token = match &self.token_file {
            Some(path) => read(path)?,
            None => env::var("BATON_TOKEN").unwrap_or_default(),
        };
        if token.trim().is_empty() {
            return Ok(None);
        }
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| Failure::usage("the token must be one line of printable characters"))?;
        value.set_sensitive(true);
        Ok(Some(value))
    }
}

fn read(path: &Path) -> Result<String, Failure> {
    fs::read_to_string(path).map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))
}

/// A connection to a gateway.
#[derive(Clone)]
pub(super) struct Gateway {
    pub(super) channel: Channel,
    /// Sent with every call.
    pub(super) headers: HeaderMap,
}

impl Gateway {
    pub(super) fn delegations(&self) -> DelegationServiceClient<Channel> {
        DelegationServiceClient::new(self.channel.clone()).max_decoding_message_size(MESSAGE_LIMIT)
    }

    pub(super) fn agents(&self) -> AgentServiceClient<Channel> {
        AgentServiceClient::new(self.channel.clone()).max_decoding_message_size(MESSAGE_LIMIT)
    }

    pub(super) fn questions(&self) -> QuestionServiceClient<Channel> {
        QuestionServiceClient::new(self.channel.clone()).max_decoding_message_size(MESSAGE_LIMIT)
    }

    pub(super) fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(MetadataMap::from_headers(self.headers.clone()), Default::default(), message)
    }

    /// Makes one call of the delegation service.
    pub(super) async fn call<T, R>(
        &self,
        method: impl AsyncFnOnce(&mut DelegationServiceClient<Channel>, Request<T>) -> Result<Response<R>, Status>,
        message: T,
    ) -> Result<R, Failure> {
        Ok(method(&mut self.delegations(), self.request(message)).await?.into_inner())
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Failure {
        let message = status.message();
        match status.get_details_error_info().and_then(|info| Reason::named(&info.reason)) {
            Some(Reason::Unauthenticated) => {
                Failure::broken(format!("{message}\nPut a token in BATON_TOKEN, or pass --token-file or --cert-file."))
            }
            Some(Reason::UnknownRoute) => Failure::broken(format!("{message}\nGive --gateway the gRPC address.")),
            Some(reason) => Failure::new(reason.into(), message),
            None if status.code() == Code::DeadlineExceeded => Failure::new(Exit::TimedOut, message),
            None => {
                let cause = std::error::Error::source(&status).map_or_else(|| message.to_owned(), root_cause);
                Failure::broken(format!(
                    "the call to the gateway failed ({:?}): {cause}\n\
                     Check that it is running, and that --gateway is its gRPC address, with https:// if it uses TLS.",
                    status.code()
                ))
            }
        }
    }
}
