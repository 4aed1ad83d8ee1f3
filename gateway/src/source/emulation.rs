//! `/emulation`: the commands of a client whose stream goes only one way.

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, StatusCode, header};
use prost::Message;

use crate::command::{Command, Commands};
use crate::protocol::api::Emulation;
use crate::protocol::{from_json_object, payload};
use crate::transport::{BINARY, allow_origin};

/// The reactor has checked the origin, and answered any preflight.
pub fn routes(commands: Commands) -> Router {
    let settings = commands.node().settings.get();
    let config = &settings.config;
    if !config.has_emulation() {
        return Router::new();
    }
    let route = post(emulate).layer(DefaultBodyLimit::max(config.emulation.max_request_body_size));
    Router::new().route(&config.emulation.handler_prefix, route).with_state(commands)
}

async fn emulate(State(commands): State<Commands>, head: Parts, body: Bytes) -> Response {
    let _inside = match commands.node().door.enter(&head, &body).await {
        Ok(inside) => inside,
        Err(answer) => return answer,
    };
    let mut response = match decode(&head.headers, body) {
        None => (StatusCode::BAD_REQUEST, "the body is not an emulation request\n").into_response(),
        // An unknown session gets the same answer as a known one, so that none can be guessed.
        Some(request) => {
            match commands.execute(vec![Command::Emulate(Box::new(request))]).await.remove(0) {
                Ok(_) => StatusCode::NO_CONTENT.into_response(),
                Err(error) => (super::api::status_of(&error), error.cause).into_response(),
            }
        }
    };
    allow_origin(response.headers_mut(), head.headers.get(header::ORIGIN));
    response
}

fn decode(headers: &HeaderMap, body: Bytes) -> Option<Emulation> {
    let request = if headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == BINARY) {
        Emulation::decode(body).ok()?
    } else {
        // In JSON the commands are inside a string.
        let request: Emulation = from_json_object(&body).ok()?;
        Emulation { data: serde_json::from_slice::<String>(&request.data).ok()?.into(), ..request }
    };
    Some(Emulation { b64data: payload::to_base64(&request.data), data: Bytes::new(), ..request })
}
