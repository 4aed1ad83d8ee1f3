//! The gRPC API, which `proto/api.proto` describes.

mod wire;

use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes};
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

async fn respond(commands: &Commands, request: http::Request<Body>) -> http::Response<Body> {
    let settings = commands.node().settings.get();
    let config = &settings.config.grpc_api;
    let offered = metadata(&request, "authorization").strip_prefix(b"apikey ").unwrap_or_default();
    let is_key = !offered.is_empty() && bool::from(offered.ct_eq(config.key.expose().as_bytes()));
    if !config.insecure && !is_key {
        commands.node().metrics.count_refusal("api_key");
        throttled!(info, "refused a call without the key in grpc_api.key");
        return Status::unauthenticated("send the metadata `authorization: apikey KEY`")
            .into_http();
    }
    let by_status = config.error_mode == ErrorMode::Transport
        || metadata(&request, "x-centrifugo-error-mode") == b"transport";
    let method = request.uri().path().strip_prefix(SERVICE_PATH).unwrap_or_default();
    let decoder = wire::Request::decoder(method);
    if decoder.is_none() && method != "Batch" {
        return Status::unimplemented("no such method").into_http();
    }
    let call = service_fn(|request: tonic::Request<Bytes>| async move {
        let body = request.get_ref();
        let items = wire::count_items(body, if decoder.is_some() { 0 } else { 2 });
        if items > ITEMS_MAX {
            let cause = format!("over {ITEMS_MAX} commands, channels and tags in all");
            return Err(Status::invalid_argument(cause));
        }
        let _charge = api::charge(commands, body.len(), items).map_err(|_| {
            Status::resource_exhausted("this node is at limits.partial_input_bytes")
        })?;
        let response = match decoder {
            Some(decoder) => single(commands, decoder, request.into_inner(), by_status).await?,
            None => batch(commands, request.into_inner()).await?,
        };
        Ok::<_, Status>(tonic::Response::new(response))
    });
    let limit = settings.config.limits.request_body_size;
    Grpc::new(Verbatim).max_decoding_message_size(limit).unary(call, request).await
}

fn metadata<'a>(request: &'a http::Request<Body>, name: &str) -> &'a [u8] {
    request.headers().get(name).map_or(&[], |value| value.as_bytes())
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
