//! Which routes there are, and which port serves each.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{HeaderMap, StatusCode, Uri, header};

use crate::app::{Gateway, status};
use crate::ingress::{api, emulation, ingest, logout, socketio};

/// What the public port serves besides its clients, and what moves to an internal port if there is one.
pub fn public_and_internal(gateway: &Arc<Gateway>) -> (Router, Router) {
    let (config, ingress) = (&gateway.settings.get().config, &gateway.ingress);
    let headers = [
        (header::CONTENT_TYPE, "text/javascript; charset=utf-8"),
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
    ];
    let empty_object = get(async || ([(header::CONTENT_TYPE, "application/json")], "{}"));
    let mut public = emulation::routes(ingress.executor.clone(), &config.endpoints)
        .merge(socketio::routes(ingress.executor.clone(), &config.endpoints.socketio))
        .merge(logout::routes(ingress.clone(), gateway.backend.clone()))
        .route("/doorbell.js", get((headers, include_str!("../../../../client/doorbell.js"))));
    if config.init.enabled {
        public = public.route(&config.init.handler_prefix, empty_object.clone());
    }
    let internal = Router::new()
        .route(&config.health.handler_prefix, empty_object.with_state(()))
        .route("/ready", get(ready))
        .route(&config.prometheus.handler_prefix, get(metrics))
        .with_state(gateway.clone())
        .merge(status::routes(gateway.clone()));
    let for_backends = api::routes(ingress.clone()).merge(ingest::routes(ingress.clone()));
    match config.http_api.external {
        true => (public.merge(for_backends), internal),
        false => (public, internal.merge(for_backends)),
    }
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> (StatusCode, String) {
    match gateway.objection() {
        Some(objection) => (StatusCode::SERVICE_UNAVAILABLE, format!("{objection}\n")),
        None => (StatusCode::OK, "ready\n".into()),
    }
}

async fn metrics(State(gateway): State<Arc<Gateway>>, uri: Uri, headers: HeaderMap) -> Response {
    let config = &gateway.settings.get().config;
    let open = config.prometheus.enabled || config.http_server.separate_internal_port().is_some();
    if !open && !config.http_api.has_full_access(&uri, &headers) {
        let text = "send the API key, or set prometheus.enabled or http_server.internal_port\n";
        return (StatusCode::UNAUTHORIZED, text).into_response();
    }
    ([(header::CONTENT_TYPE, OPEN_METRICS)], gateway.render_metrics()).into_response()
}

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
