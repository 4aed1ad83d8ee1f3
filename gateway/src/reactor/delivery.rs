//! From an event in the mailbox to bytes queued on sockets.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use poller::{Network, SocketId};

use super::Reactor;
use crate::hub::{ChannelId, Delivery, Event};

/// The large channels that have events under way on this reactor.
#[derive(Default)]
pub struct Fanouts {
    walks: HashMap<ChannelId, Walk>,
    /// The order in which they take turns.
    turns: VecDeque<ChannelId>,
}

/// One channel's events, on their way along its roster.
///
/// The first `round` events go to each member together, so that a burst costs a member one write.
/// Later ones wait for the next round, and so cannot overtake.
#[derive(Default)]
struct Walk {
    events: VecDeque<Arc<Event>>,
    round: usize,
    next_seat: u32,
}

impl<N: Network> Reactor<N> {
    pub(super) fn handle_delivery(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Direct(id, event) => self.deliver(id, [&event]),
            Delivery::Roster(event) => {
                let Fanouts { walks, turns } = &mut self.fanouts;
                let walk = walks.entry(event.channel).or_insert_with(|| {
                    turns.push_back(event.channel);
                    Walk::default()
                });
                walk.events.push_back(event);
            }
        }
    }

    /// Spends one turn's budget on the fan-outs, in rotation.
    pub(super) fn fan_out(&mut self) {
        let mut budget = BUDGET_PER_TURN;
        while budget > 0 {
            let Some(channel) = self.fanouts.turns.pop_front() else { return };
            let mut walk = self.fanouts.walks.remove(&channel).expect("a turn is a walk's");
            self.advance(channel, &mut walk, &mut budget);
            if !walk.events.is_empty() {
                self.fanouts.walks.insert(channel, walk);
                self.fanouts.turns.push_back(channel);
            }
        }
        self.unfinished |= !self.fanouts.turns.is_empty();
    }

    fn advance(&mut self, channel: ChannelId, walk: &mut Walk, budget: &mut usize) {
        if walk.next_seat == 0 {
            let mut bytes = 0;
            let fits = |event: &&Arc<Event>| {
                bytes += event.size();
                bytes <= ROUND_BYTES_MAX
            };
            walk.round = walk.events.iter().take_while(fits).count().max(1);
        }
        let round_bytes: usize = walk.events.range(..walk.round).map(|event| event.size()).sum();
        while let Some(roster) =
            self.rosters.get(channel).filter(|roster| walk.next_seat < roster.end())
        {
            if *budget == 0 {
                return;
            }
            let member = roster.get(walk.next_seat).copied();
            walk.next_seat += 1;
            *budget =
                budget.saturating_sub(member.map_or(EMPTY_SEAT_COST, |_| WRITE_COST + round_bytes));
            if let Some(id) = member {
                self.deliver(id, walk.events.range(..walk.round));
            }
        }
        walk.events.drain(..walk.round);
        walk.next_seat = 0;
    }

    fn deliver<'a>(&mut self, id: SocketId, events: impl IntoIterator<Item = &'a Arc<Event>>) {
        let mut delivered = 0;
        for event in events {
            let Some(connection) = self.poller.get(id) else { break };
            if connection.session.accepts(event) {
                let wire = connection.wire;
                self.poller.send(id, event.encoded(wire.key(), |push| wire.push(push)));
                delivered += 1;
            }
        }
        self.node.metrics.delivered.inc_by(delivered);
    }
}

/// Costs are in bytes copied. A write's system call costs about as much as copying this many.
const WRITE_COST: usize = 16 * 1024;
const EMPTY_SEAT_COST: usize = 16;
const BUDGET_PER_TURN: usize = 256 * WRITE_COST;
/// About what a socket's buffer takes in one write.
const ROUND_BYTES_MAX: usize = 64 * 1024;
