//! The HTTP API.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use http::{StatusCode, header};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::command::{self, Answer, Command, Commands, Method};
use crate::ops::throttled;
use crate::protocol::{Error, from_json_object};

pub fn routes(commands: Commands) -> Router {
    let body_bytes_max = commands.node().settings.get().config.limits.request_body_size;
    let single = |router: Router<Commands>, &method: &Method| {
        let handler = move |State(commands), body| call(commands, method, body);
        router.route(&format!("/api/{}", method.name()), post(handler))
    };
    (Method::ALL.iter().fold(Router::new(), single))
        .route("/api/batch", post(batch))
        .route_layer(middleware::from_fn_with_state(commands.clone(), require_key))
        .layer(DefaultBodyLimit::max(body_bytes_max))
        .with_state(commands)
}

async fn require_key(State(commands): State<Commands>, request: Request, next: Next) -> Response {
    if commands.node().settings.get().api_key.admits(request.uri(), request.headers()) {
        return next.run(request).await;
    }
    commands.node().metrics.count_refusal("api_key");
    throttled!(info, path = ?request.uri().path(), "refused a call without the key in http_api.key");
    StatusCode::UNAUTHORIZED.into_response()
}

async fn call(commands: Commands, method: Method, body: Bytes) -> Result<Response, Rejection> {
    let command = method.parse(&body).map_err(|error| undecodable(&commands, error))?;
    let answer = execute(&commands, vec![command]).await?.remove(0);
    Ok(json(&command::Response::from(answer)))
}

async fn batch(State(commands): State<Commands>, body: Bytes) -> Result<Response, Rejection> {
    #[derive(Deserialize)]
    struct Batch {
        #[serde(default)]
        commands: Vec<Command>,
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

    let batch: Batch = from_json_object(&body).map_err(|error| undecodable(&commands, error))?;
    let methods: Vec<_> = batch.commands.iter().map(Command::method).collect();
    let answers = execute(&commands, batch.commands).await?;
    let replies: Vec<_> =
        methods.into_iter().zip(answers).map(|(method, answer)| Reply(method, answer)).collect();
    Ok(json(&BTreeMap::from([("replies", replies)])))
}

/// Waits a while for room. A call that is refused has done nothing, so it is safe to repeat.
async fn execute(commands: &Commands, requests: Vec<Command>) -> Result<Vec<Answer>, Rejection> {
    let metrics = &commands.node().metrics;
    if timeout(ROOM_WAIT_MAX, commands.room()).await.is_err() {
        metrics.api_throttled.inc();
        return Err(Rejection::Behind);
    }
    let answers = commands.execute(requests).await;
    let errors = answers.iter().flat_map(command::errors);
    metrics
        .api_invalid
        .inc_by(errors.filter(|error| error.code != Error::INTERNAL.code).count() as u64);
    Ok(answers)
}

fn undecodable(commands: &Commands, error: serde_json::Error) -> Rejection {
    commands.node().metrics.api_invalid.inc();
    Rejection::Undecodable(error)
}

fn json(value: &impl Serialize) -> Response {
    let body = serde_json::to_vec(value).expect("an answer is plain data");
    ([(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"))], body)
        .into_response()
}

enum Rejection {
    Undecodable(serde_json::Error),
    Behind,
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        match self {
            Self::Undecodable(error) => {
                (StatusCode::BAD_REQUEST, format!("cannot decode the JSON body: {error}\n"))
                    .into_response()
            }
            Self::Behind => {
                let text = "events are coming in faster than they can be delivered\n";
                (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], text).into_response()
            }
        }
    }
}

/// Shorter than the timeouts of callers, so that they hear the 429.
const ROOM_WAIT_MAX: Duration = Duration::from_secs(1);
