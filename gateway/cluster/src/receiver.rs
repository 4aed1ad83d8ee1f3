//! What the broker brings, taken in order: events, commands and gaps.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, bail};
use bytes::Bytes;
use doorbell_core::hub::Batch;
use doorbell_core::options::{Current, Options};
use doorbell_core::session::Shared;
use doorbell_core::{Command, EventId, Publish, clock, shortened, throttled};
use doorbell_wire::api::json;
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::node::{ChannelOnly, NodeMessage};
use futures_util::FutureExt;
use prost::Message;

use crate::cause::into_anyhow;
use crate::link::Signal;
use crate::peers::BrokerPeers;
use crate::reports::Reports;
use crate::{Coalescer, MemoryLog, Metrics, record, slices, wait_for_room};

pub struct Receiver {
    peers: Arc<BrokerPeers>,
    coalescer: Arc<Coalescer>,
    reports: Arc<Reports>,
    shared: Arc<Shared>,
    options: Current<Options>,
    metrics: Arc<Metrics>,
    was_ever_up: bool,
}

/// The first two subjects of a plain bus carry the JSON that any publisher may send. Every other
/// subject carries records.
const PUBLISHES: usize = 0;
pub const COMMANDS: usize = 1;

impl Receiver {
    pub fn new(
        peers: Arc<BrokerPeers>,
        coalescer: Arc<Coalescer>,
        reports: Arc<Reports>,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (shared, options) = (peers.local.shared.clone(), peers.local.options.clone());
        Self { peers, coalescer, reports, shared, options, metrics, was_ever_up: false }
    }

    pub async fn run(mut self) {
        let (shared, is_bus, mut signals) = (self.shared.clone(), self.peers.is_bus(), Vec::new());
        loop {
            self.peers.link.queue.receive(&mut signals).await;
            wait_for_room(&shared.hub, &self.options).await;
            // Events are gathered, so that the reactors are woken once for a run of them.
            let (mut hub, mut publishes) = (shared.hub.batch(), Vec::new());
            let options = &self.options.get();
            for (signal, order) in signals.drain(..) {
                let was_event = match &signal {
                    Signal::Message(PUBLISHES, body) if is_bus => {
                        let mut commands = Vec::new();
                        json::parse_publishes(body, |command| commands.push(command));
                        for command in commands {
                            self.check(command, order, options, &mut publishes).await;
                        }
                        Ok(true)
                    }
                    Signal::Message(subject, body) if !is_bus || *subject > COMMANDS => {
                        // A join or a leave must not overtake the publishes that were gathered.
                        if !publishes.is_empty() {
                            self.append(std::mem::take(&mut publishes)).await;
                        }
                        if !self.peers.changing.is_empty() {
                            self.peers
                                .changing
                                .settle(&record::channel_of(body).unwrap_or_default())
                                .await;
                        }
                        deliver(body, &mut hub, &self.peers.local.memory, &self.coalescer)
                    }
                    _ => Ok(false),
                };
                let done = match was_event {
                    Ok(false) => {
                        hub = shared.hub.batch();
                        self.append(std::mem::take(&mut publishes)).await;
                        self.handle(signal, order, options).await
                    }
                    other => other.map(drop),
                };
                done.unwrap_or_else(|error| self.refuse(&format!("{error:#}")));
            }
            drop(hub);
            self.append(publishes).await;
        }
    }

    /// Anyone may publish on a bus, so each node checks what arrives.
    async fn check(
        &self,
        command: Command,
        order: u64,
        options: &Options,
        checked: &mut Vec<Publish>,
    ) {
        match &command {
            Command::Invalid(error) => self.refuse(&error.cause),
            Command::Resync(channel) => self.tell_of_refusal(channel, options, checked).await,
            _ => {}
        }
        let Some((channels, content)) = command.publishes() else { return };
        for (index, channel) in channels.iter().enumerate() {
            match Publish::new(channel, content, options) {
                // Every node must give it the same id, so one that was drawn here will not do.
                Ok(publish) if publish.id.is_some() && content.idempotency_key.is_empty() => {
                    let relayed = content.relayed_ids.get(index).and_then(|it| EventId::parse(it));
                    let id = relayed.unwrap_or_else(|| self.reports.derive_id(&publish, order));
                    checked.push(Publish { id: Some(id), ..publish })
                }
                Ok(publish) => checked.push(publish),
                Err(error) => {
                    self.refuse(&error.cause);
                    self.tell_of_refusal(channel, options, checked).await;
                }
            }
        }
    }

    /// A publisher on the bus gets no answer when its event is refused. So the channel's members
    /// are told to resync instead, after the events in `before`.
    async fn tell_of_refusal(&self, channel: &str, options: &Options, before: &mut Vec<Publish>) {
        if let Ok(resync) = Command::Resync(channel.into()).checked(options, 0) {
            self.append(std::mem::take(before)).await;
            drop(self.peers.local.apply(resync));
        }
    }

    async fn append(&self, publishes: Vec<Publish>) {
        for slice in slices(&publishes) {
            wait_for_room(&self.shared.hub, &self.options).await;
            if !self.peers.changing.is_empty() {
                for publish in slice {
                    self.peers.changing.settle(&publish.channel).await;
                }
            }
            self.coalescer.append_here(slice);
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Anything but an event.
    async fn handle(&mut self, signal: Signal, order: u64, options: &Options) -> Result<()> {
        let (hub, is_bus) = (&self.shared.hub, self.peers.is_bus());
        match signal {
            Signal::Message(COMMANDS, body) if is_bus => {
                let (command, mut publishes) = (json::parse_envelope(&body), Vec::new());
                if command.publishes().is_some() {
                    self.check(command, order, options, &mut publishes).await;
                    self.append(publishes).await;
                    return Ok(());
                }
                let checked =
                    command.checked(options, clock::unix_seconds()).map_err(into_anyhow)?;
                let work = self.peers.apply_from_bus(checked, record::digest(&body), order);
                // Nobody waits for it, so only a failure that is known at once is reported.
                work.now_or_never().transpose().map_err(into_anyhow)?;
            }
            Signal::Message(_, body) => match record::node_message(&body)? {
                (sender, Body::Request(request)) => self.peers.receive(sender, request).await,
                (sender, Body::News(news)) => self.reports.receive(&sender, news),
                (_, Body::Held(event)) => self.coalescer.hear_held(event)?,
                _ => bail!("a message between nodes is out of place"),
            },
            Signal::MaybeRepeated(PUBLISHES, body) if is_bus => {
                json::parse_publishes(&body, |command| {
                    command.publishes().iter().flat_map(|it| it.0).for_each(|name| hub.resync(name))
                });
            }
            // A command that is carried out twice changes nothing more.
            Signal::MaybeRepeated(..) if is_bus => {}
            Signal::MaybeRepeated(_, body) => hub.resync(&record::channel_of(&body)?),
            // The gap comes before readiness, so that no client let in afterwards is told of it.
            Signal::Up if self.peers.link.has_met_nodes().await => {
                self.handle_gap().await;
                self.come_up();
            }
            Signal::Up => {}
            Signal::Resumed => {
                self.peers.resume_after_upgrade();
                self.come_up();
            }
            Signal::Gap => self.handle_gap().await,
            Signal::Down => self.set_listening(false),
        }
        Ok(())
    }

    fn come_up(&mut self) {
        if !std::mem::replace(&mut self.was_ever_up, true) {
            tokio::spawn(self.peers.clone().keep_catching_up());
        }
        self.set_listening(true);
    }

    async fn handle_gap(&self) {
        self.coalescer.handle_gap();
        self.peers.catch_up_on_gap().await;
        if self.peers.is_bus() {
            self.peers.local.memory.forget_histories();
        }
        self.shared.hub.report_gap();
        if self.was_ever_up || self.shared.limits.descriptors.clients() > 0 {
            self.metrics.bus_gaps.inc();
            throttled!(warn, "messages on the bus may have been lost; clients will be told");
        }
    }

    fn set_listening(&self, is_listening: bool) {
        self.peers.is_listening.store(is_listening, SeqCst);
        self.metrics.bus_up.set(is_listening.into());
    }

    fn refuse(&self, cause: &str) {
        self.metrics.bus_invalid.inc();
        throttled!(warn, cause = shortened(cause), "refused a request from the bus");
    }
}

/// If the record is an event, hands it to this node's members of its channel and returns true. Most
/// events have no member here, and are not decoded.
fn deliver(
    record: &Bytes,
    hub: &mut Batch,
    memory: &MemoryLog,
    coalescer: &Coalescer,
) -> Result<bool> {
    let (position, body) = record::split(record)?;
    let ChannelOnly { channel, coalescing } = ChannelOnly::decode(body.clone())?;
    let channel = str::from_utf8(&channel)?;
    let is_repeat = coalescing
        .as_ref()
        .is_some_and(|it| memory.first_result(channel, &it.idempotency_key).is_some());
    if !channel.is_empty() && hub.is_heard(channel) {
        let mut message = NodeMessage::decode(&body[..])?;
        let key = std::mem::take(&mut message.idempotency_key);
        let kind = record::into_event(message, position.offset)?.kind;
        if key.is_empty() || memory.remember_key(channel, key, None) {
            hub.publish(channel, position.epoch, || kind);
        }
    }
    if let Some(coalescing) = coalescing {
        coalescer.hear_event(channel, position, coalescing, is_repeat);
    }
    // A record with no message at all is a mark that a store keeps for itself.
    Ok(!channel.is_empty() || body.is_empty())
}
