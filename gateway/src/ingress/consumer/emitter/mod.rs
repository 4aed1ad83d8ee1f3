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
use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use backlog::{Backlog, Item, Mark, TAKEOVER};
use doorbell_cluster::Peers;
use doorbell_cluster::redis::{Commands, Connector};
use doorbell_core::{Command, is_name};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::intake::{Intake, Message};
use super::{Emitted, Reader, SILENCE_MAX, reconnect_delay, with_timeout};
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
    logged: Once,
}

/// What a leader has just done.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// The other nodes should hear of it at once.
    News,
    Idle,
    /// The engine took nothing.
    Stalled,
}

impl Emitter {
    pub fn new(Emitted { servers, key }: &Emitted) -> Result<Self> {
        ensure!(is_name(key, "-_.:/@{}"), "key must be letters, digits and any of -_.:/@{{}}");
        let (backlog, link, heard) = Default::default();
        Ok(Self {
            connector: Connector::new(servers)?,
            key: key.clone(),
            backlog,
            link,
            heard,
            logged: Once::new(),
        })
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
                sleep(reconnect_delay()).await;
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
        let (link, key) = (Arc::new(with_timeout(self.connector.connect()).await?), &self.key);
        let mut subscriber = with_timeout(link.subscriber()).await?;
        // Socket.IO's servers count a channel's subscribers, and wait for an answer from each.
        // Those of a pattern are not counted.
        let (requests, marks) = (format!("{key}-request#/#"), self.marks_channel());
        for pattern in [&format!("{key}#*"), &requests, &marks] {
            with_timeout(subscriber.psubscribe(pattern)).await?;
        }
        let (node, peers) = (&ingress.executor.shared.ids.node, &ingress.executor.peers);
        self.backlog.lock().wait_again();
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
            if channel != marks {
                self.backlog.lock().add_message(channel == requests, body);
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

    /// Carries out what is first in the backlog.
    async fn lead(&self, intake: &mut Intake, node: &str) -> Result<Step> {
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
            return Ok(Step::News);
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
        let Some((last, _)) = done.last() else {
            return Ok(if batch.is_empty() { Step::Idle } else { Step::Stalled });
        };
        self.backlog.lock().finish(last, node);
        Ok(if done.iter().all(|(_, it)| matches!(it, Item::Progress)) {
            Step::Idle
        } else {
            Step::News
        })
    }

    /// Tells the other nodes how far this one has come, if it can.
    async fn mark(&self, node: &str) -> Result<Instant> {
        let (link, done) = (self.link.lock().clone(), self.backlog.lock().done());
        if let Some(link) = link {
            self.publish(&link, &Mark::new(node, Some(done))).await?;
        }
        Ok(Instant::now())
    }

    /// Leads for as long as it is this node's turn.
    async fn keep_leading(&self, intake: &mut Intake, node: &str) -> Result<()> {
        let (peers, mut last_mark, mut step) =
            (intake.ingress.executor.peers.clone(), Instant::now(), Step::Idle);
        while self.is_turn_of(node, &*peers) {
            if last_mark.elapsed() > TAKEOVER && !peers.others().is_empty() {
                self.backlog.lock().step_back();
                break;
            }
            // One step may take long. A node that gets nothing done makes no marks, and so gives way.
            let mut leading = pin!(self.lead(intake, node));
            step = loop {
                match timeout(MARK_INTERVAL, &mut leading).await {
                    Ok(step) => break step?,
                    Err(_) if step == Step::Stalled => {}
                    Err(_) => last_mark = self.mark(node).await?,
                }
            };
            if step == Step::News || (step == Step::Idle && last_mark.elapsed() >= MARK_INTERVAL) {
                last_mark = self.mark(node).await?;
            }
            self.log_once_whole();
            if self.backlog.lock().is_empty() {
                let _ = timeout(MARK_INTERVAL / 4, self.heard.notified()).await;
            }
        }
        Ok(())
    }

    fn is_turn_of(&self, node: &str, peers: &dyn Peers) -> bool {
        let is_subscribed = self.link.lock().is_some();
        self.backlog.lock().is_turn_of(node, &peers.others(), is_subscribed)
    }

    fn log_once_whole(&self) {
        if !self.logged.is_completed() && self.backlog.lock().is_whole() {
            self.logged.call_once(|| tracing::info!(consumer = NAME, "consuming"));
        }
    }

    async fn publish(&self, link: &Commands, mark: &Mark) -> Result<()> {
        let mark = serde_json::to_vec(mark)?;
        with_timeout(link.query(redis::cmd("PUBLISH").arg(self.marks_channel()).arg(mark))).await
    }

    fn marks_channel(&self) -> String {
        format!("{}-doorbell#", self.key)
    }
}

#[async_trait]
impl Reader for Emitter {
    async fn read(&self, intake: &mut Intake) -> Result<Infallible> {
        let executor = intake.ingress.executor.clone();
        loop {
            self.keep_leading(intake, &executor.shared.ids.node).await?;
            self.log_once_whole();
            sleep(MARK_INTERVAL / 8).await;
        }
    }
}

/// How often a leader with nothing to do shows that it is there.
const MARK_INTERVAL: Duration = Duration::from_millis(400);
