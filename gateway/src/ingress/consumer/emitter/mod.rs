//! What Socket.IO's emitters and servers publish on Redis.
//!
//! Redis keeps nothing of it, so every node hears all of it and keeps it for a moment. One node
//! leads: it carries the messages out, and publishes marks that say how far it has come. When the
//! marks stop, another goes on from the last. Marks and messages reach all nodes in one order, so
//! "the third after this mark" is an id on which they agree, and an overlap repeats no event.

mod backlog;
mod commands;
mod msgpack;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use backlog::{Backlog, Item, Mark};
use doorbell_cluster::redis::{Commands, Connector};
use doorbell_core::{Command, is_name};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::intake::{Intake, Message};
use super::{Emitted, RECONNECT_DELAY, Reader, SILENCE_MAX, answer};
use crate::ingress::Ingress;

/// Stands where a consumer's name does.
pub const NAME: &str = "socketio.redis";

pub struct Emitter {
    connector: Connector,
    key: String,
    backlog: Mutex<Backlog>,
    /// For marks. It is there while the subscription is.
    link: Mutex<Option<Arc<Commands>>>,
    heard: Notify,
}

impl Emitter {
    pub fn new(Emitted { servers, key }: &Emitted) -> Result<Self> {
        ensure!(is_name(key, "-_.:/@{}"), "key must be letters, digits and any of -_.:/@{{}}");
        let (backlog, link, heard) = Default::default();
        Ok(Self { connector: Connector::new(servers)?, key: key.clone(), backlog, link, heard })
    }

    /// Fills the backlog from now on. It waits a moment, until it is sure to have missed nothing.
    pub async fn listen(self: Arc<Self>, ingress: Ingress, is_first: bool) {
        let (emitter, intake) = (self.clone(), Intake::new(NAME.into(), 0, ingress));
        tokio::spawn(async move {
            let mut is_first = is_first;
            loop {
                let Err(error) = emitter.hear(&intake.ingress, std::mem::take(&mut is_first)).await;
                *emitter.link.lock() = None;
                emitter.backlog.lock().note_break();
                intake.count_failure(&doorbell_cluster::cause_of(&error));
                sleep(RECONNECT_DELAY.mul_f64(0.5 + fastrand::f64())).await;
            }
        });
        let until_whole = async {
            while !self.backlog.lock().is_whole() {
                self.heard.notified().await;
            }
        };
        let _ = timeout(2 * MARK_INTERVAL, until_whole).await;
    }

    async fn hear(&self, ingress: &Ingress, is_first: bool) -> Result<Infallible> {
        let (link, key) = (Arc::new(answer(self.connector.connect()).await?), &self.key);
        let mut subscriber = answer(link.subscriber()).await?;
        // Socket.IO's servers count a channel's subscribers, and wait for an answer from each.
        // Those of a pattern are not counted.
        for pattern in [format!("{key}#*"), format!("{key}-request#/#"), self.marks_channel()] {
            answer(subscriber.psubscribe(pattern)).await?;
        }
        let (node, peers) = (&ingress.executor.shared.ids.node, &ingress.executor.peers);
        if is_first {
            self.backlog.lock().begin_as_leader(node);
        }
        self.publish(&link, &Mark::new(node, None)).await?;
        *self.link.lock() = Some(link.clone());
        let (mut messages, mut last_heard) = (subscriber.into_on_message(), Instant::now());
        loop {
            let Ok(message) = timeout(SILENCE_MAX / 4, messages.next()).await else {
                ensure!(last_heard.elapsed() < SILENCE_MAX, "the broker does not answer");
                self.publish(&link, &Mark::new(node, None)).await?;
                continue;
            };
            let message = message.context("Redis has closed the connection")?;
            let (channel, body) = (message.get_channel_name(), message.get_payload_bytes());
            if channel != self.marks_channel() {
                self.backlog.lock().add_message(
                    channel.ends_with("-request#/#") && !channel.starts_with(&format!("{key}#")),
                    body,
                );
            } else if let Ok(mark) = serde_json::from_slice::<Mark>(body) {
                // Another site's nodes may be on this Redis too, and do this site's work as well.
                let is_ours = mark.node == *node || peers.others().contains(&mark.node);
                self.backlog.lock().add_mark(mark, is_ours, node);
            }
            last_heard = Instant::now();
            self.heard.notify_one();
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Carries out what is first in the backlog. Returns whether the other nodes should hear of it at once.
    async fn lead(&self, intake: &mut Intake, node: &str) -> Result<bool> {
        let (options, batch) = (intake.options(), self.backlog.lock().first());
        if let Some((id, Item::Break { is_start })) = batch.first() {
            let resync = intake.ingress.executor.execute_one(Command::ResyncAll).await;
            resync
                .map_err(|error| anyhow::anyhow!(error.cause))
                .context("the engine takes nothing")?;
            if !is_start {
                intake.count_gap("no node heard Redis, or this one fell too far behind it");
            }
            self.backlog.lock().finish(id, node);
            return Ok(true);
        }
        let message = |(id, item): &(String, Item)| match item {
            Item::Message { is_request, body } => Some(Message {
                id: id.clone(),
                commands: commands::read(*is_request, body, &options),
            }),
            _ => None,
        };
        let messages: Vec<_> = batch.iter().filter_map(message).collect();
        let first_left = messages.get(intake.deliver(messages.clone()).await?.len());
        let done: Vec<_> =
            batch.iter().take_while(|(id, _)| first_left.is_none_or(|it| it.id != *id)).collect();
        // A node that gets nothing done makes no marks, and so gives way.
        match done.last() {
            Some((id, _)) => self.backlog.lock().finish(id, node),
            None => return Ok(false),
        }
        Ok(done.iter().any(|(_, item)| !matches!(item, Item::Progress)))
    }

    async fn publish(&self, link: &Commands, mark: &Mark) -> Result<()> {
        let mark = serde_json::to_vec(mark)?;
        answer(link.query(redis::cmd("PUBLISH").arg(self.marks_channel()).arg(mark))).await
    }

    fn marks_channel(&self) -> String {
        format!("{}-doorbell#", self.key)
    }
}

#[async_trait]
impl Reader for Emitter {
    async fn read(&self, intake: &mut Intake) -> Result<Infallible> {
        let executor = intake.ingress.executor.clone();
        let (node, mut last_mark, mut is_logged) =
            (&executor.shared.ids.node, Instant::now(), false);
        loop {
            let link = self.link.lock().clone();
            let leads =
                self.backlog.lock().is_turn_of(node, &executor.peers.others(), link.is_some());
            let is_news = leads && self.lead(intake, node).await?;
            let (is_empty, is_whole, done) = {
                let backlog = self.backlog.lock();
                (backlog.is_empty(), backlog.is_whole(), backlog.done())
            };
            if is_whole && !std::mem::replace(&mut is_logged, true) {
                tracing::info!(consumer = NAME, "consuming");
            }
            let is_due = is_news || (is_empty && last_mark.elapsed() >= MARK_INTERVAL);
            if let Some(link) = link.filter(|_| leads && is_due) {
                last_mark = Instant::now();
                self.publish(&link, &Mark::new(node, Some(done))).await?;
            }
            if is_empty || !leads {
                let _ = timeout(MARK_INTERVAL / 4, self.heard.notified()).await;
            }
        }
    }
}

/// How often a leader with nothing to do shows that it is there.
const MARK_INTERVAL: Duration = Duration::from_millis(400);
