//! The HTTP API.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::door::Inside;
use super::legacy;
use crate::command::{self, Answer, BatchEntry, Command, Commands, Method};
use crate::config::ErrorMode;
use crate::limit::{Budget, Charge};
use crate::ops::throttled;
use crate::protocol::{Error, Reader};

pub fn routes(commands: Commands) -> Router {
    let settings = commands.node().settings.get();
    let prefix = &settings.config.http_api.handler_prefix;
    if settings.config.http_api.disabled {
        return Router::new();
    }
    let add = |router: Router<Commands>, &method: &Method| {
        router.route(&format!("{prefix}/{}", method.name()), post(move |call| single(method, call)))
    };
    (Method::ALL.iter().fold(Router::new(), add))
        .route(&format!("{prefix}/batch"), post(batch))
        .route(&format!("{prefix}/shed"), post(shed))
        .route(prefix, post(call_legacy))
        .with_state(commands)
}

/// A request that has shown the key. No handler can get at a body without one.
struct Call {
    commands: Commands,
    /// Errors are to be told by the status, and not in the body of a success.
    by_status: bool,
    body: Bytes,
    _held: (Charge, Inside),
}

/// Counts `bytes` of a call's body, and its `items` as they are parsed and answered.
pub(super) fn charge(commands: &Commands, bytes: usize, items: usize) -> Result<Charge, Rejection> {
    let node = commands.node();
    let budget = node.limits.budget(true, &node.settings.get().config.limits);
    let bytes = 2 * bytes + items * COMMAND_BYTES;
    if bytes > Budget::SMALL_BYTES && budget.is_tight() {
        node.metrics.api_throttled.inc();
        return Err(Rejection::Full);
    }
    Ok(budget.charge(bytes))
}

impl FromRequest<Commands> for Call {
    type Rejection = Response;

    async fn from_request(request: Request, commands: &Commands) -> Result<Self, Response> {
        let (settings, headers) = (commands.node().settings.get(), request.headers());
        if !settings.api_key.admits(request.uri(), headers) {
            commands.node().metrics.count_refusal("api_key");
            throttled!(info, path = ?request.uri().path(), "refused a call without the key in http_api.key");
            return Err(
                (StatusCode::UNAUTHORIZED, "send http_api.key in X-API-Key\n").into_response()
            );
        }
        let by_status = settings.config.http_api.error_mode == ErrorMode::Transport
            || headers.get("x-centrifugo-error-mode").is_some_and(|mode| mode == "transport");
        let limit = settings.config.limits.request_body_size;
        let (head, body) = request.into_parts();
        let (body, charge) =
            read_body(commands, body, limit).await.map_err(IntoResponse::into_response)?;
        let inside = commands.node().door.enter(&head, &body).await?;
        Ok(Self { commands: commands.clone(), by_status, body, _held: (charge, inside) })
    }
}

/// It is charged as it comes, since its length may not be given.
async fn read_body(
    commands: &Commands,
    body: Body,
    limit: usize,
) -> Result<(Bytes, Charge), Rejection> {
    let (mut stream, mut whole) = (body.into_data_stream(), Vec::new());
    let mut held = charge(commands, 0, 0)?;
    while let Some(piece) = stream.try_next().await.map_err(|_| Rejection::Cut)? {
        let length = whole.len() + piece.len();
        if length > limit {
            return Err(Rejection::TooLarge);
        }
        drop(held);
        held = charge(commands, length, 0)?;
        match whole.is_empty() {
            true => whole = piece.into(),
            false => whole.extend_from_slice(&piece),
        }
    }
    Ok((whole.into(), held))
}

async fn single(
    method: Method,
    Call { commands, by_status, body, _held }: Call,
) -> Result<Response, Rejection> {
    let reader = Reader::default();
    let command = method.parse(&body, &reader).map_err(|error| undecodable(&commands, error))?;
    let _charge = charge(&commands, 0, reader.items())?;
    Ok(match execute(&commands, vec![command]).await?.remove(0) {
        Err(error) if by_status => (status_of(&error), json(&error)).into_response(),
        answer => json(&command::Response::from(answer)),
    })
}

async fn call_legacy(Call { commands, body, _held, .. }: Call) -> Result<Response, Rejection> {
    let mut lines = Vec::new();
    let mut runnable = Vec::new();
    let reader = Reader::default();
    let entries = legacy::parse(&body, &reader).map_err(|error| undecodable(&commands, error))?;
    let _charge = charge(&commands, 0, reader.items())?;
    for (id, command) in entries {
        lines.push((id, command.map(|command| runnable.push(command))));
    }
    let mut answers = execute(&commands, runnable).await?.into_iter();
    let line = |(id, parsed): (u32, Result<(), Error>)| {
        legacy::encode(id, parsed.and_then(|()| answers.next().expect("every command is answered")))
    };
    let lines: Result<Vec<_>, _> = lines.into_iter().map(line).collect();
    Ok(encoded(lines.map(|lines| lines.join("\n").into_bytes())))
}

async fn batch(Call { commands, body, _held, .. }: Call) -> Result<Response, Rejection> {
    #[derive(Deserialize)]
    struct Batch<'a> {
        #[serde(borrow)]
        commands: Option<Vec<BatchEntry<'a>>>,
    }
    /// The outcome under its method's name, or the error under `error`.
    struct Reply(Option<Method>, Answer);
    impl Serialize for Reply {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match &self.1 {
                Ok(outcome) => {
                    serializer.collect_map(self.0.map(|method| (method.name(), outcome)))
                }
                Err(error) => serializer.collect_map([("error", error)]),
            }
        }
    }

    let reader = Reader::default();
    let parse =
        |batch: Batch| batch.commands.iter().flatten().map(|entry| entry.parse(&reader)).collect();
    let requests: Vec<Command> = reader
        .read_familiar(&body)
        .and_then(parse)
        .map_err(|error| undecodable(&commands, error))?;
    let _charge = charge(&commands, 0, reader.items())?;
    let methods: Vec<_> = requests.iter().map(Command::method).collect();
    let answers = execute(&commands, requests).await?;
    let replies: Vec<_> =
        methods.into_iter().zip(answers).map(|(method, answer)| Reply(method, answer)).collect();
    Ok(json(&BTreeMap::from([("replies", replies)])))
}

/// This is for the node that is called, and so is no command that a bus or a batch could carry.
async fn shed(Call { commands, body, .. }: Call) -> Result<Response, Rejection> {
    #[derive(Deserialize)]
    struct Shed {
        percent: f64,
        seconds: f64,
    }
    let Shed { percent, seconds } =
        Reader::default().read_strictly(&body).map_err(|error| undecodable(&commands, error))?;
    if !(0.0..=100.0).contains(&percent) || !(0.0..=SHED_SECONDS_MAX).contains(&seconds) {
        let cause =
            format!("percent must be from 0 to 100, and seconds from 0 to {SHED_SECONDS_MAX}");
        return Ok(json(&command::Response::Error(Error::bad_request().because(cause))));
    }
    let node = commands.node();
    node.shedding.start(percent / 100.0, Duration::from_secs_f64(seconds));
    tracing::info!(percent, seconds, "shedding clients");
    let clients = (node.metrics.connections.get() as f64 * percent / 100.0).round() as u64;
    Ok(json(&serde_json::json!({"result": {"clients": clients}})))
}

/// Waits a while for room. A call that is refused has done nothing, so it is safe to repeat.
pub(super) async fn execute(
    commands: &Commands,
    requests: Vec<Command>,
) -> Result<Vec<Answer>, Rejection> {
    // A reactor may have started this call, and only publishing is sure to be quick enough for it.
    if !requests
        .iter()
        .all(|request| matches!(request, Command::Publish(_) | Command::Broadcast(_)))
    {
        tokio::task::yield_now().await;
    }
    let metrics = &commands.node().metrics;
    if timeout(ROOM_WAIT_MAX, commands.room()).await.is_err() {
        metrics.api_throttled.inc();
        return Err(Rejection::Behind);
    }
    let answers = commands.execute(requests).await;
    let errors = answers.iter().flat_map(command::errors);
    metrics.api_invalid.inc_by(errors.filter(|error| !error.is_internal()).count() as u64);
    Ok(answers)
}

fn undecodable(commands: &Commands, error: serde_json::Error) -> Rejection {
    commands.node().metrics.api_invalid.inc();
    Rejection::Undecodable(error)
}

pub(super) fn status_of(error: &Error) -> StatusCode {
    match error.code {
        102 | 104 => StatusCode::NOT_FOUND,
        106..=108 => StatusCode::BAD_REQUEST,
        111 => StatusCode::TOO_MANY_REQUESTS,
        112 => StatusCode::RANGE_NOT_SATISFIABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

fn json(value: &impl Serialize) -> Response {
    encoded(serde_json::to_vec(value))
}

fn encoded(body: serde_json::Result<Vec<u8>>) -> Response {
    match body {
        Ok(body) => ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], body)
            .into_response(),
        Err(_) => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "a client's info is binary, which JSON cannot hold\n",
        )
            .into_response(),
    }
}

pub(super) enum Rejection {
    Undecodable(serde_json::Error),
    Behind,
    Full,
    TooLarge,
    Cut,
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        match self {
            Self::Undecodable(error) => {
                (StatusCode::BAD_REQUEST, format!("cannot decode the JSON body: {error}\n"))
                    .into_response()
            }
            Self::TooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, "the body is over limits.request_body_size\n")
                    .into_response()
            }
            Self::Cut => (StatusCode::BAD_REQUEST, "the body was cut short\n").into_response(),
            Self::Behind | Self::Full => {
                let text = match self {
                    Self::Full => "this node is at limits.partial_input_bytes\n",
                    _ => "events are coming in faster than they can be delivered\n",
                };
                (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], text).into_response()
            }
        }
    }
}

/// Shorter than the timeouts of callers, so that they hear the 429.
pub(super) const ROOM_WAIT_MAX: Duration = Duration::from_secs(1);
/// A command or a channel as it is parsed, checked, answered and encoded.
const COMMAND_BYTES: usize = 768;
/// A day.
const SHED_SECONDS_MAX: f64 = 86_400.0;
