//! `StreamDelegate`, the way of nearly every token. It sends each event in the bytes that the journal was given, which
//! the generated server cannot do.

use axum::body::Body;
use axum::extract::State;
use bytes::{BufMut, Bytes};
use futures_util::TryStreamExt;
use tonic::codec::{BufferSettings, CompressionEncoding, EncodeBuf, Encoder};
use tonic::server::Grpc;
use tonic::{Request, Response, Status};
use tonic_prost::ProstDecoder;

use super::split;
use crate::delegation::Engine;
use crate::proto::DelegateRequest;
use crate::proto::codec;

pub(super) const PATH: &str = "/baton.v1.DelegationService/StreamDelegate";

pub(super) async fn serve(
    State(engine): State<Engine>,
    call: http::Request<Body>,
) -> http::Response<tonic::body::Body> {
    let mut grpc = Grpc::new(Verbatim)
        .accept_compressed(CompressionEncoding::Gzip)
        .max_decoding_message_size(engine.config().limits.request_size.0);
    let method = tower::service_fn(|request: Request<DelegateRequest>| async {
        let (origin, request) = split(request);
        Ok(Response::new(engine.stream_encoded(origin, request).await?.err_into::<Status>()))
    });
    grpc.server_streaming(method, call).await
}

/// Writes messages that are encoded already.
struct Verbatim;

impl tonic::codec::Codec for Verbatim {
    type Encode = Bytes;
    type Decode = DelegateRequest;
    type Encoder = Verbatim;
    type Decoder = ProstDecoder<DelegateRequest>;

    fn encoder(&mut self) -> Verbatim {
        Verbatim
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::new(codec::buffers())
    }
}

impl Encoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        codec::buffers()
    }
}
