//! Keeping a talkative client, or user, from taking others' time. It is made to wait, and loses
//! nothing. Work beyond a second's allowance is paid off in the seconds that follow.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use poller::{Network, SocketId};

use super::Reactor;

#[derive(Default)]
pub struct Fairness {
    second: u64,
    /// The work that is not paid off. Only those who asked for some have an entry, so the idle cost
    /// nothing.
    by_client: HashMap<SocketId, u32>,
    /// By a keyed hash of the user's name, since a channel's id may pass to another user.
    by_user: HashMap<u64, u32>,
    /// Paused until the next second.
    throttled: Vec<SocketId>,
    /// Paused until their turn comes.
    parked: VecDeque<SocketId>,
}

impl<N: Network> Reactor<N> {
    /// Counts work that a client has asked for.
    pub(super) fn spend(&mut self, id: SocketId, work: u32) {
        let (client_rate, user_rate) = self.rates();
        let add = |owed: &mut u32, rate: u32| {
            *owed = owed.saturating_add(work).min(rate.saturating_mul(SECONDS_OWED_MAX));
        };
        add(self.fairness.by_client.entry(id).or_default(), client_rate);
        if let Some(user) = self.user_key(id) {
            add(self.fairness.by_user.entry(user).or_default(), user_rate);
        }
    }

    pub(super) fn is_over_rate(&mut self, id: SocketId) -> bool {
        let (client_rate, user_rate) = self.rates();
        self.fairness.by_client.get(&id).is_some_and(|&owed| owed >= client_rate)
            || (!self.fairness.by_user.is_empty()
                && self
                    .user_key(id)
                    .and_then(|user| self.fairness.by_user.get(&user))
                    .is_some_and(|&owed| owed >= user_rate))
    }

    fn user_key(&mut self, id: SocketId) -> Option<u64> {
        self.with_session(id, &mut Vec::new(), |session, cx| session.user_key(cx)).flatten()
    }

    /// For a client, and for a user on this reactor.
    fn rates(&self) -> (u32, u32) {
        let (limits, reactors) =
            (&self.settings.config.limits, self.settings.config.runtime.reactors);
        (
            limits.message_rate,
            (limits.user_message_rate / reactors.get() as u32).max(limits.message_rate),
        )
    }

    /// Pauses a connection that has used up its second, or has had `frames` too many in this turn.
    pub(super) fn make_way(&mut self, id: SocketId, frames: usize) -> bool {
        if self.is_over_rate(id) {
            self.node.metrics.clients_throttled.inc();
            self.fairness.throttled.push(id);
        } else if frames >= FRAMES_PER_TURN {
            self.fairness.parked.push_back(id);
        } else {
            return false;
        }
        self.set_parked(id, true);
        true
    }

    /// Has a connection's leftover input handled in a later turn, and before any more is read.
    pub(super) fn park(&mut self, id: SocketId) {
        self.fairness.parked.push_back(id);
        self.set_parked(id, true);
    }

    pub(super) fn resume_parked(&mut self) {
        let (client_rate, user_rate) = self.rates();
        let (fairness, second) = (&mut self.fairness, self.clock.unix().as_secs());
        if std::mem::replace(&mut fairness.second, second) != second {
            pay_off(&mut fairness.by_client, client_rate);
            pay_off(&mut fairness.by_user, user_rate);
            fairness.parked.extend(std::mem::take(&mut fairness.throttled));
        }
        for _ in 0..fairness.parked.len().min(RESUMES_PER_TURN) {
            let Some(id) = self.fairness.parked.pop_front() else { break };
            self.set_parked(id, false);
            self.resume(id);
        }
    }

    pub(super) fn has_parked(&self) -> bool {
        !self.fairness.parked.is_empty()
    }

    pub(super) fn set_parked(&mut self, id: SocketId, parked: bool) {
        let Some(connection) = self.poller.get_mut(id) else { return };
        connection.parked = parked;
        self.update_pause(id);
    }
}

fn pay_off<K: Eq + Hash>(debts: &mut HashMap<K, u32>, rate: u32) {
    let left = std::mem::take(debts).into_iter().filter(|&(_, owed)| owed > rate);
    *debts = left.map(|(key, owed)| (key, owed - rate)).collect();
}

const SECONDS_OWED_MAX: u32 = 30;
const FRAMES_PER_TURN: usize = 64;
const RESUMES_PER_TURN: usize = 128;
