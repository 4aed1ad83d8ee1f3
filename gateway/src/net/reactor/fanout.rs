//! Events on their way along the rosters of large channels, a little each turn.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use doorbell_core::Event;
use doorbell_core::hub::{Body, ChannelId, Post, RosterSlot, UnderWay};
use doorbell_core::session::Form;
use doorbell_wire::{Framing, Wire};
use poller::{Network, SocketId, Tick};

use super::Reactor;

#[derive(Default)]
pub struct Fanouts {
    walks: HashMap<ChannelId, Walk>,
    /// The order in which they take turns.
    turns: VecDeque<ChannelId>,
    /// Bytes that may be written though the governor says no. Memory that others hold may never
    /// be freed, and a fan-out must not wait for it for ever.
    trickle: isize,
}

/// One channel's events.
///
/// The first `round` of them go to each member together, so that a burst costs a member one write.
/// Later ones wait for the next round, and so cannot overtake.
#[derive(Default)]
struct Walk {
    /// Each with the tick at which it is given up.
    events: VecDeque<(Tick, Arc<Post>)>,
    round: usize,
    round_bytes: usize,
    next_slot: u32,
    /// By slot: how many of `events`, from the first, a member was given ahead of its turn.
    ahead: HashMap<u32, usize>,
    /// Present if the round's events may be sent as one buffer. It caches that buffer for each
    /// wire, or `None` for a wire that cannot share one.
    joined: Option<Vec<(Wire, Option<Bytes>)>>,
}

/// What is left of one turn.
struct Budget {
    /// The reactor's time, in bytes copied.
    time: usize,
    /// Kernel memory.
    bytes: usize,
}

impl<N: Network> Reactor<N> {
    pub(super) fn start_fanout(&mut self, event: Arc<Post>) {
        let deadline = self.now() + self.options.core.limits.fanout_timeout;
        let Fanouts { walks, turns, .. } = &mut self.fanouts;
        let walk = walks.entry(event.channel).or_insert_with(|| {
            turns.push_back(event.channel);
            Walk::default()
        });
        walk.events.push_back((deadline, event));
    }

    /// Spends one turn's budget on the fan-outs, in rotation.
    pub(super) fn fan_out(&mut self, passed: Duration) {
        if self.fanouts.turns.is_empty() {
            return;
        }
        let (limits, reactors) = (&self.options.core.limits, self.options.runtime.reactors.get());
        let earned = passed.as_secs_f64() * (limits.fanout_min_rate / reactors) as f64;
        self.fanouts.trickle = self.fanouts.trickle.min(0) + earned as isize;
        // Our own queues are the other place where copies would pile up.
        let room = (self.unsent_bytes_max() / 2).saturating_sub(self.poller.output().held());
        let governed = room.min(self.shared.limits.governor.allowance());
        let allowed = governed.max(self.fanouts.trickle.try_into().unwrap_or(0));

        let mut budget = Budget { time: TIME_PER_TURN, bytes: allowed };
        let (mut written, mut progressed) = (0, false);
        for _ in 0..self.fanouts.turns.len() {
            let Some(channel) = self.fanouts.turns.pop_front() else { break };
            let mut walk = self.fanouts.walks.remove(&channel).expect("a turn is a walk's");
            let before = (walk.events.len(), walk.next_slot);
            written += self.advance(channel, &mut walk, &mut budget);
            progressed |= before != (walk.events.len(), walk.next_slot);
            if !walk.events.is_empty() {
                self.fanouts.walks.insert(channel, walk);
                self.fanouts.turns.push_back(channel);
            }
            if budget.time == 0 {
                break;
            }
        }
        self.shared.limits.governor.spend(written);
        if allowed > governed {
            self.fanouts.trickle -= written as isize;
        }
        // With no allowance there is nothing to do until the sampler or the next tick wakes us.
        self.unfinished |= progressed && !self.fanouts.turns.is_empty();
        if budget.bytes == 0 && !self.fanouts.turns.is_empty() {
            self.metrics.fanout_paced.inc();
        }
    }

    /// Gives one member all the events that are on their way to it. Whether an event leaves a
    /// client out depends on all the rooms that the client is in, so a command that may change its
    /// rooms must come after the earlier events.
    pub(super) fn catch_up_with_fanouts(&mut self, id: SocketId) {
        let Some(connection) = self.poller.get(id).filter(|_| self.has_fanouts()) else { return };
        let mut owed = Vec::new();
        for (channel, slot) in
            connection.session.roster_slots().chain([(ChannelId::UNJOINED, id.slot())])
        {
            if let Some(walk) = self.fanouts.walks.get_mut(&channel) {
                owed.extend(walk.owed(slot).cloned());
                walk.ahead.insert(slot, walk.events.len());
            }
        }
        owed.iter().for_each(|post| self.deliver(id, post));
    }

    pub(super) fn has_fanouts(&self) -> bool {
        !self.fanouts.turns.is_empty()
    }

    /// Ends every fan-out now. One that is too large to queue at once is given up.
    pub(super) fn finish_fanouts(&mut self) {
        while let Some(channel) = self.fanouts.turns.pop_front() {
            let mut walk = self.fanouts.walks.remove(&channel).expect("a turn is a walk's");
            let members = self.members(channel);
            let bytes: usize = walk.events.iter().map(|(_, event)| event.body.size()).sum();
            if members * bytes > AT_ONCE_BYTES_MAX {
                walk.events.iter_mut().for_each(|(deadline, _)| *deadline = self.now());
            }
            let mut unlimited = Budget { time: usize::MAX, bytes: usize::MAX };
            while !walk.events.is_empty() {
                self.advance(channel, &mut walk, &mut unlimited);
            }
        }
    }

    /// Takes one round as far as the budget goes, and returns the governed bytes that it wrote.
    fn advance(&mut self, channel: ChannelId, walk: &mut Walk, budget: &mut Budget) -> usize {
        if walk.next_slot == 0 {
            walk.plan_round(|event| self.is_noted(event));
        }
        let overdue = walk.events[0].0 <= self.now();
        let members = self.members(channel);
        let kernel_bytes = walk.round_bytes + SEGMENT_OVERHEAD_BYTES;
        let governed = !overdue && members * kernel_bytes > UNGOVERNED_BYTES_MAX;
        let mut written = 0;
        while let Some(member) = self.member(channel, walk.next_slot) {
            if budget.time == 0 || (governed && budget.bytes == 0) {
                return written;
            }

            let given = walk.given_out_of_turn(walk.next_slot);
            walk.next_slot += 1;
            budget.time = budget.time.saturating_sub(SLOT_COST);
            let Some(id) = member else { continue };
            if overdue {
                if walk.round().skip(given).fold(false, |missed, post| self.skip(id, post) | missed)
                {
                    self.metrics.fanout_abandoned.inc();
                    self.restart_resync();
                }
                continue;
            }
            if given > 0 || self.deliver_joined(id, walk).is_none() {
                walk.round().skip(given).for_each(|post| self.deliver(id, post));
            }
            budget.time = budget.time.saturating_sub(WRITE_COST + walk.round_bytes);
            if governed {
                budget.bytes = budget.bytes.saturating_sub(kernel_bytes);
                written += kernel_bytes;
            }
        }
        let now = Instant::now();
        for (_, event) in walk.events.drain(..walk.round) {
            self.metrics.delivery_delay_seconds.observe(event.age(now).as_secs_f64());
        }
        walk.ahead.retain(|_, given| {
            *given = given.saturating_sub(walk.round);
            *given > 0
        });
        walk.next_slot = 0;
        written
    }

    fn members(&self, channel: ChannelId) -> usize {
        match channel {
            ChannelId::UNJOINED => self.poller.sockets(),
            _ => self.rosters.get(channel).map_or(0, |roster| roster.len()),
        }
    }

    /// Who has that slot of the channel's roster, if anyone. `None` beyond the roster's end.
    fn member(&self, channel: ChannelId, slot: u32) -> Option<Option<SocketId>> {
        if channel != ChannelId::UNJOINED {
            let roster = self.rosters.get(channel).filter(|it| slot < it.end())?;
            return Some(roster.get(slot).copied());
        }
        let has_rooms = |&id: &SocketId| self.wire(id).is_some_and(|it| it.profile().has_rooms);
        (slot < self.poller.slots_end()).then(|| self.poller.occupant(slot).filter(has_rooms))
    }

    /// Sends a round as one shared piece, to a member that would take each of its events as it is.
    fn deliver_joined(&mut self, id: SocketId, walk: &mut Walk) -> Option<()> {
        let (joined, connection) = (walk.joined.as_mut()?, self.poller.get_mut(id)?);
        let (wire, first, last) =
            (connection.wire, &walk.events[0].1, &walk.events[walk.round - 1].1);
        if matches!(wire.framing, Framing::Poll | Framing::Polled) {
            return None;
        }
        let index = joined.iter().position(|(found, _)| *found == wire).unwrap_or_else(|| {
            let encode = |(_, event): &(_, Arc<Post>)| {
                (!wire.needs_cursor(event))
                    .then(|| wire.event(event, Form::Plain, None, &self.options.wire))?
            };
            let frames: Option<Vec<_>> = walk.events.range(..walk.round).map(encode).collect();
            joined.push((wire, frames.map(|frames| frames.concat().into())));
            joined.len() - 1
        });
        let piece =
            joined[index].1.as_ref().filter(|_| connection.session.accept_run(first, last))?;
        self.poller.send(id, piece.clone());
        self.delivered += walk.round as u64;
        Some(())
    }
}

impl UnderWay for Fanouts {
    fn owed(&self, channel: ChannelId, slot: RosterSlot) -> Vec<Arc<Post>> {
        let Some(walk) = self.walks.get(&channel) else { return Vec::new() };
        walk.owed(slot.index()).cloned().collect()
    }
}

impl Walk {
    fn owed(&self, slot: u32) -> impl Iterator<Item = &Arc<Post>> {
        let given = if slot < self.next_slot { self.round } else { 0 };
        self.events.range(given.max(self.given_out_of_turn(slot))..).map(|(_, event)| event)
    }

    fn given_out_of_turn(&self, slot: u32) -> usize {
        if self.ahead.is_empty() { 0 } else { self.ahead.get(&slot).copied().unwrap_or(0) }
    }
    /// An event that `is_noted` is looked at for each member, and so is not joined with others.
    fn plan_round(&mut self, is_noted: impl Fn(&Event) -> bool) {
        (self.round, self.round_bytes) = (0, 0);
        for (_, event) in &self.events {
            if self.round > 0 && self.round_bytes + event.body.size() > ROUND_BYTES_MAX {
                break;
            }
            (self.round, self.round_bytes) = (self.round + 1, self.round_bytes + event.body.size());
        }
        let is_run = self.round().zip(self.round().skip(1)).all(|(one, next)| one.leads_to(next));
        let is_plain =
            || !self.round().any(|post| matches!(&post.body, Body::Event(it) if is_noted(it)));
        self.joined = (self.round > 1 && is_run && is_plain()).then(Vec::new);
    }

    fn round(&self) -> impl Iterator<Item = &Arc<Post>> {
        self.events.range(..self.round).map(|(_, event)| event)
    }
}

/// A write's system call costs about as much time as copying this many bytes.
const WRITE_COST: usize = 16 * 1024;
const SLOT_COST: usize = 256;
const TIME_PER_TURN: usize = 128 * WRITE_COST;
/// About what a socket's buffer takes in one write.
const ROUND_BYTES_MAX: usize = 64 * 1024;
/// What the kernel keeps beside the bytes of a segment.
const SEGMENT_OVERHEAD_BYTES: usize = 1024;
/// A round that writes no more than this in all is not held back: a chat room should not go quiet
/// because the host is short of memory.
const UNGOVERNED_BYTES_MAX: usize = 256 * 1024;
/// Copying this to another process takes some tens of milliseconds.
const AT_ONCE_BYTES_MAX: usize = 32 << 20;
