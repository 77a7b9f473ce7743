//! The gRPC door.

mod agent;
mod delegation;
mod erasure;
mod metering;
mod origin;
mod question;
mod tool;
mod usage;

use std::sync::Arc;

use axum::Router;
use axum::middleware::from_fn_with_state;
use tonic::server::NamedService;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tonic_reflection::server::Builder;

pub(super) use origin::{caller_of, split};

use self::delegation::DelegationServiceServer;
use super::a2a;
use crate::engine::Engine;
use crate::error::{Error, Reason, Result};
use crate::proto::agent_service_server::AgentServiceServer;
use crate::proto::erasure_service_server::ErasureServiceServer;
use crate::proto::question_service_server::QuestionServiceServer;
use crate::proto::tool_service_server::ToolServiceServer;
use crate::proto::usage_service_server::UsageServiceServer;

/// What `grpc.health.v1` answers for. The empty name stands for the whole server.
const SERVICES: &[&str] = &[
    "",
    DelegationServiceServer::<Door>::NAME,
    AgentServiceServer::<Door>::NAME,
    QuestionServiceServer::<Door>::NAME,
    ToolServiceServer::<Door>::NAME,
    ErasureServiceServer::<Door>::NAME,
    UsageServiceServer::<Door>::NAME,
];

/// Health needs no credentials, and reflection takes a stream of requests, so neither gets `limits.request_size`.
const SMALL_REQUEST_BYTES: usize = 4 << 10;

/// Implements every `baton.v1` service.
struct Door {
    engine: Engine,
}

/// Gives a generated server the settings that all share.
macro_rules! service {
    ($server:expr, $engine:expr) => {
        $server
            .accept_compressed(tonic::codec::CompressionEncoding::Gzip)
            .max_decoding_message_size($engine.config().limits.request_size.0)
    };
}

pub(super) fn routes(engine: &Engine, health: &Health, a2a: &Arc<a2a::Door>) -> Result<Router> {
    let door = || Door { engine: engine.clone() };
    let reflection = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(crate::proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(crate::agents::a2a::proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let unreadable = |error| Error::new(Reason::Internal, format!("the built-in descriptors are damaged: {error}"));
    let routes = Routes::new(service!(DelegationServiceServer::new(door()), engine))
        .add_service(service!(AgentServiceServer::new(door()), engine))
        .add_service(service!(QuestionServiceServer::new(door()), engine))
        .add_service(service!(ToolServiceServer::new(door()), engine))
        .add_service(service!(ErasureServiceServer::new(door()), engine))
        .add_service(service!(UsageServiceServer::new(door()), engine))
        .add_service(service!(a2a::service(a2a), engine));
    let current = service!(reflection().build_v1().map_err(unreadable)?, engine);
    let alpha = service!(reflection().build_v1alpha().map_err(unreadable)?, engine);
    let health = service!(HealthServer::new(HealthService::from_health_reporter(health.0.clone())), engine);
    Ok(routes
        .into_axum_router()
        .route_layer(from_fn_with_state((engine.clone(), engine.config().limits.request_size), metering::meter))
        .route_service(
            "/grpc.reflection.v1.ServerReflection/{method}",
            current.max_decoding_message_size(SMALL_REQUEST_BYTES),
        )
        .route_service(
            "/grpc.reflection.v1alpha.ServerReflection/{method}",
            alpha.max_decoding_message_size(SMALL_REQUEST_BYTES),
        )
        .route_service("/grpc.health.v1.Health/{method}", health.max_decoding_message_size(SMALL_REQUEST_BYTES)))
}

/// The state that `grpc.health.v1` reports.
pub(super) struct Health(HealthReporter);

impl Health {
    pub(super) async fn serving() -> Health {
        let health = Health(HealthReporter::new());
        health.set(ServingStatus::Serving).await;
        health
    }

    pub(super) async fn stop_serving(&self) {
        self.set(ServingStatus::NotServing).await;
    }

    async fn set(&self, status: ServingStatus) {
        for service in SERVICES {
            self.0.set_service_status(service, status).await;
        }
    }
}
