//! The processes whose heartbeats this one has heard. It is among them itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use doorbell_wire::schema::handover as saved;
use tokio::time::Instant;

pub struct Roster {
    /// The id of this process's node.
    pub(super) node: String,
    pub(super) process: u64,
    pub(super) peers: BTreeMap<u64, Peer>,
    /// When the last of the nodes that have been forgotten was heard.
    last_forgotten: Option<Instant>,
}

pub(super) struct Peer {
    pub node: String,
    pub name: String,
    pub server: String,
    pub ticket_key: Option<[u8; 16]>,
    pub last_heard: Instant,
    pub state: State,
    /// Since this peer was last out of reach, we have not asked it for the commands and revocations
    /// that we may have missed.
    pub needs_catch_up: bool,
    /// How many digests its heartbeats have had.
    pub listed: u64,
    /// Its heartbeats that are not dealt with yet, oldest first.
    pub open: VecDeque<OpenHeartbeat>,
    /// The time of the last of our heartbeats that it has acknowledged.
    pub acknowledged: u64,
    /// Since when a caller has been waiting for its next ack.
    pub awaited_since: Option<Instant>,
    /// Callers do not wait for it, until it is quick again.
    pub is_slow: bool,
    /// A publish was confirmed without this peer's ack, and our next heartbeat must tell the peer
    /// so.
    pub was_passed_over: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Heard,
    /// It is dead or out of reach, or our own connection is new.
    Silent,
    Left,
}

pub(super) struct OpenHeartbeat {
    pub came: Instant,
    /// Set if it wants an ack.
    pub time: Option<u64>,
    /// What it listed as sent, and had not come by then.
    pub owed: Vec<u64>,
}

impl Roster {
    pub(super) fn new(node: String, process: u64) -> Self {
        let peers = [(process, Peer::new(node.clone(), 0))].into();
        Self { peers, node, process, last_forgotten: None }
    }

    /// The other nodes that count as alive. A command fails unless they all respond.
    pub fn live(&self) -> BTreeSet<String> {
        self.nodes(|peer| peer.state != State::Left && peer.last_heard.elapsed() < LIFE_WHEN_SILENT)
    }

    /// The other nodes whose heartbeats are arriving now.
    pub fn in_reach(&self) -> BTreeSet<String> {
        self.nodes(|peer| peer.state == State::Heard)
    }

    /// When a node that has since left or died was last heard.
    pub fn last_loss(&self) -> Option<Instant> {
        let live = self.live();
        let lost = self.others().filter(|peer| !live.contains(&peer.node));
        lost.map(|peer| peer.last_heard).max().max(self.last_forgotten)
    }

    /// The nodes in reach that are yet to be asked for what this one has missed.
    pub fn take_nodes_to_ask(&mut self) -> BTreeSet<String> {
        let nodes_to_ask = self.nodes(|peer| peer.state == State::Heard && peer.needs_catch_up);
        self.peers.values_mut().for_each(|peer| peer.needs_catch_up = false);
        nodes_to_ask
    }

    pub fn ask_again(&mut self, node: &str) {
        self.peers.values_mut().for_each(|peer| peer.needs_catch_up |= peer.node == node);
    }

    pub fn ask_all_again(&mut self) {
        self.peers.values_mut().for_each(|peer| peer.needs_catch_up = true);
    }

    /// A node's name and id, for people to read.
    pub fn describe(&self, node: &str) -> String {
        let peer = self.peers.values().find(|peer| peer.node == node);
        format!("{} ({node})", peer.map_or("", |peer| &peer.name))
    }

    pub fn ticket_key(&self, node: &str) -> Option<[u8; 16]> {
        self.others().filter(|peer| peer.node == node).find_map(|peer| peer.ticket_key)
    }

    /// The time of our latest heartbeat that every awaited peer has acknowledged. Peers that are
    /// slow or have left are not awaited.
    pub fn acknowledged(&self) -> u64 {
        let awaited =
            self.peers.iter().filter(|&(&id, peer)| id == self.process || peer.is_awaited());
        awaited.map(|(_, peer)| peer.acknowledged).min().unwrap_or_default()
    }

    pub fn save(&self) -> Vec<saved::Peer> {
        let others =
            self.peers.iter().filter(|(_, it)| it.node != self.node && it.state != State::Left);
        let save = |(&process, peer): (&u64, &Peer)| saved::Peer {
            process,
            node: peer.node.clone(),
            name: peer.name.clone(),
            server: peer.server.clone(),
            listed: peer.listed,
            silent_ms: peer.last_heard.elapsed().as_millis() as u64,
        };
        others.map(save).collect()
    }

    /// Adds those that the previous process knew, and this one has not heard.
    pub fn restore(&mut self, saved: Vec<saved::Peer>) {
        for saved::Peer { process, node, name, server, listed, silent_ms } in saved {
            let silence = Duration::from_millis(silent_ms);
            let last_heard = Instant::now().checked_sub(silence).unwrap_or_else(Instant::now);
            let state = if silence < SILENCE_MAX { State::Heard } else { State::Silent };
            let peer = Peer {
                name,
                server,
                listed,
                last_heard,
                state,
                is_slow: true,
                ..Peer::new(node, 0)
            };
            self.peers.entry(process).or_insert(peer);
        }
    }

    /// Notes who had fallen silent by `now`. Returns whether that leaves no node in reach on one of
    /// the broker's servers. That server may be cut off from `ours`, and then much is being lost.
    pub(super) fn notice_silence(&mut self, now: Instant, ours: &str) -> bool {
        let mut silent = Vec::new();
        for (_, peer) in self.peers.iter_mut().filter(|&(&id, _)| id != self.process) {
            if peer.state == State::Heard && now - peer.last_heard > SILENCE_MAX {
                peer.state = State::Silent;
                silent.push((peer.node.clone(), peer.server.clone()));
            }
            let is_late = peer.awaited_since.is_some_and(|since| now - since > ACK_WAIT_MAX);
            if is_late || (peer.state == State::Silent && now - peer.last_heard > SILENCE_MAX) {
                peer.was_passed_over |= peer.awaited_since.take().is_some();
                peer.is_slow = true;
            }
        }
        let is_old =
            |&id: &u64, peer: &mut Peer| id != self.process && now - peer.last_heard >= MEMORY;
        for (_, old) in self.peers.extract_if(.., is_old).collect::<Vec<_>>() {
            if !self.peers.values().any(|peer| peer.node == old.node) {
                self.last_forgotten = self.last_forgotten.max(Some(old.last_heard));
            }
        }
        let in_reach = || self.peers.values().filter(|peer| peer.state == State::Heard);
        silent.iter().any(|(node, server)| {
            server != ours && !in_reach().any(|peer| peer.node == *node || peer.server == *server)
        })
    }

    /// The processes of other nodes.
    pub(super) fn others(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values().filter(|peer| peer.node != self.node)
    }

    fn nodes(&self, is_wanted: impl Fn(&Peer) -> bool) -> BTreeSet<String> {
        self.others().filter(|peer| is_wanted(peer)).map(|peer| peer.node.clone()).collect()
    }
}

impl Peer {
    /// It owes no ack for our heartbeats up to `acknowledged`.
    pub fn new(node: String, acknowledged: u64) -> Self {
        Self {
            node,
            name: String::new(),
            server: String::new(),
            ticket_key: None,
            last_heard: Instant::now(),
            state: State::Silent,
            needs_catch_up: true,
            listed: 0,
            open: VecDeque::new(),
            acknowledged,
            awaited_since: None,
            is_slow: false,
            was_passed_over: false,
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.state != State::Left && !self.is_slow
    }
}

/// Eight heartbeats.
const SILENCE_MAX: Duration = Duration::from_secs(2);
/// For this long after a node is killed, commands fail and readings are partial.
pub const LIFE_WHEN_SILENT: Duration = Duration::from_secs(10);
const ACK_WAIT_MAX: Duration = Duration::from_secs(1);
/// How long a silent peer is remembered. It is long, since a node may keep its clients through a
/// break in its link.
const MEMORY: Duration = Duration::from_secs(300);
