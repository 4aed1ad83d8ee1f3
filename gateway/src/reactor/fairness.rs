//! Keeping a talkative client from taking others' time. It is made to wait, and loses nothing.

use std::collections::{HashMap, VecDeque};

use poller::{Network, SocketId};

use super::Reactor;

#[derive(Default)]
pub struct Fairness {
    second: u64,
    /// Messages in this second. Only those who sent one have an entry, so the idle pay nothing.
    messages: HashMap<SocketId, u32>,
    /// Paused until the next second.
    throttled: Vec<SocketId>,
    /// Paused until their turn comes.
    parked: VecDeque<SocketId>,
}

impl<N: Network> Reactor<N> {
    /// Counts a message or ping that has been handled.
    pub(super) fn count_message(&mut self, id: SocketId) {
        *self.fairness.messages.entry(id).or_default() += 1;
    }

    pub(super) fn is_over_rate(&self, id: SocketId) -> bool {
        self.fairness
            .messages
            .get(&id)
            .is_some_and(|&count| count >= self.settings.config.limits.message_rate)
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
        let (fairness, second) = (&mut self.fairness, self.clock.unix().as_secs());
        if std::mem::replace(&mut fairness.second, second) != second {
            fairness.messages = HashMap::new();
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

    fn set_parked(&mut self, id: SocketId, parked: bool) {
        let Some(connection) = self.poller.get_mut(id) else { return };
        connection.parked = parked;
        self.update_pause(id);
    }
}

const FRAMES_PER_TURN: usize = 64;
const RESUMES_PER_TURN: usize = 128;
