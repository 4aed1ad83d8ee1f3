//! Keeping a talkative client, or user, from taking others' time. It is made to wait, and loses
//! nothing. Work beyond a second's allowance counts against the seconds that follow.

use std::collections::VecDeque;

use doorbell_core::limit::work::Usage;
use poller::{Network, SocketId};

use super::Reactor;

#[derive(Default)]
pub struct Fairness {
    second: u64,
    by_client: Usage<SocketId>,
    /// By a keyed hash of the user's name, since a channel's id may pass to another user.
    pub by_user: Usage<u64>,
    /// Paused until the next second.
    throttled: Vec<SocketId>,
    /// Paused until their turn comes.
    parked: VecDeque<SocketId>,
}

impl<N: Network> Reactor<N> {
    /// Counts work that a client has asked for.
    pub(super) fn spend(&mut self, id: SocketId, work: u32) {
        self.fairness.by_client.add(id, work);
        if let Some(user) = self.user_key(id) {
            self.fairness.by_user.add(user, work);
        }
    }

    /// Charges a client's user for the work that the client asked for before it signed in.
    pub(super) fn attribute_work(&mut self, id: SocketId) {
        if let used @ 2.. = self.fairness.by_client.used(&id)
            && let Some(user) = self.user_key(id)
        {
            self.fairness.by_user.add(user, used);
        }
    }

    pub(super) fn is_far_behind(&mut self, id: SocketId) -> bool {
        self.fairness.by_client.is_far_behind(&id)
            || self.user_key(id).is_some_and(|user| self.fairness.by_user.is_far_behind(&user))
    }

    fn must_wait(&mut self, id: SocketId) -> bool {
        // Finding a client's user takes a lock and misses the cache, which a pong should not.
        self.fairness.by_client.must_wait(&id)
            || self.fairness.by_user.must_any_wait()
                && self.user_key(id).is_some_and(|user| self.fairness.by_user.must_wait(&user))
    }

    fn user_key(&mut self, id: SocketId) -> Option<u64> {
        self.with_session(id, |session, cx| session.user_key(cx)).flatten()
    }

    /// The work allowed per second: for one client, and for one user on this reactor.
    fn rates(&self) -> (u32, u32) {
        let (limits, reactors) = (&self.options.core.limits, self.options.runtime.reactors.get());
        (limits.message_rate, (limits.user_message_rate / reactors as u32).max(limits.message_rate))
    }

    /// Pauses a connection that has used up its allowance for this second, or whose `frames` in
    /// this turn have reached the limit. Returns whether it paused the connection.
    pub(super) fn throttle(&mut self, id: SocketId, frames: usize) -> bool {
        if self.must_wait(id) {
            self.metrics.clients_throttled.inc();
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
            fairness.by_client.start_second(client_rate);
            fairness.by_user.start_second(user_rate);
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

const FRAMES_PER_TURN: usize = 64;
const RESUMES_PER_TURN: usize = 128;
