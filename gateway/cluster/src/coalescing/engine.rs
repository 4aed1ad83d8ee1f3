//! Coalescing among nodes that share a history.
//!
//! Every node hears every event, so all know which windows are open. An event that finds one open is
//! sent to all nodes and not stored. The node that took a window's first held event stores its last,
//! and if that node dies the others do.
//!
//! A node that is behind may store an event after another node has stored a newer one. When it hears
//! the two in that order, it has the channel told to resync.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use doorbell_core::{
    Coalescing, Command, Content, Error, Position, Publication, Publish, Published, Stamp, journal,
    throttled,
};
use doorbell_wire::schema::client;
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::node::{self, HeldEvent};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::rank::{Rank, stamp_of};
use super::windows::{Key, Windows};
use super::{Coalescer, RELEASES_AT_ONCE, Results, Route, published};
use crate::cause::into_anyhow;
use crate::peers::BrokerPeers;
use crate::{Link, Peers, outage, record};

pub struct Nodes {
    peers: Arc<BrokerPeers>,
    /// The number in the last stamp that this node gave to an event. It is at least the Unix time
    /// in microseconds, so the numbers keep growing after a restart or an upgrade.
    last_number: AtomicU64,
    /// The numbers of the events that this node has sent to be held, until they come back.
    pub(super) awaited: Mutex<BTreeSet<u64>>,
}

/// What becomes of one publish of a batch.
enum Step {
    Answered(Result<Published, Error>),
    Store(Publish),
    Hold(Bytes),
}

impl Route {
    pub(crate) fn of(peers: &Arc<BrokerPeers>) -> Self {
        if peers.is_bus() {
            Self::Bus
        } else {
            Self::Engine(Nodes {
                peers: peers.clone(),
                last_number: 0.into(),
                awaited: Mutex::default(),
            })
        }
    }
}

impl Nodes {
    fn start_awaiting(&self, number: u64) {
        self.still_awaited().insert(number);
    }

    /// Locks `awaited`, and drops the numbers older than [`AWAITING_MAX`]. Their events failed to
    /// be sent, and will never come back.
    fn still_awaited(&self) -> MutexGuard<'_, BTreeSet<u64>> {
        let mut awaited = self.awaited.lock();
        let oldest = journal::now().saturating_sub(AWAITING_MAX.as_micros() as u64);
        while awaited.first().is_some_and(|&number| number < oldest) {
            awaited.pop_first();
        }
        awaited
    }

    /// Has a channel told that its last event may not be the newest.
    fn resync(&self, channel: &str) {
        let (peers, command) = (self.peers.clone(), Command::Resync(channel.into()));
        tokio::spawn(async move {
            while peers.ask(command.clone()).await.is_err_and(|error| error.is_internal()) {
                sleep(RESYNC_RETRY_INTERVAL).await;
            }
        });
    }

    fn is_us(&self, node: u64) -> bool {
        node == digest_of(&self.peers.link)
    }
}

impl Coalescer {
    pub(super) async fn append_to_engine(&self, nodes: &Nodes, batch: &[Publish]) -> Results {
        let steps: Vec<_> =
            self.change(|it| batch.iter().map(|publish| self.decide(it, nodes, publish)).collect());
        let (mut to_store, mut to_hold) = (Vec::new(), Vec::new());
        for step in &steps {
            match step {
                Step::Store(publish) => to_store.push(publish.clone()),
                Step::Hold(record) => to_hold.push(record.clone()),
                Step::Answered(_) => {}
            }
        }
        let (stored, link) = (self.log.append(&to_store).await, &nodes.peers.link);
        let held = match outage(&stored) {
            Some(error) => Err(error),
            None if to_hold.is_empty() => Ok(()),
            None => link.publish(&link.subjects.all_nodes, to_hold).await,
        };
        let mut stored = stored.into_iter().zip(&to_store).map(published);
        let answer = |step| match step {
            Step::Answered(answer) => answer,
            Step::Store(_) => stored.next().expect("every publish is answered"),
            Step::Hold(_) => held.clone().map(|()| Published::default()),
        };
        steps.into_iter().map(answer).collect()
    }

    pub(super) fn awaits_own_event(&self) -> bool {
        matches!(&self.route, Route::Engine(nodes) if !nodes.still_awaited().is_empty())
    }

    /// A node has sent an event for all to hold.
    pub(crate) fn hear_held(&self, event: HeldEvent) -> Result<()> {
        let Route::Engine(nodes) = &self.route else { return Ok(()) };
        let said = event.coalescing.context("a held event has no key")?;
        let publication = event.publication.unwrap_or_default().restore();
        let publication = Publication { wants_delta: event.wants_delta, ..publication };
        let (key, id, rank) = (Key::new(&event.channel, &said.key), publication.id, rank_of(&said));
        let content = Content {
            publication,
            skip_history: event.skip_history,
            idempotency_key: said.idempotency_key,
            version_epoch: said.version_epoch,
            coalesce_key: said.key,
            coalesce_version: said.version,
            ..Content::default()
        };
        let checked = Publish::new(&event.channel, &content.into(), &self.local.options.get());
        let window = Duration::from_millis(said.window_ms);
        let coalescing = Some(Coalescing { window, stamp: rank.stamp });
        let publish = Publish { id, coalescing, ..checked.map_err(into_anyhow)? };
        let is_own = nodes.is_us(said.node);
        self.change(|windows| self.hold(windows, &key, publish, is_own, Instant::now() + SETTLING));
        if is_own {
            nodes.awaited.lock().remove(&said.number);
        }
        Ok(())
    }

    /// An event with a key has come out of the engine. It `is_repeat` if its idempotency key was known.
    pub(crate) fn hear_event(
        &self,
        channel: &str,
        position: Position,
        said: node::Coalescing,
        is_repeat: bool,
    ) {
        let Route::Engine(nodes) = &self.route else { return };
        let (key, rank, now) = (Key::new(channel, &said.key), rank_of(&said), Instant::now());
        let (length, position) =
            (Duration::from_millis(said.window_ms), Some(position).filter(|at| at.offset > 0));
        let is_in_order = self.change(|windows| match said.count {
            1.. => windows.came_out(&key, rank.stamp, said.count, now),
            // Nodes drop a repeat that is not stored.
            0 if is_repeat && position.is_none() => true,
            // The engine does not know the keys of events that were held.
            0 if is_repeat && !windows.holds(&key, &said.idempotency_key) => false,
            0 => windows.pass(&key, rank, length, now, self.bytes_max()).is_some(),
        });
        if !is_in_order && nodes.is_us(said.stored_by) {
            nodes.resync(channel);
        }
        if !said.idempotency_key.is_empty() {
            self.local.memory.remember_key(channel, said.idempotency_key, position);
        }
    }

    pub(super) async fn release_to_engine(&self, nodes: &Nodes) {
        // A process that is ending may hear no more, and so could not tell that a node has died.
        let takes_over = self.is_holding.load(SeqCst);
        let due = self.change(|it| it.take_due(Instant::now(), takes_over, RELEASES_AT_ONCE));
        let (keys, releases): (Vec<_>, Vec<_>) = due.into_iter().unzip();
        let results = self.log.append(&releases).await;
        for ((key, release), result) in keys.iter().zip(&releases).zip(results) {
            match result {
                Err(error) if error.is_internal() => continue,
                Err(error) => {
                    throttled!(warn, cause = error.cause, "the engine refused a held event");
                    nodes.resync(&release.channel);
                }
                Ok(_) => {}
            }
            self.change(|windows| windows.sent(key, stamp_of(release), Instant::now()));
        }
    }

    fn decide(&self, windows: &mut Windows, nodes: &Nodes, publish: &Publish) -> Step {
        let Some(Coalescing { window, .. }) = publish.coalescing else {
            return Step::Store(publish.clone());
        };
        if let Some(first) = self.first_result(publish) {
            return Step::Answered(Ok(first));
        }
        let (link, key, now) = (&nodes.peers.link, Key::of(publish), Instant::now());
        let number = journal::now().max(nodes.last_number.load(SeqCst) + 1);
        nodes.last_number.store(number, SeqCst);
        let stamp = Stamp { node: digest_of(link), number };
        let publish = Publish { coalescing: Some(Coalescing { window, stamp }), ..publish.clone() };
        if !windows.would_hold(&key, &publish, now, self.bytes_max()) {
            // The next event may come before this one has been heard.
            windows.begin(&key, window, now, self.bytes_max());
            return Step::Store(publish);
        }
        let event = HeldEvent {
            channel: publish.channel.to_string(),
            coalescing: describe(&publish, link),
            publication: Some(client::Publication::stored(publish.publication(0))),
            wants_delta: publish.content.publication.wants_delta,
            skip_history: publish.content.skip_history,
        };
        let record = link
            .check_size(record::from_node(&link.node, Body::Held(event)), record::OVERHEAD_BYTES);
        record.is_ok().then(|| nodes.start_awaiting(number));
        record.map_or_else(|error| Step::Answered(Err(error)), Step::Hold)
    }
}

/// What the other nodes are told with an event, if it has a key.
pub fn describe(publish: &Publish, link: &Link) -> Option<node::Coalescing> {
    let (window, content) = (publish.coalescing?.window, &publish.content);
    let (Rank { version, epoch, stamp }, count) =
        (Rank::of(publish), content.publication.coalesced);
    Some(node::Coalescing {
        key: content.coalesce_key.clone(),
        window_ms: window.as_millis() as u64,
        node: stamp.node,
        number: stamp.number,
        version,
        version_epoch: epoch,
        idempotency_key: if count == 0 { content.idempotency_key.clone() } else { String::new() },
        count,
        stored_by: digest_of(link),
    })
}

fn rank_of(said: &node::Coalescing) -> Rank {
    let stamp = Stamp { node: said.node, number: said.number };
    Rank { version: said.version, epoch: said.version_epoch.clone(), stamp }
}

fn digest_of(link: &Link) -> u64 {
    record::digest(link.node.as_bytes())
}

/// A window's first held event waits at least this long, so that all nodes hear of it before it is
/// stored. None of them then stores a newer one at once.
const SETTLING: Duration = Duration::from_millis(50);
/// As long as a broker is waited for.
const AWAITING_MAX: Duration = Duration::from_secs(4);
const RESYNC_RETRY_INTERVAL: Duration = Duration::from_secs(1);
