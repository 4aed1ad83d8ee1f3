//! The router's routes, apart from the API's.

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{HeaderMap, StatusCode, Uri, header};

use crate::command::Commands;
use crate::{source, status};

/// What the public port serves besides its clients.
pub fn public(commands: Commands) -> Router {
    let headers = [
        (header::CONTENT_TYPE, "text/javascript; charset=utf-8"),
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    ];
    let client = get((headers, include_str!("../../../client/doorbell.js")));
    source::emulation::routes(commands).route("/doorbell.js", client)
}

/// The routes for operators, which move to the internal port if there is one.
pub fn internal(commands: Commands) -> Router {
    Router::new()
        .route("/health", get(async || ([(header::CONTENT_TYPE, "application/json")], "{}")))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .with_state(commands.clone())
        .merge(status::routes(commands))
}

async fn ready(State(commands): State<Commands>) -> (StatusCode, String) {
    match commands.node().health.objection() {
        Some(objection) => (StatusCode::SERVICE_UNAVAILABLE, format!("{objection}\n")),
        None => (StatusCode::OK, "ready\n".into()),
    }
}

async fn metrics(State(commands): State<Commands>, uri: Uri, headers: HeaderMap) -> Response {
    let node = commands.node();
    let settings = node.settings.get();
    let config = &settings.config;
    let open = config.prometheus.enabled || config.http_server.separate_internal_port().is_some();
    if !open && !settings.api_key.admits(&uri, &headers) {
        let text = "send the API key, or set prometheus.enabled or http_server.internal_port\n";
        return (StatusCode::UNAUTHORIZED, text).into_response();
    }
    let metrics = &node.metrics;
    metrics.channels.set(node.hub.channels() as i64);
    metrics.pending_event_bytes.set(node.hub.pending_bytes() as i64);
    metrics.partial_input_bytes.set(node.limits.input.bytes() as i64);
    metrics.stranger_bytes.set(node.limits.strangers.bytes() as i64);
    metrics.reply_bytes.set(node.limits.replies.bytes() as i64);
    let configured = Some(config.client.connection_limit).filter(|&limit| limit > 0);
    let clients_max = node.limits.descriptors.clients_max().min(configured.unwrap_or(usize::MAX));
    metrics.connections_max.set(clients_max as i64);
    metrics.count_descriptors(node.limits.descriptors.sockets());
    metrics.webhook_calls_in_flight.set(node.outbound.calls_in_flight() as i64);
    metrics.revocations.set(node.revocations.count() as i64);
    let expiry = settings.tls.as_ref().map_or(0, |tls| tls.validity.expiry_unix_seconds());
    metrics.tls_certificate_expiry_timestamp_seconds.set(expiry);
    metrics.reactors.set(config.runtime.reactors.get() as i64);
    metrics.ping_interval_seconds.set(config.client.ping_interval.as_secs_f64());
    ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.render()).into_response()
}

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
