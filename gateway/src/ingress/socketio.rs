//! The POSTs by which a Socket.IO client sends its packets while it polls.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{Response, Result};
use axum::routing::post;
use bytes::Bytes;
use doorbell_core::{Command, Error, Forward};
use doorbell_wire::options::WebSocket;
use doorbell_wire::socketio::{accepted, session_of, unknown_session};
use http::header;
use http::request::Parts;

use crate::service::Executor;

/// The reactor has checked the origin and the query, and answered any preflight.
pub fn routes(executor: Arc<Executor>, options: &WebSocket) -> Router {
    if !options.enabled {
        return Router::new();
    }
    let (route, path) = (
        post(pass_on).layer(DefaultBodyLimit::max(options.message_size_limit)),
        &options.handler_prefix,
    );
    Router::new().route(path, route.clone()).route(&format!("{path}/"), route).with_state(executor)
}

async fn pass_on(executor: State<Arc<Executor>>, head: Parts, body: Bytes) -> Result<Response> {
    let _inside = executor.gate.enter(&head, &body).await?;
    let forward = Forward::to(&session_of(head.uri.query().unwrap_or_default()), body, false);
    let origin = head.headers.get(header::ORIGIN);
    let response = match executor.execute_one(Command::Forward(forward.into())).await {
        Ok(_) => accepted(origin),
        Err(error) if error.code == Error::not_found().code => unknown_session(origin),
        Err(error) => {
            let mut response = accepted(origin).map(|_| error.cause.clone().into());
            *response.status_mut() = super::calls::status_of(&error);
            response
        }
    };
    Ok(response.map(Body::from))
}
