//! Who may call. Every request to every door passes the one [`Guard`], which leaves its [`Caller`] for the engine.

mod audience;
mod callers;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod jwt;
mod peer;
mod ticket;
mod web;

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::Router;
use axum::body::Body;
use axum::response::Response;
use http::Request;
use http::request::Parts;
use tonic::Status;
use tower::Service;

use self::audience::Audience;
use self::callers::Callers;
pub(super) use self::callers::{API_KEY_HEADER, bearer};
pub(super) use self::peer::{Certificate, Peer};
use self::web::{Names, Web};
use super::http::error_response;
use crate::config::Config;
use crate::engine::{Caller, Engine};
use crate::error::{Error, Reason, Result};
use crate::telemetry::refused;

/// What a listener is, as far as the rules ask.
#[derive(Clone, Copy)]
pub(super) struct Entrance {
    /// It is bound beyond loopback.
    pub(super) is_exposed: bool,
    pub(super) has_tls: bool,
    /// It serves nothing but the probes and metrics.
    pub(super) is_for_probes: bool,
}

#[derive(Clone)]
pub(crate) struct Guard {
    engine: Engine,
    policy: Arc<ArcSwap<Policy>>,
}

/// The rules of one config.
struct Policy {
    web: Web,
    /// `None` if no callers are configured, and so everyone is the one with no name.
    callers: Option<Callers>,
    lists_hosts: bool,
}

impl Policy {
    fn new(config: &Config, previous: Option<&Policy>) -> Result<Policy> {
        let previous = previous.and_then(|previous| previous.callers.as_ref());
        let callers = match config.callers.is_empty() {
            // A file that is cut short must not open the doors.
            true if previous.is_some() => {
                return Err(Error::new(Reason::InvalidConfig, "callers: removing the last one needs a restart"));
            }
            true => config.validate_exposure().map(|()| None)?,
            false => Some(Callers::new(config, previous)?),
        };
        Ok(Policy { web: Web::new(&config.listen), callers, lists_hosts: !config.listen.allowed_hosts.is_empty() })
    }

    fn names(&self, entrance: Entrance) -> Names {
        // A page that borrows the gateway's address gains nothing where it would still need credentials.
        match entrance.is_exposed {
            true if entrance.is_for_probes || (self.callers.is_some() && !self.lists_hosts) => Names::Any,
            true => Names::Private,
            false => Names::NoMore,
        }
    }

    /// Leaves the caller in the request's extensions.
    async fn authenticate(&self, request: &mut Parts, peer: &Peer, entrance: Entrance, engine: &Engine) -> Result<()> {
        let is_local = |request: &Parts| peer.is_loopback && web::is_direct(request);
        let trusts_loopback = self.callers.as_ref().is_some_and(|callers| callers.loopback.is_some());
        if entrance.has_tls && !peer.is_encrypted && !(trusts_loopback && is_local(request)) {
            return Err(Error::new(Reason::InvalidRequest, "this listener speaks TLS; use https://"));
        }
        let (address, ticket) = (Some(peer.address), ticket::take(request));
        let Some(callers) = self.callers.as_ref().filter(|_| !entrance.is_for_probes) else {
            request.extensions.insert(Arc::new(Caller { address, ..Caller::default() }));
            return Ok(());
        };
        let (audience, is_local) = (audience::of(request), is_local(request));
        let caller = match audience {
            Audience::Anyone => nobody(),
            Audience::Operators if is_local => nobody(),
            _ => match ticket {
                Some(ticket) => Box::pin(ticket::caller(&ticket, request, &engine.tickets(), callers)).await?,
                None => callers.identify(&mut request.headers, peer, is_local).await?,
            },
        };
        let is_restricted = caller.agents.is_some();
        request.extensions.insert(Arc::new(Caller { address, ..Arc::unwrap_or_clone(caller) }));
        if audience == Audience::Operators && !is_local && is_restricted {
            let message = "the metrics are for callers with `agents: [\"*\"]`; or serve them apart, on listen.probes";
            return Err(Error::new(Reason::PermissionDenied, message));
        }
        Ok(())
    }
}

impl Guard {
    pub(super) fn new(engine: &Engine) -> Result<Guard> {
        let policy = Policy::new(&engine.config(), None)?;
        Ok(Guard { engine: engine.clone(), policy: Arc::new(ArcSwap::from_pointee(policy)) })
    }

    /// Applies a new config to the engine and to requests from now on. On an error nothing changes.
    pub(crate) fn reconfigure(&self, mut config: Config) -> Result<()> {
        if config.listen.keep_sockets_of(&self.engine.config().listen) {
            tracing::warn!("the changes to the addresses, TLS files and limits under `listen` wait for a restart");
            config.validate()?;
        }
        let policy = Policy::new(&config, Some(&self.policy.load()))?;
        self.engine.reconfigure(config)?;
        self.policy.store(Arc::new(policy));
        Ok(())
    }

    /// Gives a request to its door, or refuses it.
    pub(super) async fn serve(
        &self,
        request: Request<Body>,
        peer: &Peer,
        entrance: Entrance,
        routes: &Router,
    ) -> Response {
        let policy = self.policy.load_full();
        let (mut head, body) = request.into_parts();
        let origin = policy.web.check_host(&head, policy.names(entrance)).and_then(|()| policy.web.check_origin(&head));
        let origin = match origin {
            Ok(origin) => origin,
            Err(error) => return self.refuse(error, &head, peer),
        };
        let mut response = if let Some(preflight) = origin.as_ref().and_then(|_| web::preflight(&head)) {
            preflight
        } else if let Err(error) = policy.authenticate(&mut head, peer, entrance, &self.engine).await {
            let mut refusal = self.refuse(error, &head, peer);
            super::mcp::point_to_sign_in(&self.engine.config(), &head, &mut refusal);
            refusal
        } else {
            let Ok(response) = routes.clone().call(Request::from_parts(head, body)).await;
            response
        };
        policy.web.share(response.headers_mut(), origin);
        response
    }

    fn refuse(&self, mut error: Error, Parts { headers, extensions, .. }: &Parts, peer: &Peer) -> Response {
        if matches!(error.reason(), Reason::Unauthenticated | Reason::PermissionDenied) {
            error = refused(&Caller { address: Some(peer.address), ..Caller::clone(&Caller::of(extensions)) }, error);
        }
        self.engine.telemetry().refused("", error.reason());
        tracing::debug!(peer = %peer.address, reason = error.reason().name(), %error, "request refused");
        if super::is_grpc(headers) { Status::from(error).into_http() } else { error_response(&error) }
    }
}

/// Fails where [`Guard::new`] would.
pub(super) fn check(config: &Config) -> Result<()> {
    Policy::new(config, None).map(drop)
}

/// Who a request to a public route is. No caller can have this name, so it owns nothing and may use nothing.
fn nobody() -> Arc<Caller> {
    Arc::new(Caller { name: "(public)".into(), agents: Some(Arc::default()), ..Caller::default() })
}

fn unauthenticated(message: impl Into<String>) -> Error {
    Error::new(Reason::Unauthenticated, message)
}
