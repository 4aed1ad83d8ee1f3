//! What a backend can ask for, checked and carried out the same way whatever source it came by.

mod publish;
mod relay;
mod request;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep;

use crate::bus::Bus;
use crate::node::Node;
use crate::protocol::Error;

pub use relay::subjects;
pub use request::{Command, Method, PublishRequest};

/// Carries out commands.
#[derive(Clone)]
pub struct Commands {
    node: Arc<Node>,
    /// Set where commands are to be sent to every node, this one included, rather than run here.
    relay: Option<Arc<Bus>>,
}

impl Commands {
    pub fn new(node: Arc<Node>, relay: Option<Arc<Bus>>) -> Self {
        Self { node, relay }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Runs `commands` in order, and answers each.
    pub async fn execute(&self, commands: Vec<Command>) -> Vec<Answer> {
        self.publish_all(commands).await
    }

    /// Completes when the reactors have room for more events.
    pub async fn room(&self) {
        let limit = self.node.settings.get().config.limits.pending_event_bytes;
        while self.node.hub.pending_bytes() >= limit {
            // Only an overloaded node gets here. Looking again costs less than having every
            // reactor signal every event that it finishes.
            sleep(ROOM_CHECK_INTERVAL).await;
        }
    }
}

pub type Answer = Result<Outcome, Error>;

/// The result of a command that succeeded.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Done {},
    Broadcast { responses: Vec<Response> },
}

/// An answer, as the API writes it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Result(Outcome),
    Error(Error),
}

impl From<Answer> for Response {
    fn from(answer: Answer) -> Self {
        answer.map_or_else(Self::Error, Self::Result)
    }
}

/// The errors in an answer, those of a broadcast's single channels included.
pub fn errors(answer: &Answer) -> impl Iterator<Item = &Error> {
    let responses = match answer {
        Ok(Outcome::Broadcast { responses }) => &responses[..],
        _ => &[],
    };
    answer.as_ref().err().into_iter().chain(responses.iter().filter_map(
        |response| match response {
            Response::Error(error) => Some(error),
            Response::Result(_) => None,
        },
    ))
}

const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(1);
