//! The gRPC API, which `proto/api.proto` describes.

mod wire;

use std::convert::Infallible;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::{Buf, BufMut, Bytes};
use http::request::Parts;
use prost::Message;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::Grpc;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Code, Status};
use tower::service_fn;

use super::api;
use crate::command::{Answer, Command, Commands};
use crate::config::ErrorMode;
use crate::ops::throttled;
use crate::protocol::{Error, ITEMS_MAX};

/// Answers calls until `stop`. It then tells callers to reconnect, and ends when they have left.
pub async fn serve(listener: TcpListener, commands: Commands, stop: impl Future<Output = ()>) {
    if commands.node().settings.get().config.grpc_api.insecure {
        tracing::warn!("grpc_api.insecure is set, so whoever reaches the port can call the API");
    }
    let service = service_fn(move |request| {
        let commands = commands.clone();
        async move { Ok::<_, Infallible>(respond(&commands, request).await) }
    });
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let server = Server::builder().max_concurrent_streams(CALLS_PER_CONNECTION_MAX);
    if let Err(error) = server.serve_with_incoming_shutdown(service, incoming, stop).await {
        tracing::error!(%error, "the gRPC API has stopped");
    }
}

/// For the calls that the process before this one has let in, and passes on. No port serves it. A
/// body is a bare message, and a failure is told by the headers.
pub fn passed_routes(commands: Commands) -> Router {
    let answer = async |State(commands), head, body| match call(&commands, &head, body).await {
        Ok(message) => message.into_response(),
        Err(status) => status.into_http(),
    };
    let route = post(answer).layer(DefaultBodyLimit::disable());
    Router::new().route(&format!("{SERVICE_PATH}{{method}}"), route).with_state(commands)
}

async fn respond(commands: &Commands, request: http::Request<Body>) -> http::Response<Body> {
    let (settings, (head, body)) = (commands.node().settings.get(), request.into_parts());
    let config = &settings.config.grpc_api;
    let offered = metadata(&head, "authorization").strip_prefix(b"apikey ").unwrap_or_default();
    let is_key = !offered.is_empty() && bool::from(offered.ct_eq(config.key.expose().as_bytes()));
    if !config.insecure && !is_key {
        commands.node().metrics.count_refusal("api_key");
        throttled!(info, "refused a call without the key in grpc_api.key");
        return Status::unauthenticated("send the metadata `authorization: apikey KEY`")
            .into_http();
    }
    let service = service_fn(|request: tonic::Request<Bytes>| {
        let answering = call(commands, &head, request.into_inner());
        async { answering.await.map(tonic::Response::new) }
    });
    let limit = settings.config.limits.request_body_size;
    let request = http::Request::from_parts(head.clone(), body);
    Grpc::new(Verbatim).max_decoding_message_size(limit).unary(service, request).await
}

async fn call(commands: &Commands, head: &Parts, body: Bytes) -> Result<Vec<u8>, Status> {
    let method = head.uri.path().strip_prefix(SERVICE_PATH).unwrap_or_default();
    let decoder = wire::Request::decoder(method);
    if decoder.is_none() && method != "Batch" {
        return Err(Status::unimplemented("no such method"));
    }
    let items = wire::count_items(&body, if decoder.is_some() { 0 } else { 2 });
    if items > ITEMS_MAX {
        let cause = format!("over {ITEMS_MAX} commands, channels and tags in all");
        return Err(Status::invalid_argument(cause));
    }
    let _charge = api::charge(commands, body.len(), items)
        .map_err(|_| Status::resource_exhausted("this node is at limits.partial_input_bytes"))?;
    let _inside = match commands.node().door.enter(head, &body).await {
        Ok(inside) => inside,
        Err(answer) => return read_passed(answer).await,
    };
    let by_status = commands.node().settings.get().config.grpc_api.error_mode
        == ErrorMode::Transport
        || metadata(head, "x-centrifugo-error-mode") == b"transport";
    match decoder {
        Some(decoder) => single(commands, decoder, body, by_status).await,
        None => batch(commands, body).await,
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

fn metadata<'a>(head: &'a Parts, name: &str) -> &'a [u8] {
    head.headers.get(name).map_or(&[], |value| value.as_bytes())
}

async fn single(
    commands: &Commands,
    decoder: wire::Decoder,
    body: Bytes,
    by_status: bool,
) -> Result<Vec<u8>, Status> {
    let request = decoder(body).map_err(|error| undecodable(commands, error))?;
    match execute(commands, vec![Some(request)]).await?.remove(0) {
        Err(error) if by_status => Err(status_of(&error)),
        answer => Ok(wire::Response::from(answer).encode_to_vec()),
    }
}

async fn batch(commands: &Commands, body: Bytes) -> Result<Vec<u8>, Status> {
    let batch = wire::Batch::decode(body).map_err(|error| undecodable(commands, error))?;
    let requests: Vec<_> = batch.commands.into_iter().map(|entry| entry.request).collect();
    let slots: Vec<_> =
        requests.iter().map(|request| request.as_ref().map(wire::Request::slot)).collect();
    let answers = execute(commands, requests).await?;
    let replies = slots.into_iter().zip(answers).map(|(slot, answer)| match answer {
        Ok(outcome) => {
            wire::Reply { error: None, result: slot.map(|slot| slot(wire::encode(outcome))) }
        }
        Err(error) => wire::Reply { error: Some(error), result: None },
    });
    Ok(wire::Replies { replies: replies.collect() }.encode_to_vec())
}

/// `None` is an entry of a batch that names no method of ours.
async fn execute(
    commands: &Commands,
    requests: Vec<Option<wire::Request>>,
) -> Result<Vec<Answer>, Status> {
    let (mut checks, mut runnable) = (Vec::new(), Vec::new());
    for request in requests {
        let command = request.map_or(Ok(Command::Unknown), Command::try_from);
        checks.push(command.map(|command| runnable.push(command)));
    }
    let Ok(answers) = api::execute(commands, runnable).await else {
        return Err(Status::resource_exhausted("events come faster than they can be delivered"));
    };
    let mut answers = answers.into_iter();
    let mut next = |()| answers.next().expect("every command is answered");
    Ok(checks.into_iter().map(|check| check.and_then(&mut next)).collect())
}

fn undecodable(commands: &Commands, error: prost::DecodeError) -> Status {
    commands.node().metrics.api_invalid.inc();
    Status::invalid_argument(error.to_string())
}

fn status_of(error: &Error) -> Status {
    let code = match error.code {
        102 | 104 => Code::NotFound,
        106..=108 => Code::InvalidArgument,
        112 => Code::OutOfRange,
        _ => Code::Internal,
    };
    let details =
        vec![wire::Any { type_url: ERROR_TYPE.into(), value: error.encode_to_vec().into() }];
    let rich = wire::RichStatus { code: code.into(), message: error.message.clone(), details };
    Status::with_details(code, &error.message, rich.encode_to_vec().into())
}

/// Leaves messages as bytes, so that one service serves every method.
struct Verbatim;

impl Codec for Verbatim {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}

const SERVICE_PATH: &str = "/centrifugal.centrifugo.api.CentrifugoApi/";
const ERROR_TYPE: &str = "type.googleapis.com/centrifugal.centrifugo.api.Error";
const CALLS_PER_CONNECTION_MAX: u32 = 256;
