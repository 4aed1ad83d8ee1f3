//! What happens at each limit, and that those who keep within them do not notice.

mod accounting;
mod admission;
mod descriptors;
mod fanout;
mod greed;
mod input;
mod memory;
mod slow;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::raw::{self, FIN, PING, frame};
use crate::support::*;

/// A gateway whose one reactor has the whole of each budget. The internal port keeps a test's own
/// calls out of the limits and counters.
fn gateway(mut settings: Value) -> Gateway {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    settings["runtime.reactors"] = 1.into();
    settings["http_server.internal_port"] = 0.into();
    Gateway::with(settings)
}

/// Sends an upgrade request, and leaves the answer unread.
fn knock(gateway: &Gateway, user: &str) -> Raw {
    let mut client = Raw::connect(gateway.address);
    client.send(raw::upgrade(&token::of(user)));
    client
}

/// A token for `user` that also grants the channel `all`.
fn member_token(user: &str) -> String {
    token::with(json!({"sub": user, "channels": ["all"]}))
}

/// Event `number`, padded to `bytes`.
fn numbered(number: usize, bytes: usize) -> String {
    format!("{number:0bytes$}")
}

fn closed(reason: &str) -> String {
    format!("doorbell_closed_total{{reason=\"{reason}\"}}")
}

fn refused(reason: &str) -> String {
    format!("doorbell_refused_total{{reason=\"{reason}\"}}")
}

/// Asserts that the answer is `status`, with a time to come back and a cause that names `limit`.
#[track_caller]
fn assert_turned_away(response: &raw::Response, status: u16, limit: &str) {
    assert_eq!(response.status, status, "{response:?}");
    let seconds: u8 = response.header("retry-after").expect("Retry-After").parse().unwrap();
    assert!((1..=5).contains(&seconds), "{response:?}");
    assert_contains(&response.body, limit);
}

#[track_caller]
fn assert_answers_ping(client: &mut Raw) {
    client.send(frame(FIN | PING, "there?")).expect_pong("there?");
}
