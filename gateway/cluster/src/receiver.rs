//! What the broker brings, taken in order: events, commands and gaps.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result};
use doorbell_core::options::{Current, Options};
use doorbell_core::session::Shared;
use doorbell_core::{
    Command, Disconnect, Logout, Publish, Revocation, UserCommand, clock, shortened, throttled,
};
use doorbell_wire::api::json;
use doorbell_wire::schema::node;
use prost::Message;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::link::{Signal, failed};
use crate::peers::BrokerPeers;
use crate::{Metrics, Sink, record, slices, wait_for_room};

pub struct Receiver {
    peers: Arc<BrokerPeers>,
    shared: Arc<Shared>,
    options: Current<Options>,
    metrics: Arc<Metrics>,
    was_ever_up: bool,
    /// The task that reads an engine's revocations again after a gap.
    catching_up: JoinSet<()>,
}

/// The first two subjects of a plain bus carry the JSON that any publisher may send. Every other
/// subject carries records.
const PUBLISHES: usize = 0;
const COMMANDS: usize = 1;

impl Receiver {
    pub fn new(peers: Arc<BrokerPeers>, options: Current<Options>, metrics: Arc<Metrics>) -> Self {
        let (shared, catching_up) = (peers.local.shared.clone(), JoinSet::new());
        Self { peers, shared, options, metrics, was_ever_up: false, catching_up }
    }

    pub async fn run(mut self) {
        let (shared, is_bus, mut signals) = (self.shared.clone(), self.peers.is_bus(), Vec::new());
        loop {
            self.peers.link.queue.receive(&mut signals).await;
            wait_for_room(&shared.hub, &self.options).await;
            // Events are gathered, so that the reactors are woken once for a run of them.
            let (mut hub, mut publishes) = (shared.hub.batch(), Vec::new());
            let options = &self.options.get();
            for signal in signals.drain(..) {
                let was_event = match &signal {
                    Signal::Message(PUBLISHES, body) if is_bus => {
                        json::parse_publishes(body, |it| self.check(it, options, &mut publishes));
                        Ok(true)
                    }
                    Signal::Message(_, body) if !is_bus => record::deliver(body, &mut hub),
                    _ => Ok(false),
                };
                let done = match was_event {
                    Ok(false) => {
                        hub = shared.hub.batch();
                        self.append(std::mem::take(&mut publishes)).await;
                        self.handle(signal, options).await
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
    fn check(&self, command: Command, options: &Options, checked: &mut Vec<Publish>) {
        if let Command::Invalid(error) = &command {
            self.refuse(&error.cause);
        }
        let Some((channels, content)) = command.publishes() else { return };
        for channel in channels {
            match Publish::new(channel, content, options) {
                Ok(publish) => checked.push(publish),
                Err(error) => self.refuse(&error.cause),
            }
        }
    }

    async fn append(&self, publishes: Vec<Publish>) {
        for slice in slices(&publishes) {
            wait_for_room(&self.shared.hub, &self.options).await;
            self.peers.local.memory.append_now(slice);
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Anything but an event.
    async fn handle(&mut self, signal: Signal, options: &Options) -> Result<()> {
        let (hub, is_bus) = (&self.shared.hub, self.peers.is_bus());
        match signal {
            Signal::Message(COMMANDS, body) if is_bus => {
                let (command, mut publishes) = (json::parse_envelope(&body), Vec::new());
                if command.publishes().is_some() {
                    self.check(command, options, &mut publishes);
                    self.append(publishes).await;
                    return Ok(());
                }
                // It is waited for, so that what is published after a subscribe finds its member.
                let checked = command.checked(options, clock::unix_seconds());
                self.peers.local.apply(checked.map_err(cause)?).await.map_err(cause)?;
            }
            Signal::Message(_, body) => {
                let (sender, body) = record::node_message(&body)?;
                self.peers.receive(sender, body).await;
            }
            Signal::MaybeRepeated(PUBLISHES, body) if is_bus => {
                json::parse_publishes(&body, |command| {
                    command.publishes().iter().flat_map(|it| it.0).for_each(|name| hub.resync(name))
                });
            }
            // A command that is carried out twice changes nothing more.
            Signal::MaybeRepeated(..) if is_bus => {}
            Signal::MaybeRepeated(_, body) => hub.resync(&record::channel_of(&body)?),
            Signal::Up => self.come_up(true).await,
            Signal::Resumed => self.come_up(false).await,
            Signal::Gap => self.handle_gap(true),
            Signal::Down => self.set_ready(false),
        }
        Ok(())
    }

    /// The gap is declared before readiness, so that no client let in afterwards is told of it.
    async fn come_up(&mut self, has_gap: bool) {
        self.peers.send_heartbeat(true).await;
        // No client can be let in before the first reading.
        let is_first_reading = !self.shared.revocations.is_complete();
        if is_first_reading {
            restore_revocations(self.peers.clone(), self.options.clone()).await;
        }
        if has_gap {
            self.handle_gap(!is_first_reading);
        }
        self.was_ever_up = true;
        self.set_ready(true);
    }

    fn handle_gap(&mut self, may_lack_revocations: bool) {
        if self.peers.is_bus() {
            self.peers.local.memory.forget_histories();
        } else if may_lack_revocations {
            self.catching_up = JoinSet::new();
            self.catching_up.spawn(restore_revocations(self.peers.clone(), self.options.clone()));
        }
        self.shared.hub.report_gap();
        if self.was_ever_up || self.shared.limits.descriptors.clients() > 0 {
            self.metrics.bus_gaps.inc();
            throttled!(warn, "messages on the bus may have been lost; clients will be told");
        }
    }

    fn set_ready(&self, is_ready: bool) {
        self.peers.is_ready.store(is_ready, SeqCst);
        self.metrics.bus_up.set(is_ready.into());
    }

    fn refuse(&self, cause: &str) {
        self.metrics.bus_invalid.inc();
        throttled!(warn, cause = ?shortened(cause), "refused a request from the bus");
    }
}

/// Takes in what the engine has kept. A user with a revocation that is new to this node may have
/// connections that its disconnect never reached, so they are made to sign in again.
async fn restore_revocations(peers: Arc<BrokerPeers>, options: Current<Options>) {
    let read = async || {
        let store = peers.link.store().map_err(cause)?;
        let records = timeout(READING_MAX, store.revocations(clock::unix_seconds())).await;
        let records = records.context("reading the revocations takes too long")??;
        let decode = |record: Vec<u8>| Ok(node::Revocation::decode(&record[..])?.into());
        records.into_iter().map(decode).collect::<Result<Vec<Revocation>>>()
    };
    let kept = loop {
        match read().await.map_err(failed) {
            Ok(kept) => break kept,
            Err(_) => sleep(RETRY_INTERVAL).await,
        }
    };
    let (shared, options, now) = (&peers.local.shared, options.get(), clock::unix_seconds());
    let is_new = |it: &Revocation| now < it.until && shared.revocations.add(it);
    for Revocation { user, sid, .. } in kept.into_iter().filter(is_new) {
        let sid = Some(sid).filter(|sid| !sid.is_empty());
        let logout = Logout { sid, reason: Disconnect::reconnect(), ..Logout::default() };
        shared.hub.command(&options.personal_channel(&user), UserCommand::disconnect(user, logout));
        tokio::task::coop::consume_budget().await;
    }
    shared.revocations.set_complete(true);
}

fn cause(error: doorbell_core::Error) -> anyhow::Error {
    anyhow::anyhow!(error.cause)
}

const READING_MAX: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
