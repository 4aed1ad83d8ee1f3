//! The status page: its files, which anyone may load, and its data, which needs the API key.
//!
//! The data routes are the page's own and are not a public API. Each has a `~` in its path, which no
//! `handler_prefix` may hold, so no setting can make them collide with another route.

mod figures;
mod page;
mod watch;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;

use doorbell_core::json::from_object;
use doorbell_core::throttled;
use doorbell_wire::api::Method;
use figures::Meter;
use http::request::Parts;
use http::{HeaderValue, StatusCode, Uri, header};
use serde::{Deserialize, Serialize};
use watch::Watches;

use super::Gateway;

struct Status {
    gateway: Arc<Gateway>,
    meter: Meter,
    watches: Arc<Watches>,
}

type Shared = State<Arc<Status>>;
type Refusal = (StatusCode, String);
type Reply = Result<Response, Refusal>;

pub fn routes(gateway: Arc<Gateway>) -> Router {
    let meter = Meter::new(&gateway.net.metrics);
    let status = Arc::new(Status { gateway, meter, watches: Arc::default() });
    let command = |method| post(move |status, head, body| run(status, method, head, body));
    Router::new()
        .route("/status/~connections", command(Method::Connections))
        .route("/status/~journal", command(Method::Journal))
        .route("/status/~watch", post(watch))
        .route("/status/~unwatch", post(unwatch))
        .route("/status/~publish", command(Method::Publish))
        .route("/status/~disconnect", command(Method::Disconnect))
        .route_layer(middleware::from_fn_with_state(status.clone(), require_api))
        .route("/status/~figures", post(figures))
        .route("/status/~nodes", command(Method::Info))
        .route_layer(middleware::from_fn_with_state(status.clone(), require_key))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(middleware::map_response(forbid_reuse))
        .with_state(status)
        .merge(page::routes())
}

async fn require_key(State(status): Shared, request: Request, next: Next) -> Reply {
    let api = &status.gateway.ingress.options.get().http_api;
    // Unlike the API, these routes take no key from the query, which proxies log.
    if api.has_full_access(&Uri::default(), request.headers()) {
        return Ok(next.run(request).await);
    }
    if !api.has_unlimited_key() {
        return Err((StatusCode::FORBIDDEN, "set http_api.key to use the status page".into()));
    }
    // The page first asks without a key, to learn whether it needs one. That is no refusal.
    if ["x-api-key", "authorization"].iter().any(|&name| request.headers().contains_key(name)) {
        status.gateway.ingress.count_wrong_key();
        throttled!(info, "refused the status page a call without the key in http_api.key");
    }
    Err((StatusCode::UNAUTHORIZED, "send the key in http_api.key as X-API-Key".into()))
}

/// Whoever has turned the API off does not expect its key to reach users by another way.
async fn require_api(State(status): Shared, request: Request, next: Next) -> Reply {
    if status.gateway.ingress.options.get().http_api.disabled {
        return Err((StatusCode::FORBIDDEN, "http_api.disabled is set".into()));
    }
    Ok(next.run(request).await)
}

/// No cache may keep users' data. Nor is the connection kept, since after an upgrade it would still
/// lead to the old process.
async fn forbid_reuse(mut response: Response) -> Response {
    response.headers_mut().extend([
        (header::CACHE_CONTROL, HeaderValue::from_static("no-store")),
        (header::CONNECTION, HeaderValue::from_static("close")),
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ]);
    response
}

async fn figures(State(status): Shared) -> Response {
    json(&status.meter.read(&status.gateway))
}

async fn run(State(status): Shared, method: Method, head: Parts, body: Bytes) -> Reply {
    let executor = &status.gateway.ingress.executor;
    let _inside = match executor.gate.enter(&head, &body).await {
        Ok(inside) => inside,
        Err(answer) => return Ok(answer),
    };
    let command = method.parse(&body, &Default::default()).map_err(undecodable)?;
    if method == Method::Publish && !executor.shared.hub.has_room(&executor.options.get()) {
        let cause = "events are coming in faster than they can be delivered";
        return Err((StatusCode::TOO_MANY_REQUESTS, cause.into()));
    }
    Ok(json(&method.response(executor.execute_one(command).await)))
}

async fn watch(State(status): Shared, body: Bytes) -> Reply {
    let poll = from_object(&body).map_err(undecodable)?;
    Ok(json(&status.watches.poll(&status.gateway.shared.hub, poll).await?))
}

async fn unwatch(State(status): Shared, body: Bytes) -> Reply {
    #[derive(Deserialize)]
    struct Target {
        id: String,
    }

    let Target { id } = from_object(&body).map_err(undecodable)?;
    status.watches.close(&id);
    Ok(json(&()))
}

fn undecodable(error: serde_json::Error) -> Refusal {
    (StatusCode::BAD_REQUEST, format!("cannot decode the JSON body: {error}"))
}

pub fn json(value: &impl Serialize) -> Response {
    let body = serde_json::to_vec(value).expect("these answers hold no raw payload");
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Room for a watch's longest list of channels, and more than anyone types as a test event.
const BODY_BYTES_MAX: usize = 1 << 20;
