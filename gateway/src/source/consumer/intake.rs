//! From a broker's messages to the engine: in order, once, and past the bad ones.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use tokio::time::sleep;

use super::TAKEOVER;
use crate::command::{self, Command, Commands};
use crate::node::Node;
use crate::ops::throttled;
use crate::protocol::ChannelName;

/// Lasts as long as one connection to a broker.
pub struct Intake {
    pub consumer: String,
    /// The name under which leases are held. It is new at each attempt, so that a node that has
    /// given up competes with the others. After an upgrade, the first is usually the old process's.
    pub holder: String,
    commands: Commands,
    stalled_since: Option<Instant>,
}

pub struct Message {
    /// The same on every delivery, and never used for another message.
    pub id: String,
    /// The error says why the message can never be carried out.
    pub command: Result<Command, String>,
}

impl Intake {
    pub fn new(consumer: String, attempt: u64, commands: Commands) -> Self {
        let holder = format!("{}/{attempt}", commands.node().uid);
        Self { consumer, holder, commands, stalled_since: None }
    }

    pub fn node(&self) -> &Node {
        self.commands.node()
    }

    /// Carries out `messages`, and returns how many, from the first, may be acknowledged. The rest
    /// must be offered again, before any other. Fails once the engine has long taken nothing.
    pub async fn deliver(&mut self, messages: Vec<Message>) -> Result<usize> {
        let mut done = 0;
        for wave in waves(messages) {
            let (ids, commands) = self.prepare(wave);
            let mut answers = self.commands.execute(commands).await.into_iter();
            for (id, parsed) in ids {
                let fault = match parsed {
                    Err(cause) => Some(cause),
                    Ok(()) => {
                        let answer = answers.next().expect("every command is answered");
                        if let Some(error) = command::errors(&answer).find(|e| e.is_internal()) {
                            return self.stall(&error.cause).await.map(|()| done);
                        }
                        command::errors(&answer).next().map(|error| error.cause.clone())
                    }
                };
                match fault {
                    Some(cause) => self.pass(&id, &cause),
                    None => _ = self.node().metrics.consumed.inc(),
                }
                self.stalled_since = None;
                done += 1;
            }
        }
        Ok(done)
    }

    /// Records that the broker has dropped messages that no node had carried out.
    pub fn report_gap(&self, cause: &str) {
        self.node().metrics.consumer_gaps.inc();
        self.node().hub.report_gap();
        throttled!(error, consumer = self.consumer, cause, "messages were lost in the broker");
    }

    fn prepare(&self, wave: Vec<Message>) -> (Vec<Parsed>, Vec<Command>) {
        let (mut ids, mut commands) = (Vec::new(), Vec::new());
        for Message { id, mut command } in wave {
            if let Ok(Command::Publish(request) | Command::Broadcast(request)) = &mut command
                && request.idempotency_key.is_empty()
            {
                // An id may be of any length, and the engine keeps each key for minutes.
                let hash = digest(&SHA256, format!("{}\0{id}", self.consumer).as_bytes());
                request.idempotency_key = BASE64_STANDARD_NO_PAD.encode(&hash.as_ref()[..16]);
            }
            ids.push((id, command.map(|command| commands.push(command))));
        }
        (ids, commands)
    }

    async fn stall(&mut self, cause: &str) -> Result<()> {
        self.node().metrics.consumer_retries.inc();
        let since = self.stalled_since.get_or_insert_with(Instant::now);
        ensure!(since.elapsed() < TAKEOVER, "the engine takes nothing: {cause}");
        sleep(RETRY_DELAY).await;
        Ok(())
    }

    fn pass(&self, id: &str, cause: &str) {
        self.node().metrics.consumer_invalid.inc();
        let [id, cause] = [id, cause].map(|text| &text[..text.floor_char_boundary(LOG_BYTES_MAX)]);
        throttled!(warn, consumer = self.consumer, id, cause, "passed over a bad message");
    }
}

/// A message's id, and whether it gave a command.
type Parsed = (String, Result<(), String>);

/// Cuts `messages` into runs that can go to the engine together. An engine may fail one publish
/// and take the next, so a run names no channel twice, and any other command runs alone.
fn waves(messages: Vec<Message>) -> Vec<Vec<Message>> {
    let mut waves: Vec<Vec<Message>> = Vec::new();
    // The channels of the last wave, while more may join it.
    let mut open: Option<HashSet<ChannelName>> = None;
    for message in messages {
        let channels = match &message.command {
            Ok(Command::Publish(request)) => Some(HashSet::from([request.channel.clone()])),
            Ok(Command::Broadcast(request)) => {
                Some(request.channels.iter().flatten().cloned().collect())
            }
            Ok(_) | Err(_) => None,
        };
        match (waves.last_mut(), &mut open, channels) {
            (Some(wave), Some(taken), Some(channels)) if taken.is_disjoint(&channels) => {
                taken.extend(channels);
                wave.push(message);
            }
            (_, open, channels) => {
                *open = channels;
                waves.push(vec![message]);
            }
        }
    }
    waves
}

const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A parser's error may quote its input, which can be of any size.
const LOG_BYTES_MAX: usize = 200;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Method;

    #[test]
    fn nothing_shares_a_wave_with_what_it_must_follow() {
        let messages = [
            (Method::Publish, r#"{"channel": "a"}"#),
            (Method::Publish, r#"{"channel": "b"}"#),
            (Method::Broadcast, r#"{"channels": ["c", "a"]}"#),
            (Method::Publish, r#"{"channel": "b"}"#),
            (Method::Publish, r#"{"channel": "c"}"#),
            (Method::Disconnect, r#"{"user": "ann"}"#),
            (Method::Publish, r#"{"channel": "d"}"#),
        ]
        .map(|(method, json)| Message {
            id: String::new(),
            command: Ok(method.parse(json.as_bytes(), &Default::default()).unwrap()),
        });
        let lengths: Vec<_> = waves(messages.into()).iter().map(Vec::len).collect();
        assert_eq!(lengths, [2, 2, 1, 1, 1]);
    }
}
