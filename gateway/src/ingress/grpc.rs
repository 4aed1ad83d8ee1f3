//! The gRPC API, which `proto/api.proto` describes.

use std::convert::Infallible;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use doorbell_core::json::ITEMS_MAX;
use doorbell_core::{Error, throttled};
use doorbell_wire::api::{self, Method, grpc};
use http::request::Parts;
use prost::Message;
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Code, Status};
use tower::service_fn;

use super::Ingress;
use super::keys::Access;
use crate::service::Verbatim;

/// Answers calls until `stop`. It then tells callers to reconnect, and ends when they have left.
pub async fn serve(listener: TcpListener, ingress: Ingress, stop: impl Future<Output = ()>) {
    if ingress.options.get().grpc_api.insecure {
        tracing::warn!("grpc_api.insecure is set, so whoever reaches the port can call the API");
    }
    let service = service_fn(move |request| {
        let ingress = ingress.clone();
        async move { Ok::<_, Infallible>(respond(&ingress, request).await) }
    });
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let server = Server::builder().max_concurrent_streams(CALLS_PER_CONNECTION_MAX);
    if let Err(error) = server.serve_with_incoming_shutdown(service, incoming, stop).await {
        tracing::error!(%error, "the gRPC API has stopped");
    }
}

/// Answers the calls that the old process passes on after an upgrade. No port serves it. A body is
/// a bare message, and an error is in the headers.
pub fn passed_routes(ingress: Ingress) -> Router {
    let answer = async |State(ingress), head, body| {
        let answering =
            async { call(&ingress, &head, &authenticate(&ingress, &head)?, body).await };
        answering.await.map_or_else(Status::into_http, IntoResponse::into_response)
    };
    let route = post(answer).layer(DefaultBodyLimit::disable());
    Router::new().route(&format!("{SERVICE_PATH}{{method}}"), route).with_state(ingress)
}

async fn respond(ingress: &Ingress, request: http::Request<Body>) -> http::Response<Body> {
    let (head, body) = request.into_parts();
    let access = match authenticate(ingress, &head) {
        Ok(access) => access,
        Err(status) => return status.into_http(),
    };
    let service = service_fn(|request: tonic::Request<Bytes>| {
        let answering = call(ingress, &head, &access, request.into_inner());
        async { answering.await.map(tonic::Response::new) }
    });
    let limit = ingress.executor.options.get().limits.request_body_size;
    let request = http::Request::from_parts(head.clone(), body);
    Grpc::new(Verbatim).max_decoding_message_size(limit).unary(service, request).await
}

fn authenticate(ingress: &Ingress, head: &Parts) -> Result<Access, Status> {
    ingress.options.get().grpc_access(&head.headers).ok_or_else(|| {
        ingress.count_wrong_key();
        throttled!(info, "refused a call without the key in grpc_api.key");
        Status::unauthenticated("send the metadata `authorization: apikey KEY`")
    })
}

async fn call(
    ingress: &Ingress,
    head: &Parts,
    access: &Access,
    body: Bytes,
) -> Result<Vec<u8>, Status> {
    let name = head.uri.path().strip_prefix(SERVICE_PATH).unwrap_or_default();
    let method = Method::ALL.iter().find(|method| method.names().1 == name);
    if method.is_none() && name != "Batch" {
        return Err(Status::unimplemented("no such method"));
    }
    if let Some(method) = method {
        access.check(method.names().0).map_err(|it| Status::permission_denied(it.cause))?;
    }
    let items = grpc::count_items(&body, if method.is_some() { 0 } else { 2 });
    if items > ITEMS_MAX {
        let cause = format!("over {ITEMS_MAX} commands, channels and tags in all");
        return Err(Status::invalid_argument(cause));
    }
    let _charge = (ingress.charge(body.len(), items))
        .map_err(|_| Status::resource_exhausted("this node is at limits.partial_input_bytes"))?;
    let _inside = match ingress.executor.gate.enter(head, &body).await {
        Ok(inside) => inside,
        Err(answer) => return read_passed(answer).await,
    };
    let decoded = match method {
        Some(&method) => method.decode(&body).map(|command| (vec![method], vec![command])),
        None => api::decode_batch(&body),
    };
    let (methods, commands) = decoded.map_err(|error| {
        ingress.metrics.api_invalid.inc();
        Status::invalid_argument(error.to_string())
    })?;
    let mut results = (ingress.execute(commands, access).await)
        .map_err(|_| Status::resource_exhausted("events come faster than they can be delivered"))?;
    let Some(method) = method else {
        return Ok(api::batch_response(methods, results).encode_to_vec());
    };
    let by_status = ingress.options.get().grpc_api.error_mode.is_by_status(&head.headers);
    match results.remove(0) {
        Err(error) if by_status => Err(status_of(error)),
        result => Ok(method.response(result).encode_to_vec()),
    }
}

async fn read_passed(answer: Response) -> Result<Vec<u8>, Status> {
    let (head, body) = answer.into_parts();
    match (Status::from_header_map(&head.headers), to_bytes(body, usize::MAX).await) {
        (Some(status), _) => Err(status),
        (None, Ok(message)) if head.status.is_success() => Ok(message.into()),
        _ => Err(Status::unavailable("the process that took over is gone, or has no gRPC")),
    }
}

fn status_of(error: Error) -> Status {
    let code = match error.code {
        102 | 104 => Code::NotFound,
        106..=108 => Code::InvalidArgument,
        112 => Code::OutOfRange,
        _ => Code::Internal,
    };
    let message = error.message.clone();
    Status::with_details(code, message, grpc::error_details(code.into(), error).into())
}

const SERVICE_PATH: &str = "/centrifugal.centrifugo.api.CentrifugoApi/";
const CALLS_PER_CONNECTION_MAX: u32 = 256;
