//! Large answers on their way out, whose memory others may be waiting for.

use std::time::Duration;

use doorbell_core::limit::Reservation;
use poller::{Network, SocketId, Tick};

use super::Reactor;

pub struct Unsent {
    socket: SocketId,
    reservation: Reservation,
    /// From then on, the client is dropped if another reply is waiting for this memory.
    overdue: Tick,
}

impl<N: Network> Reactor<N> {
    pub(super) fn hold_until_sent(&mut self, socket: SocketId, reservation: Reservation) {
        self.replies.push(Unsent { socket, reservation, overdue: self.now() + HOLD_MAX });
    }

    pub(super) fn release_replies(&mut self) {
        for unsent in std::mem::take(&mut self.replies) {
            if !self.poller.is_blocked(unsent.socket) {
                continue;
            }
            match unsent.overdue <= self.now() && unsent.reservation.is_wanted() {
                // No close frame could get past the answer.
                true => self.drop_connection(unsent.socket, "slow"),
                false => self.replies.push(unsent),
            }
        }
    }
}

/// Shorter than the time for which a read of history or presence waits for memory.
const HOLD_MAX: Duration = Duration::from_secs(2);
