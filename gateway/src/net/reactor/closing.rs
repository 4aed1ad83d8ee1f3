//! The ways in which a connection ends. Each client is counted under exactly one reason.

use std::time::Duration;

use bytes::Bytes;
use doorbell_core::limit::Budget;
use doorbell_core::{Disconnect, metrics, throttled};
use doorbell_wire::Framing;
use doorbell_wire::http::Refusal;
use poller::{Network, SocketId};

use super::Reactor;
use super::connection::Stage;

/// The reason that a client is counted under.
pub type Label = &'static str;

impl<N: Network> Reactor<N> {
    /// Ends a session. The client gets all that is queued for it, and then the reason.
    pub(super) fn disconnect(&mut self, id: SocketId, disconnect: &Disconnect) {
        self.disconnect_as(id, disconnect, disconnect.label());
    }

    /// Asks a client that has done nothing wrong to connect again, which may be elsewhere.
    pub(super) fn dismiss_client(&mut self, id: SocketId, label: Label) {
        self.disconnect_as(id, &Disconnect::reconnect(), label);
    }

    fn disconnect_as(&mut self, id: SocketId, disconnect: &Disconnect, label: Label) {
        let Some(connection) = self.poller.get(id) else { return };
        match connection.wire.framing {
            Framing::Poll => return self.answer_poll(id, Some(disconnect)),
            Framing::Receipts => return self.answer_receipts(id, Some(disconnect)),
            _ => {}
        }
        let last =
            connection.wire.disconnect(disconnect, connection.session.phase(), &self.options.wire);
        self.close_with(id, [last], label, Some(disconnect));
    }

    /// Ends a session by WebSocket's own rules: the peer asked to, or broke them.
    pub(super) fn close_frame(&mut self, id: SocketId, status: Option<(u16, &str)>, label: Label) {
        let Some(wire) = self.wire(id) else { return };
        self.poller.discard_unsent(id);
        let given =
            status.map(|(code, reason)| Disconnect { code: code.into(), reason: reason.into() });
        let last = wire.framing.is_websocket().then(|| wire.close(status));
        self.close_with(id, Vec::from_iter(last), label, given.as_ref());
    }

    /// A client that falls too far behind gets the events that were sent so far, in order, and is
    /// then closed with 3008.
    pub(super) fn handle_blocked(&mut self, id: SocketId, waiting_bytes: usize) {
        let Some(stage) = self.stage(id) else { return };
        // All that a client is sent before it signs in is pongs, and no honest one piles those up.
        let piles_up_pongs = stage == Stage::Greeting && waiting_bytes > Budget::SMALL_BYTES;
        if piles_up_pongs || !self.charge_stranger(id, self.unsent_bytes(id)) {
            return self.drop_connection(id, "slow");
        }
        let (core, share) = (&self.options.core, self.unsent_bytes_max());
        if waiting_bytes <= core.client.queue_max_size && self.output_bytes() <= share {
            return;
        }
        if stage.is_live() {
            self.poller.discard_unsent(id);
            self.disconnect(id, &Disconnect::slow());
        }
        // The rest of the frame under way is kept only for the sake of the close frame behind it.
        let holds_too_much =
            self.output_bytes() > share && self.unsent_bytes(id) > CLOSING_BYTES_MAX;
        if holds_too_much || !(stage.is_live() || stage.is_ending()) {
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
    pub(super) fn drop_connection(&mut self, id: SocketId, label: Label) {
        self.end_session(id, label, None);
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
        self.forget_home(id);
    }

    /// Ends the session, and sends `last` as its final bytes. `given` is the code and the reason
    /// that those bytes tell the client, for the journal.
    pub(super) fn close_with(
        &mut self,
        id: SocketId,
        last: impl Into<Vec<Bytes>>,
        label: Label,
        given: Option<&Disconnect>,
    ) {
        if !self.end_session(id, label, given) {
            return;
        }
        if self.wire(id).is_some_and(|wire| wire.framing == Framing::Polled) {
            return self.close_home(id, last.into());
        }
        self.poller.send_pieces(id, last.into());
        self.linger(id, Stage::Closing);
    }

    /// Returns whether there was a session to end.
    fn end_session(&mut self, id: SocketId, label: Label, given: Option<&Disconnect>) -> bool {
        // A poll that is answered is followed by the next, so its client has not gone.
        if label != POLLED {
            let (code, reason) = (given.map_or(0, |it| it.code), describe_close(label, given));
            self.with_session(id, |session, cx| session.record_close(cx, code, reason));
        }
        self.forget_visitor(id);
        let ended = self.close_session(id);
        if ended {
            metrics::count(&self.metrics.closed, label);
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
    pub(super) fn output_bytes(&self) -> usize {
        self.poller.output().held() + self.poller.network().all_unsent_bytes() + self.polling.bytes
    }

    /// This reactor's share of `limits.unsent_bytes`.
    pub(super) fn unsent_bytes_max(&self) -> usize {
        self.options.core.limits.unsent_bytes / self.options.runtime.reactors
    }

    fn is_crowded(&self) -> bool {
        self.shared.limits.descriptors.clients() >= self.shared.limits.descriptors.clients_max()
    }
}

/// Why a connection has ended, for people to read.
fn describe_close(label: Label, given: Option<&Disconnect>) -> &str {
    match label {
        "client" => "the client closed the connection",
        "hung_up" => "the client hung up",
        "reset" => "the connection broke",
        "max_age" => "it reached client.max_age",
        "shed" => "the node was shedding clients",
        label => given.map_or(label, |given| &given.reason),
    }
}

pub const POLLED: Label = "polled";
const LINGER: Duration = Duration::from_secs(5);
/// A client that has stopped reading gets longer to wake up and find the reason.
const LINGER_WHILE_BLOCKED: Duration = Duration::from_secs(30);
/// The few descriptors that are left must go round.
const LINGER_WHILE_CROWDED: Duration = Duration::from_millis(100);
/// What a slow client may still have queued when the process is over its budget.
const CLOSING_BYTES_MAX: usize = 1024;
