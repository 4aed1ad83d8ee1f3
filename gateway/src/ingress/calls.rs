//! What the routes for backends share: reading a body within the memory budget, running its
//! commands, and the HTTP status for a failure.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use doorbell_core::limit::{Budget, Charge};
use doorbell_core::{Command, CommandResult, Error, Outcome};
use futures_util::TryStreamExt;
use http::{StatusCode, header};
use tokio::time::timeout;

use super::Ingress;
use super::keys::Access;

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

    /// Runs `commands`, once the hub has room for more events. A call that is refused for lack of
    /// room has done nothing, so it is safe to repeat.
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

pub(super) fn status_of(error: &Error) -> StatusCode {
    match error.code {
        102 | 104 => StatusCode::NOT_FOUND,
        106..=108 => StatusCode::BAD_REQUEST,
        111 => StatusCode::TOO_MANY_REQUESTS,
        112 => StatusCode::RANGE_NOT_SATISFIABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

type Result<T> = std::result::Result<T, Rejection>;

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

/// Shorter than the timeouts of callers, so that they hear the 429.
pub(super) const ROOM_WAIT_MAX: Duration = Duration::from_secs(1);
/// The memory that one command or channel takes while it is parsed, checked, answered and encoded.
const COMMAND_BYTES: usize = 768;
