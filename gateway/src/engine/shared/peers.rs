//! Asking every other node something.
//!
//! Nodes agree on nothing and keep nothing for one another. Each greets the rest every so often, only
//! so that an asker knows how many answers to wait for. A node that has died stops answering, so its
//! clients are gone from presence at once.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;

use super::NODES_SUBJECT;
use crate::bus::Bus;
use crate::protocol::api::Report;
use crate::protocol::message::messages;

messages! {
    /// With a question it is one, with `to` it is an answer, and with neither it is a greeting.
    Letter {
        1 from: str,
        2 to: str,
        /// Zero where no answer is wanted.
        3 id: u64,
        /// A command's JSON envelope.
        4 question: raw,
        5 report: Report,
        /// The rest of the report follows.
        6 more: bool,
    }
}

pub struct Peers {
    bus: Arc<Bus>,
    uid: String,
    last_heard: Mutex<HashMap<String, Instant>>,
    open: Mutex<HashMap<u64, mpsc::UnboundedSender<Letter>>>,
}

impl Peers {
    pub fn new(bus: Arc<Bus>, uid: &str) -> Self {
        Self { bus, uid: uid.into(), last_heard: Mutex::default(), open: Mutex::default() }
    }

    pub async fn keep_greeting(&self) {
        loop {
            self.greet().await;
            tokio::time::sleep(GREETING_INTERVAL).await;
            self.last_heard.lock().retain(|_, heard| heard.elapsed() < SILENCE_MAX);
            self.open.lock().retain(|_, asker| !asker.is_closed());
        }
    }

    pub async fn greet(&self) {
        // While the link is down there is nobody to greet.
        let _ = self.send([Letter::default()]).await;
    }

    pub fn known(&self) -> Vec<String> {
        self.last_heard.lock().keys().cloned().collect()
    }

    /// Counts `nodes` as just heard of.
    pub fn introduce(&self, nodes: Vec<String>) {
        self.last_heard.lock().extend(nodes.into_iter().map(|node| (node, Instant::now())));
    }

    /// Has the others carry out a command, and gathers what those that answer in time report.
    pub async fn ask(&self, question: Vec<u8>) -> Result<Vec<Report>> {
        let mut awaited: HashSet<_> = self.last_heard.lock().keys().cloned().collect();
        let (id, (sender, mut answers)) = (fastrand::u64(1..), mpsc::unbounded_channel());
        self.open.lock().insert(id, sender);
        self.send([Letter { id, question: question.into(), ..Letter::default() }]).await?;
        let mut reports = Vec::new();
        let gather = async {
            while !awaited.is_empty()
                && let Some(answer) = answers.recv().await
            {
                reports.extend(answer.report.map(|report| *report));
                if !answer.more {
                    awaited.remove(&answer.from);
                }
            }
        };
        let _ = tokio::time::timeout(ANSWER_WAIT_MAX, gather).await;
        self.open.lock().remove(&id);
        Ok(reports)
    }

    /// Has the others carry out a command, and waits for none.
    pub async fn tell(&self, question: Vec<u8>) -> Result<()> {
        self.send([Letter { question: question.into(), ..Letter::default() }]).await
    }

    /// Takes in a message of the nodes' subject, and returns it if it wants something done.
    pub fn receive(&self, message: Bytes) -> Result<Option<Letter>> {
        let letter = Letter::decode(message)?;
        if letter.from == self.uid {
            return Ok(None);
        }
        let is_new = self.last_heard.lock().insert(letter.from.clone(), Instant::now()).is_none();
        if letter.to == self.uid {
            self.open.lock().get(&letter.id).map(|asker| asker.send(letter));
            return Ok(None);
        }
        // A newcomer is greeted back, so that it need not wait to learn of us.
        Ok((is_new || !letter.question.is_empty()).then_some(letter))
    }

    /// Answers `letter`, in parts that fit the broker's messages.
    pub async fn answer(&self, letter: &Letter, mut report: Report) -> Result<()> {
        if letter.question.is_empty() {
            return self.send([Letter::default()]).await;
        }
        if letter.id == 0 {
            return Ok(());
        }
        let mut parts = Vec::new();
        loop {
            let mut part = Report {
                nodes: take(&mut report.nodes),
                too_large: take(&mut report.too_large),
                ..Report::default()
            };
            let mut bytes = 0;
            while bytes < PART_BYTES {
                bytes += if let Some((client, info)) = report.presence.pop_first() {
                    let bytes = client.len() + info.encoded_len();
                    part.presence.insert(client, info);
                    bytes
                } else if let Some((channel, info)) = report.channels.pop_first() {
                    let bytes = channel.len() + size_of_val(&info);
                    part.channels.insert(channel, info);
                    bytes
                } else {
                    break;
                };
            }
            let more = report != Report::default();
            parts.push(Letter {
                to: letter.from.clone(),
                id: letter.id,
                report: Some(Box::new(part)),
                more,
                ..Letter::default()
            });
            if !more {
                break;
            }
        }
        self.send(parts).await
    }

    async fn send(&self, letters: impl IntoIterator<Item = Letter>) -> Result<()> {
        let messages: Vec<Bytes> = letters
            .into_iter()
            .map(|letter| Letter { from: self.uid.clone(), ..letter }.encode_to_vec().into())
            .collect();
        ensure!(
            messages.iter().all(|message| message.len() <= self.bus.message_bytes_max()),
            "it is too large for the broker"
        );
        self.bus.send(self.bus.subject(NODES_SUBJECT), messages).await
    }
}

const GREETING_INTERVAL: Duration = Duration::from_secs(1);
/// For this long after a node dies, each question waits out [`ANSWER_WAIT_MAX`].
const SILENCE_MAX: Duration = Duration::from_secs(4);
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(1);
/// A quarter of what NATS takes by default.
const PART_BYTES: usize = 256 * 1024;
