//! What the nodes tell one another four times a second, and what each makes of it. There is no I/O
//! here.
//!
//! On a broker of one server, a heartbeat says only that its node is alive. A cluster can lose
//! messages between its servers and tell nobody. So there a heartbeat also lists, by their digests,
//! all that its node has sent and a sample of what it has heard from anyone. A node suspects a gap
//! when:
//!
//! - a listed message does not come;
//! - a heartbeat that listed some is missing;
//! - all the nodes on another server fall silent;
//! - a sender says that it did not wait for this node, which may then get events out of order.
//!
//! Deadlines are measured by this node's own heartbeats, as they come back. So a node that is
//! stopped, or whose link is slow, reads all that has piled up before it blames anyone.

mod heard;
mod roster;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use doorbell_core::Ids;
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::node::{Ack, Heartbeat};
use heard::Heard;
use roster::{LIFE_WHEN_SILENT, OpenHeartbeat, Peer, Roster, State};
use tokio::time::Instant;

use crate::broker::Server;
use crate::record;

pub struct Heartbeats {
    pub roster: Roster,
    /// The heartbeat that this node is filling in to send next. Its `time` is still that of the
    /// last one sent.
    next: Heartbeat,
    began: Instant,
    /// This plus the microseconds since `began` is the *order*: a logical clock that sorts the
    /// commands of all nodes. The offset grows whenever another node's order is ahead, and never
    /// shrinks.
    order_offset: u64,
    connected: Instant,
    /// The connection is new, and the other nodes may not have been heard yet.
    is_meeting: bool,
    /// Set where the nodes compare what they hear.
    heard: Option<Heard>,
    heard_aged: Instant,
    /// What others have heard and this node has not, each with when that became known.
    unheard: VecDeque<(Instant, u64)>,
    /// When we sent the last heartbeat that has come back.
    echoed: Instant,
    /// Set after a silence so long that other nodes count this one as dead, and may have confirmed
    /// commands without it. Holds the order at which that began, and when this node noticed.
    counted_as_dead: Option<(u64, Instant)>,
    suspicion: Option<&'static str>,
    last_gap: Option<Instant>,
    is_heartbeat_due: bool,
    /// A caller waits for acks of a heartbeat that is yet to be sent.
    are_acks_wanted: bool,
    /// The time of the last heartbeat that a caller waits for acks of.
    last_asked: u64,
    /// The acks to send, by process: its node, and the time to acknowledge.
    acks: BTreeMap<u64, (String, u64)>,
}

/// A message, and the node that it is for unless it is for all.
pub type Outgoing = (Option<String>, Body);

impl Heartbeats {
    pub fn new(ids: &Ids, name: String, unix_now: Duration) -> Self {
        let (process, ticket_key) = (fastrand::u64(..), ids.ticket_key.to_vec().into());
        let now = Instant::now();
        Self {
            roster: Roster::new(ids.node.clone(), process),
            next: Heartbeat { process, ticket_key, name, ..Heartbeat::default() },
            began: now,
            order_offset: unix_now.as_micros() as u64,
            connected: now,
            is_meeting: true,
            heard: None,
            heard_aged: now,
            unheard: VecDeque::new(),
            echoed: now,
            counted_as_dead: None,
            suspicion: None,
            last_gap: None,
            is_heartbeat_due: false,
            are_acks_wanted: false,
            last_asked: 0,
            acks: BTreeMap::new(),
        }
    }

    /// Starts on a new connection. That is a gap in any case, so all doubts end.
    pub fn connect(&mut self, server: &Server) {
        (self.connected, self.is_meeting) = (Instant::now(), true);
        (self.next.server, self.next.sent) = (server.id.clone(), Vec::new());
        self.heard = server.is_clustered.then(Heard::default);
        self.end_doubts();
        for peer in self.roster.peers.values_mut().filter(|peer| peer.state != State::Left) {
            (peer.state, peer.acknowledged, peer.awaited_since) =
                (State::Silent, self.last_asked, None);
        }
    }

    /// Whether a new connection should wait longer for the other nodes' heartbeats.
    pub fn is_meeting(&mut self) -> bool {
        let states = || self.roster.others().map(|peer| peer.state);
        let wait = match () {
            _ if states().any(|state| state == State::Silent) => MEETING_FOR_KNOWN,
            _ if states().next().is_none() => MEETING_FOR_ANY,
            _ => MEETING_MIN,
        };
        self.is_meeting &= self.connected.elapsed() < wait;
        self.is_meeting
    }

    pub fn is_checking(&self) -> bool {
        self.heard.is_some()
    }

    /// Whether nothing is known or feared to be missing.
    pub fn is_sure(&self) -> bool {
        let Some(heard) = &self.heard else { return self.suspicion.is_none() };
        let is_in_doubt =
            |peer: &Peer| !peer.open.is_empty() || (peer.is_slow && peer.state == State::Heard);
        self.suspicion.is_none()
            && self.unheard.iter().all(|&(_, digest)| heard.has(digest))
            && !self.roster.others().any(is_in_doubt)
    }

    /// A number above that of every command that this node has heard of.
    pub fn next_order(&mut self) -> u64 {
        self.order_offset += 1;
        self.order_offset + self.time()
    }

    pub fn see_order(&mut self, order: u64) {
        self.order_offset = self.order_offset.max(order.saturating_sub(self.time()));
    }

    /// The order from which others have counted this node as dead, if a silence that long has just
    /// ended.
    pub fn take_counted_as_dead(&mut self) -> Option<u64> {
        self.counted_as_dead
            .take()
            .filter(|(_, found)| found.elapsed() < 2 * GAP_INTERVAL)
            .map(|(order, _)| order)
    }

    /// To be called every [`INTERVAL`].
    pub fn beat(&mut self) {
        let sample = self.heard.as_mut().map(Heard::take_sample).unwrap_or_default();
        // The others have forgotten what came late here.
        self.next.heard = if self.echoed.elapsed() < DELAY_MAX { sample } else { Vec::new() };
        self.is_heartbeat_due = true;
    }

    pub fn ask_for_replies(&mut self) {
        (self.next.wants_replies, self.is_heartbeat_due) = (true, true);
    }

    /// Returns the time that [`Roster::acknowledged`] will have reached once the acks are in.
    pub fn ask_for_acks(&mut self) -> u64 {
        self.are_acks_wanted = true;
        self.next.time + 1
    }

    pub fn leave(&mut self) {
        (self.next.is_leaving, self.is_heartbeat_due) = (true, true);
    }

    pub fn list_as_sent(&mut self, messages: &[Bytes]) {
        if self.is_checking() {
            self.next.sent.extend(messages.iter().map(|message| record::digest(message)));
        }
    }

    pub fn has_outgoing(&self) -> bool {
        self.is_heartbeat_due || self.may_ask() || !self.acks.is_empty()
    }

    /// What is to be sent now, in order.
    pub fn take_outgoing(&mut self) -> Vec<Outgoing> {
        let (mut outgoing, from) = (Vec::new(), self.next.process);
        while self.next.sent.len() > SENT_MAX {
            let rest = self.next.sent.split_off(SENT_MAX);
            outgoing.push((None, Body::Heartbeat(self.take_heartbeat(false))));
            self.next.sent = rest;
        }
        let is_asking = self.may_ask();
        if std::mem::take(&mut self.is_heartbeat_due) || (is_asking && self.is_checking()) {
            outgoing.push((None, Body::Heartbeat(self.take_heartbeat(is_asking))));
        } else if is_asking {
            // One server has taken all that we sent once anything later comes back.
            self.advance_time();
            self.acks.insert(from, (self.roster.node.clone(), self.next.time));
            self.await_acks();
        }
        let ack = |(to, (node, time))| (Some(node), Body::Ack(Ack { from, to, time }));
        outgoing.extend(std::mem::take(&mut self.acks).into_iter().map(ack));
        outgoing
    }

    /// Notes a message that every node should get. Returns whether a heartbeat had listed it.
    pub fn hear(&mut self, message: &[u8]) -> bool {
        self.heard.as_mut().is_some_and(|heard| heard.add(record::digest(message)))
    }

    /// Returns whether its sender has just come into reach.
    pub fn receive(&mut self, node: String, heartbeat: Heartbeat) -> bool {
        let (now, is_ours) = (Instant::now(), heartbeat.process == self.next.process);
        let Heartbeat { process, server, time, mut sent, heard: sample, .. } = heartbeat;
        self.see_order(heartbeat.order);
        // Servers can be joined without being a cluster, as NATS's leaf nodes are.
        if server != self.next.server && self.heard.is_none() {
            (self.heard, self.connected) = (Some(Heard::default()), now);
        }

        let order = self.order_offset + self.time();
        let peer =
            self.roster.peers.entry(process).or_insert_with(|| Peer::new(node, self.last_asked));
        if let Some(dead_for) = (now - peer.last_heard).checked_sub(LIFE_WHEN_SILENT) {
            self.counted_as_dead = Some((order.saturating_sub(dead_for.as_micros() as u64), now));
        }
        let state = if heartbeat.is_leaving { State::Left } else { State::Heard };
        let is_new = std::mem::replace(&mut peer.state, state) == State::Silent && !is_ours;
        (peer.name, peer.server, peer.last_heard) = (heartbeat.name, server, now);
        peer.ticket_key = heartbeat.ticket_key[..].try_into().ok();
        peer.needs_catch_up |= is_new;
        peer.is_slow &= self.heard.is_some();
        self.is_heartbeat_due |= is_new || (heartbeat.wants_replies && !is_ours);

        let listed = heartbeat.listed_before + (sent.len() + sample.len()) as u64;
        let has_hole = std::mem::replace(&mut peer.listed, listed) != heartbeat.listed_before;
        // What was sent before this connection was made is no surprise.
        let (age, checked) =
            (now - self.connected, self.heard.as_mut().filter(|_| !self.is_meeting));
        if let Some(heard) = checked.filter(|_| age >= MEETING_MIN) {
            sent.retain(|&digest| !heard.tick_off(digest));
            let unheard = sample.into_iter().filter(|&it| age > DELAY_MAX && !heard.has(it));
            self.unheard.extend(unheard.map(|digest| (now, digest)));
            if has_hole {
                self.suspicion = Some("a node's heartbeat is missing");
            } else if heartbeat.not_awaited.contains(&self.next.process) {
                self.suspicion = Some("a node did not wait for this one");
            }
        } else {
            sent.clear();
        }
        peer.open.push_back(OpenHeartbeat {
            came: now,
            time: heartbeat.wants_ack.then_some(time),
            owed: sent,
        });
        self.acknowledge_what_has_come();
        if is_ours {
            self.check_deadlines(self.began + Duration::from_micros(time));
        }
        is_new
    }

    pub fn receive_ack(&mut self, Ack { from, to, time }: Ack) {
        let is_quick = Duration::from_micros(self.time().saturating_sub(time)) < INTERVAL;
        if let Some(peer) = self.roster.peers.get_mut(&from).filter(|_| to == self.next.process) {
            peer.acknowledged = peer.acknowledged.max(time);
            peer.awaited_since.take_if(|_| time >= self.last_asked);
            if peer.is_slow && is_quick {
                (peer.is_slow, peer.acknowledged) = (false, time.max(self.last_asked));
            }
        }
    }

    /// Closes each heartbeat whose messages have all come, and acknowledges it if it asks for that.
    pub fn acknowledge_what_has_come(&mut self) {
        let is_owed = |digest: &mut u64| self.heard.as_ref().is_some_and(|it| it.is_owed(*digest));
        for (&process, peer) in &mut self.roster.peers {
            while let Some(OpenHeartbeat { time, owed, .. }) = peer.open.front_mut() {
                while owed.pop_if(|digest| !is_owed(digest)).is_some() {}
                match *time {
                    _ if !owed.is_empty() => break,
                    Some(time) if process == self.next.process => {
                        peer.acknowledged = peer.acknowledged.max(time)
                    }
                    Some(time) => _ = self.acks.insert(process, (peer.node.clone(), time)),
                    None => {}
                }
                peer.open.pop_front();
            }
        }
    }

    pub fn suspect(&mut self, cause: &'static str) {
        self.suspicion = Some(cause);
    }

    /// Returns the cause of a gap, if one is to be declared now. A gap makes every client call its
    /// backend, so gaps are at least [`GAP_INTERVAL`] apart, and each covers all losses before it.
    pub fn take_gap(&mut self) -> Option<&'static str> {
        let is_due = |_: &mut _| self.last_gap.is_none_or(|last| last.elapsed() >= GAP_INTERVAL);
        let cause = self.suspicion.take_if(is_due)?;
        self.last_gap = Some(Instant::now());
        self.end_doubts();
        Some(cause)
    }

    fn end_doubts(&mut self) {
        (self.suspicion, self.unheard) = (None, VecDeque::new());
        self.heard.iter_mut().for_each(Heard::write_off_owed);
        self.acknowledge_what_has_come();
    }

    /// A heartbeat that we sent at `sent` has come back, and so has all that came before it.
    fn check_deadlines(&mut self, sent: Instant) {
        let was_held_up = sent - std::mem::replace(&mut self.echoed, sent) > DELAY_MAX;
        let has_lost_server = self.roster.notice_silence(sent, &self.next.server);
        let Some(heard) = &mut self.heard else { return };
        if was_held_up || sent.elapsed() > DELAY_MAX {
            heard.take_sample();
        }
        let is_overdue = |since: Instant| sent - since > DELAY_MAX;
        while self.unheard.pop_front_if(|(_, digest)| heard.has(*digest)).is_some() {}
        let oldest_open = self.roster.peers.values().filter_map(|peer| peer.open.front());
        if has_lost_server {
            self.suspicion = Some("the nodes on another server are silent");
        } else if oldest_open.map(|open| open.came).any(is_overdue) {
            self.suspicion = Some("what a node has sent has not come");
        } else if self.unheard.front().is_some_and(|&(since, _)| is_overdue(since)) {
            self.suspicion = Some("what a node has heard has not come");
        }
        if sent - self.heard_aged > MEMORY_MIN {
            self.heard_aged = Instant::now();
            heard.age();
        }
    }

    /// Whether to ask the other nodes for acks now. Only one such request is under way at a time,
    /// and the callers that come meanwhile share the next.
    fn may_ask(&self) -> bool {
        self.are_acks_wanted && self.roster.acknowledged() >= self.last_asked
    }

    fn take_heartbeat(&mut self, is_asking: bool) -> Heartbeat {
        self.advance_time();
        if is_asking {
            self.await_acks();
        }
        let (peers, order) = (&mut self.roster.peers, self.order_offset + self.next.time);
        // A slow node needs a chance to show that it is quick again.
        let wants_ack =
            is_asking || peers.values().any(|it| it.is_slow && it.state == State::Heard);
        let passed_over = |(&id, peer): (&u64, &mut Peer)| {
            std::mem::take(&mut peer.was_passed_over).then_some(id)
        };
        let heartbeat = Heartbeat {
            sent: std::mem::take(&mut self.next.sent),
            heard: std::mem::take(&mut self.next.heard),
            wants_replies: std::mem::take(&mut self.next.wants_replies),
            not_awaited: peers.iter_mut().filter_map(passed_over).collect(),
            wants_ack,
            order,
            ..self.next.clone()
        };
        self.next.listed_before += (heartbeat.sent.len() + heartbeat.heard.len()) as u64;
        heartbeat
    }

    /// Notes that callers wait for acks of the latest time.
    fn await_acks(&mut self) {
        (self.are_acks_wanted, self.last_asked) = (false, self.next.time);
        for (_, peer) in self.roster.peers.iter_mut().filter(|&(&id, _)| id != self.next.process) {
            match self.heard {
                None => peer.acknowledged = self.last_asked,
                Some(_) if peer.is_awaited() => peer.awaited_since = Some(Instant::now()),
                Some(_) => peer.was_passed_over = peer.state != State::Left,
            }
        }
    }

    fn advance_time(&mut self) {
        self.next.time = self.time().max(self.next.time + 1);
    }

    fn time(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }
}

pub const INTERVAL: Duration = Duration::from_millis(250);
/// A message that is later than this counts as lost.
const DELAY_MAX: Duration = Duration::from_millis(750);
/// With the interval and the delay, a loss is declared within three seconds.
const GAP_INTERVAL: Duration = Duration::from_secs(2);
/// How long a digest is remembered at least.
const MEMORY_MIN: Duration = Duration::from_secs(2);
/// How long a new connection waits for the other nodes: at least, for a first one, and for those that
/// it knew before.
const MEETING_MIN: Duration = Duration::from_millis(100);
const MEETING_FOR_ANY: Duration = Duration::from_millis(400);
const MEETING_FOR_KNOWN: Duration = Duration::from_secs(1);
/// The digests in one heartbeat, which is then 128 KiB.
const SENT_MAX: usize = 16 * 1024;
