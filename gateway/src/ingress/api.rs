//! The HTTP API.

use std::time::Duration;

use axum::Router;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use doorbell_core::json::Reader;
use doorbell_core::limit::Charge;
use doorbell_core::{Error, throttled};
use doorbell_wire::api::{self, Method, legacy};
use doorbell_wire::schema;
use http::{HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize};

use super::Ingress;
use super::calls::{Rejection, status_of};
use super::keys::{Access, SHED};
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
        let by_status = options.http_api.error_mode.is_by_status(&head.headers);
        let limit = ingress.executor.options.get().limits.request_body_size;
        let (body, charge) =
            ingress.read_body(body, limit).await.map_err(IntoResponse::into_response)?;
        let inside = ingress.executor.gate.enter(&head, &body).await?;
        Ok(Self { ingress: ingress.clone(), access, by_status, body, _held: (charge, inside) })
    }
}

impl Call {
    /// Parses the body, and charges the memory budget for the items in it.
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

/// Asks this node to close a share of its clients. It concerns only the node that is called, so it
/// is not a `Command`, which a bus or a batch could carry.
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

fn json(value: &impl Serialize) -> Response {
    encoded(serde_json::to_vec(value))
}

fn encoded(body: serde_json::Result<Vec<u8>>) -> Response {
    let binary = "a client's info is binary, which JSON cannot hold\n";
    let body = body.map(|body| ([(header::CONTENT_TYPE, JSON)], body));
    body.map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, binary)).into_response()
}

type Result<T, E = Rejection> = std::result::Result<T, E>;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// A day.
const SHED_SECONDS_MAX: f64 = 86_400.0;
