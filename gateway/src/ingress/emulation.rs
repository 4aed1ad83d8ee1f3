//! `/emulation`: the commands of a client whose stream goes only one way.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response, Result};
use axum::routing::post;
use bytes::Bytes;
use doorbell_core::Command;
use doorbell_wire::centrifugo::read_emulation;
use doorbell_wire::http::{BINARY, allow_origin};
use doorbell_wire::options::Endpoints;
use http::request::Parts;
use http::{StatusCode, header};

use crate::service::Executor;

/// The reactor has checked the origin, and answered any preflight.
pub fn routes(executor: Arc<Executor>, endpoints: &Endpoints) -> Router {
    if !endpoints.has_emulation() {
        return Router::new();
    }
    let route =
        post(emulate).layer(DefaultBodyLimit::max(endpoints.emulation.max_request_body_size));
    Router::new().route(&endpoints.emulation.handler_prefix, route).with_state(executor)
}

async fn emulate(executor: State<Arc<Executor>>, head: Parts, body: Bytes) -> Result<Response> {
    let _inside = executor.gate.enter(&head, &body).await?;
    let is_binary = head.headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == BINARY);
    let mut response = match read_emulation(&body, is_binary) {
        None => (StatusCode::BAD_REQUEST, "the body is not an emulation request\n").into_response(),
        // An unknown session gets the same answer as a known one, so that none can be guessed.
        Some(forward) => match executor.execute_one(Command::Forward(forward.into())).await {
            Ok(_) => StatusCode::NO_CONTENT.into_response(),
            Err(error) => (super::calls::status_of(&error), error.cause).into_response(),
        },
    };
    allow_origin(response.headers_mut(), head.headers.get(header::ORIGIN));
    Ok(response)
}
