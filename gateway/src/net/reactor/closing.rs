//! The ways in which a connection ends. Each client is counted under exactly one reason.

use std::time::Duration;

use bytes::Bytes;
use doorbell_core::{Disconnect, metrics};
use doorbell_wire::Framing;
use doorbell_wire::http::Refusal;
use poller::{Network, SocketId};

use super::Reactor;
use super::connection::Stage;
use doorbell_core::limit::Budget;
use doorbell_core::throttled;

impl<N: Network> Reactor<N> {
    /// Ends a session, with the reason behind all that is queued for the client.
    pub(super) fn disconnect(&mut self, id: SocketId, disconnect: &Disconnect) {
        self.disconnect_as(id, disconnect, disconnect.label());
    }

    /// Asks a client that has done nothing wrong to connect again, which may be elsewhere.
    pub(super) fn dismiss_client(&mut self, id: SocketId, label: &'static str) {
        self.disconnect_as(id, &Disconnect::reconnect(), label);
    }

    fn disconnect_as(&mut self, id: SocketId, disconnect: &Disconnect, label: &'static str) {
        let Some(connection) = self.poller.get(id) else { return };
        if connection.wire.framing == Framing::Poll {
            return self.answer_poll(id, Some(disconnect));
        }
        let last = connection.wire.disconnect(disconnect, &self.options.wire);
        self.close_with(id, [last], label);
    }

    /// Ends a session by WebSocket's own rules: the peer asked to, or broke them.
    pub(super) fn close_frame(
        &mut self,
        id: SocketId,
        status: Option<(u16, &str)>,
        label: &'static str,
    ) {
        let Some(connection) = self.poller.get(id) else { return };
        let frame = connection.wire.close(status);
        self.poller.discard_unsent(id);
        self.close_with(id, [frame], label);
    }

    /// A client that falls too far behind keeps an unbroken prefix, and is told why it ends there.
    pub(super) fn handle_blocked(&mut self, id: SocketId, waiting_bytes: usize) {
        let Some(stage) = self.poller.get(id).map(|connection| connection.stage) else { return };
        // All that a client is sent before it signs in is pongs, and no honest one piles those up.
        let hoards = stage == Stage::Greeting && waiting_bytes > Budget::SMALL_BYTES;
        if hoards || !self.charge_stranger(id, self.unsent_bytes(id)) {
            return self.drop_connection(id, "slow");
        }
        let core = &self.options.core;
        let share = core.limits.unsent_bytes / self.options.runtime.reactors;
        if waiting_bytes <= core.client.queue_max_size && self.output_bytes() <= share {
            return;
        }
        if stage.is_live() {
            self.poller.discard_unsent(id);
            self.disconnect(id, &Disconnect::slow());
        }
        // The rest of the frame under way is kept only for the sake of the close frame behind it.
        let beyond_help = self.output_bytes() > share && self.unsent_bytes(id) > FAREWELL_BYTES_MAX;
        if beyond_help || !(stage.is_live() || stage.is_ending()) {
            self.drop_connection(id, "slow");
        }
    }

    pub(super) fn refuse(&mut self, id: SocketId, refusal: &Refusal) {
        self.poller.send(id, refusal.encode());
        self.refuse_silently(id, refusal);
    }

    pub(super) fn refuse_silently(&mut self, id: SocketId, refusal: &Refusal) {
        self.count_refusal(refusal.reason);
        throttled!(info, status = refusal.status.as_u16(), "refused a request: {}", refusal.cause);
        self.dismiss(id);
    }

    /// Ends a plain HTTP connection, after what is queued.
    pub(super) fn dismiss(&mut self, id: SocketId) {
        self.linger(id, Stage::Dismissed);
    }

    /// Closes the socket now. `label` is the reason, unless one has been counted already.
    pub(super) fn drop_connection(&mut self, id: SocketId, label: &'static str) {
        self.end_session(id, label);
        self.uncount(id);
        // An ordinary close would leave the kernel trying for minutes to send what it holds.
        match self.poller.is_blocked(id) {
            true => self.poller.reset(id),
            false => self.poller.close(id),
        };
    }

    /// For a socket that is about to leave the poller.
    pub(super) fn uncount(&mut self, id: SocketId) {
        let Some(connection) = self.poller.get(id) else { return };
        self.polls.origins.remove(&id);
        self.shared.limits.descriptors.count_close(connection.stage.is_client());
        self.forget_stranger(id);
    }

    pub(super) fn close_with(
        &mut self,
        id: SocketId,
        last: impl IntoIterator<Item = Bytes>,
        label: &'static str,
    ) {
        if self.end_session(id, label) {
            self.poller.send_pieces(id, last);
            self.linger(id, Stage::Closing);
        }
    }

    /// Returns whether there was a session to end.
    fn end_session(&mut self, id: SocketId, label: &'static str) -> bool {
        let ended = self.close_session(id);
        if ended {
            metrics::count(&self.metrics.closed, label);
            tracing::debug!(reason = label, "a client is gone");
        }
        ended
    }

    /// Half-closes once the queue is sent, and discards input until the peer hangs up.
    fn linger(&mut self, id: SocketId, stage: Stage) {
        let span = match self.poller.is_blocked(id) {
            true => LINGER_WHILE_BLOCKED,
            false if stage == Stage::Dismissed && self.is_crowded() => LINGER_WHILE_CROWDED,
            false => LINGER,
        };
        let Some(connection) = self.poller.get_mut(id) else { return };
        (connection.partial, connection.parked) = (None, false);
        self.poller.finish(id);
        self.enter(id, stage, span);
        self.update_pause(id);
    }

    fn unsent_bytes(&self, id: SocketId) -> usize {
        self.poller.unsent_bytes(id) + self.poller.network().unsent_bytes(id)
    }

    /// The most memory that all sockets' unsent bytes can take.
    fn output_bytes(&self) -> usize {
        self.poller.output().held() + self.poller.network().all_unsent_bytes()
    }

    fn is_crowded(&self) -> bool {
        self.shared.limits.descriptors.clients() >= self.shared.limits.descriptors.clients_max()
    }
}

const LINGER: Duration = Duration::from_secs(5);
/// A client that has stopped reading gets longer to wake up and find the reason.
const LINGER_WHILE_BLOCKED: Duration = Duration::from_secs(30);
/// The few descriptors that are left must go round.
const LINGER_WHILE_CROWDED: Duration = Duration::from_millis(100);
/// What a slow client may still have queued when the process is over its budget.
const FAREWELL_BYTES_MAX: usize = 1024;
