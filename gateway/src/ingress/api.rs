//! The HTTP API.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use doorbell_core::json::Reader;
use doorbell_core::limit::{Budget, Charge};
use doorbell_core::{Command, CommandResult, Error, Outcome, throttled};
use doorbell_wire::api::{self, Method, legacy};
use doorbell_wire::schema;
use futures_util::TryStreamExt;
use http::{HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::Ingress;
use super::keys::{Access, SHED};
use super::options::ErrorMode;
use crate::service::Inside;

pub fn routes(ingress: Ingress) -> Router {
    let options = &ingress.options.get().http_api;
    let prefix = &options.handler_prefix;
    if options.disabled {
        return Router::new();
    }
    let add = |router: Router<Ingress>, &method: &Method| {
        let path = format!("{prefix}/{}", method.names().0);
        router.route(&path, post(move |call| single(method, call)))
    };
    (Method::ALL.iter().fold(Router::new(), add))
        .route(&format!("{prefix}/batch"), post(batch))
        .route(&format!("{prefix}/{SHED}"), post(shed))
        .route(prefix, post(call_legacy))
        .with_state(ingress)
}

/// A request that has shown a key. No handler can get at a body without one.
struct Call {
    ingress: Ingress,
    access: Access,
    /// Errors are to be told by the status, and not in the body of a success.
    by_status: bool,
    body: Bytes,
    _held: (Charge, Inside),
}

impl FromRequest<Ingress> for Call {
    type Rejection = Response;

    async fn from_request(request: Request, ingress: &Ingress) -> Result<Self, Response> {
        let (options, (head, body)) = (ingress.options.get(), request.into_parts());
        let Some(access) = options.http_api.access(&head.uri, &head.headers) else {
            ingress.count_wrong_key();
            throttled!(
                info,
                path = head.uri.path(),
                "refused a call without the key in http_api.key"
            );
            let text = "send http_api.key in X-API-Key\n";
            return Err((StatusCode::UNAUTHORIZED, text).into_response());
        };
        let by_status = options.http_api.error_mode == ErrorMode::Transport
            || head.headers.get("x-centrifugo-error-mode").is_some_and(|mode| mode == "transport");
        let limit = ingress.executor.options.get().limits.request_body_size;
        let (body, charge) =
            ingress.read_body(body, limit).await.map_err(IntoResponse::into_response)?;
        let inside = ingress.executor.gate.enter(&head, &body).await?;
        Ok(Self { ingress: ingress.clone(), access, by_status, body, _held: (charge, inside) })
    }
}

impl Call {
    /// Reads the body, and charges for what that made.
    fn parse<T>(
        &self,
        parse: impl FnOnce(&[u8], &Reader) -> serde_json::Result<T>,
    ) -> Result<(T, Charge)> {
        let reader = Reader::default();
        let parsed =
            parse(&self.body, &reader).inspect_err(|_| _ = self.ingress.metrics.api_invalid.inc());
        Ok((parsed.map_err(Rejection::Undecodable)?, self.ingress.charge(0, reader.items())?))
    }
}

impl Ingress {
    /// Counts `bytes` of a call's body, and its `items` as they are parsed and answered.
    pub(super) fn charge(&self, bytes: usize, items: usize) -> Result<Charge> {
        let budget = self.executor.shared.limits.budget(true, &self.executor.options.get().limits);
        let bytes = 2 * bytes + items * COMMAND_BYTES;
        if bytes > Budget::SMALL_BYTES && budget.is_tight() {
            self.metrics.api_throttled.inc();
            return Err(Rejection::Full);
        }
        Ok(budget.charge(bytes))
    }

    /// Waits a while for room. A call that is refused has done nothing, so it is safe to repeat.
    pub(super) async fn execute(
        &self,
        mut commands: Vec<Command>,
        access: &Access,
    ) -> Result<Vec<CommandResult>> {
        access.restrict(&mut commands);
        // A reactor may have started this call, and only publishing is sure to be quick enough for it.
        if commands.iter().any(|command| command.publishes().is_none()) {
            tokio::task::yield_now().await;
        }
        if timeout(ROOM_WAIT_MAX, self.executor.wait_for_room()).await.is_err() {
            self.metrics.api_throttled.inc();
            return Err(Rejection::Behind);
        }
        let results = self.executor.execute(commands).await;
        let errors = results.iter().flat_map(Outcome::errors);
        self.metrics.api_invalid.inc_by(errors.filter(|error| !error.is_internal()).count() as u64);
        Ok(results)
    }

    /// A body is charged as it comes, since its length may not be given.
    pub(super) async fn read_body(&self, body: Body, limit: usize) -> Result<(Bytes, Charge)> {
        let (mut stream, mut whole) = (body.into_data_stream(), Vec::new());
        let mut held = self.charge(0, 0)?;
        while let Some(piece) = stream.try_next().await.map_err(|_| Rejection::Cut)? {
            let length = whole.len() + piece.len();
            if length > limit {
                return Err(Rejection::TooLarge);
            }
            drop(held);
            held = self.charge(length, 0)?;
            match whole.is_empty() {
                true => whole = piece.into(),
                false => whole.extend_from_slice(&piece),
            }
        }
        Ok((whole.into(), held))
    }
}

async fn single(method: Method, call: Call) -> Result<Response> {
    call.access.check(method.names().0).map_err(Rejection::Forbidden)?;
    let (command, _charge) = call.parse(|body, reader| method.parse(body, reader))?;
    Ok(match call.ingress.execute(vec![command], &call.access).await?.remove(0) {
        Err(error) if call.by_status => {
            (status_of(&error), json(&schema::api::Error::from(error))).into_response()
        }
        result => json(&method.response(result)),
    })
}

async fn call_legacy(call: Call) -> Result<Response> {
    let ((labels, commands), _charge) = call.parse(legacy::parse)?;
    let results = call.ingress.execute(commands, &call.access).await?;
    let lines: Result<Vec<_>, _> = labels.into_iter().zip(results).map(legacy::encode).collect();
    Ok(encoded(lines.map(|lines| lines.join("\n").into_bytes())))
}

async fn batch(call: Call) -> Result<Response> {
    let ((methods, commands), _charge) = call.parse(api::json::parse_batch)?;
    Ok(json(&api::batch_response(methods, call.ingress.execute(commands, &call.access).await?)))
}

/// This is for the node that is called, and so is no command that a bus or a batch could carry.
async fn shed(call: Call) -> Result<Response> {
    #[derive(Deserialize)]
    struct Shed {
        percent: f64,
        seconds: f64,
    }
    call.access.check(SHED).map_err(Rejection::Forbidden)?;
    let (Shed { percent, seconds }, _) = call.parse(|body, reader| {
        reader.read(body).and_then(|shed| reader.refuse_unknown().map(|()| shed))
    })?;
    if !(0.0..=100.0).contains(&percent) || !(0.0..=SHED_SECONDS_MAX).contains(&seconds) {
        let cause =
            format!("percent must be from 0 to 100, and seconds from 0 to {SHED_SECONDS_MAX}");
        let error = schema::api::Error::from(Error::invalid(cause));
        return Ok(json(&serde_json::json!({ "error": error })));
    }
    let limits = &call.ingress.executor.shared.limits;
    limits.health.start_shedding(percent / 100.0, Duration::from_secs_f64(seconds));
    tracing::info!(percent, seconds, "shedding clients");
    let clients = (limits.descriptors.clients() as f64 * percent / 100.0).round() as u64;
    Ok(json(&serde_json::json!({"result": {"clients": clients}})))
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
    let binary = "a client's info is binary, which JSON cannot hold\n";
    let body = body.map(|body| ([(header::CONTENT_TYPE, JSON)], body));
    body.map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, binary)).into_response()
}

type Result<T, E = Rejection> = std::result::Result<T, E>;

pub(super) enum Rejection {
    Undecodable(serde_json::Error),
    Forbidden(Error),
    Behind,
    Full,
    TooLarge,
    Cut,
}

impl Rejection {
    pub(super) fn status_and_cause(self) -> (StatusCode, String) {
        let (status, cause) = match self {
            Self::Undecodable(error) => (400, &*format!("cannot decode the JSON body: {error}")),
            Self::Cut => (400, "the body was cut short"),
            Self::Forbidden(ref error) => (403, &*error.cause),
            Self::TooLarge => (413, "the body is over limits.request_body_size"),
            Self::Full => (429, "this node is at limits.partial_input_bytes"),
            Self::Behind => (429, "events are coming in faster than they can be delivered"),
        };
        (StatusCode::from_u16(status).expect("these are real statuses"), cause.into())
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let (status, cause) = self.status_and_cause();
        let retry = (status == 429).then_some([(header::RETRY_AFTER, "1")]);
        (status, retry, cause + "\n").into_response()
    }
}

const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// Shorter than the timeouts of callers, so that they hear the 429.
pub(super) const ROOM_WAIT_MAX: Duration = Duration::from_secs(1);
/// A command or a channel as it is parsed, checked, answered and encoded.
const COMMAND_BYTES: usize = 768;
/// A day.
const SHED_SECONDS_MAX: f64 = 86_400.0;
