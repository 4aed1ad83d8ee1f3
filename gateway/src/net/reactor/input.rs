//! From a readable socket to requests and messages.
//!
//! Input is parsed where it was read, in the reactor's one buffer. Only what is left over is copied
//! to the connection, and that copy is freed as soon as it is used up.

use std::borrow::Cow;
use std::mem;

use doorbell_core::Disconnect;
use doorbell_core::limit::{Budget, work};
use doorbell_core::session::Phase;
use doorbell_wire::Format;
use doorbell_wire::http::Refusal;
use poller::{Network, Received, SocketId};
use ws_codec::{Decoder, Event};

use super::Reactor;
use super::connection::{Partial, Stage};

impl<N: Network> Reactor<N> {
    pub(super) fn read(&mut self, id: SocketId) {
        self.naps.count_read();
        let mut buffer = mem::take(&mut self.scratch.read_buffer);
        // If the connection pauses, the rest of this read must be kept in memory. So while the
        // input budget is tight, reads are short.
        let is_known = self.poller.get(id).is_some_and(|it| it.is_known(it.partial.as_deref()));
        let is_tight = self.input_budget(is_known).is_tight();
        let length = if is_tight { SHORT_READ_BYTES } else { buffer.len() };
        match self.poller.receive(id, &mut buffer[..length]) {
            Received::Bytes(length) => self.consume(id, &mut buffer[..length]),
            // The read may have changed how much input TLS holds, so the charge is renewed.
            Received::Nothing => {
                let partial = self.take_partial(id);
                self.keep(id, partial);
            }
            Received::Closed => self.drop_connection(id, "hung_up"),
            Received::Failed(_) => self.drop_connection(id, "reset"),
        }
        self.scratch.read_buffer = buffer;
    }

    /// Tells the poller whether to report the connection as readable.
    pub(super) fn update_pause(&mut self, id: SocketId) {
        let paused = self.poller.get(id).is_some_and(|it| !it.is_read());
        self.poller.set_paused(id, paused);
    }

    /// Catches up with what a pause put off, if it is over.
    pub(super) fn resume(&mut self, id: SocketId) {
        if self.poller.get(id).is_some_and(|connection| !connection.is_paused()) {
            self.update_pause(id);
            self.drive(id, |session, cx| session.handle_time(cx));
            self.consume(id, &mut []);
        }
    }

    /// Handles what was left over and then `fresh`, until it runs out or the connection pauses.
    fn consume(&mut self, id: SocketId, fresh: &mut [u8]) {
        let mut partial = self.take_partial(id);
        let mut unparsed = mem::take(&mut partial.unparsed);
        if unparsed.is_empty() {
            let used = self.parse(id, &mut partial, fresh, 0);
            unparsed.extend_from_slice(&fresh[used..]);
        } else {
            // After a pause, none of `unparsed` has been looked at. After a read, only the fresh
            // bytes have not.
            let seen = if fresh.is_empty() { 0 } else { unparsed.len() };
            unparsed.extend_from_slice(fresh);
            let used = self.parse(id, &mut partial, &mut unparsed, seen);
            if used > 0 {
                unparsed = unparsed[used..].to_vec();
            }
        }
        partial.unparsed = unparsed;
        self.keep(id, partial);
    }

    fn take_partial(&mut self, id: SocketId) -> Partial {
        let partial = self.poller.get_mut(id).and_then(|connection| connection.partial.take());
        partial.map(|boxed| *boxed).unwrap_or_default()
    }

    /// Keeps what is left of a connection's input, and charges it for that and for what TLS holds.
    fn keep(&mut self, id: SocketId, mut partial: Partial) {
        let Some(connection) = self.poller.get(id) else { return };
        if connection.stage.is_ending() {
            partial = Partial::default();
        }
        let below = self.poller.network().input_bytes(id);
        if partial.is_empty() && below == 0 {
            return;
        }
        let (budget, bytes) =
            (self.input_budget(connection.is_known(Some(&partial))), partial.held_bytes() + below);
        partial.charge = Some(budget.charge(bytes));
        let is_allowed = budget.allows(bytes);
        if !partial.decoder.is_idle() {
            let due = self.now() + self.options.core.limits.message_timeout;
            partial.message_due.get_or_insert(due);
        }
        let Some(connection) = self.poller.get_mut(id) else { return };
        match connection.stage {
            // A paused connection's input waits for us, not for its sender.
            _ if connection.is_paused() || is_allowed => {
                connection.partial = Some(Box::new(partial));
                self.arm_timer(id);
            }
            stage if stage.is_ending() => self.drop_connection(id, "slow"),
            stage if stage.is_live() => self.disconnect(id, &Disconnect::too_many_requests()),
            _ if partial.request.is_some() => self.refuse(id, &Refusal::over(&budget)),
            // The peer may be an `EventSource`, which gives up for good after an error status, but
            // reconnects after a hang-up.
            _ => self.refuse_silently(id, &Refusal::over(&budget)),
        }
    }

    pub(super) fn input_budget(&self, is_known: bool) -> Budget {
        self.shared.limits.budget(is_known, &self.options.core.limits)
    }

    /// Handles requests and frames from `input`, and returns how many bytes it used. The first
    /// `seen` bytes were searched before, and hold no complete HTTP head.
    fn parse(
        &mut self,
        id: SocketId,
        partial: &mut Partial,
        mut input: &mut [u8],
        mut seen: usize,
    ) -> usize {
        let (length, mut frames) = (input.len(), 0);
        while let Some(connection) = self.poller.get(id).filter(|found| !found.is_paused()) {
            let before = input.len();
            match connection.stage {
                _ if input.is_empty() => break,
                Stage::KeptAlive if self.poller.is_blocked(id) => self.set_parked(id, true),
                // Responses that come within one turn would pile up before any was found blocked.
                Stage::KeptAlive if self.poller.unsent_bytes(id) > RESPONSES_BYTES_MAX => {
                    self.park(id)
                }
                Stage::Request | Stage::KeptAlive => {
                    let used =
                        self.read_request(id, &mut partial.request, input, mem::take(&mut seen));
                    input = &mut mem::take(&mut input)[used..];
                }
                // It is read only to notice a hang-up. No client sends a request behind a poll.
                Stage::Polling => {
                    self.end_visit(id);
                    return length;
                }
                stage if stage.is_live() && !connection.wire.framing.is_websocket() => {
                    return length;
                }
                Stage::Greeting | Stage::Open | Stage::Pinged => {
                    if self.throttle(id, frames) {
                        break;
                    }
                    frames += 1;
                    self.read_frame(id, &mut partial.decoder, &mut input);
                    partial.message_due.take_if(|_| partial.decoder.is_idle());
                }
                // Reading on, rather than closing with input unread, keeps the kernel from sending
                // a reset that could destroy our last bytes before the peer has seen them.
                Stage::Closing | Stage::Dismissed => return length,
                Stage::Responding | Stage::RespondingLast | Stage::Interrupted => break,
            }
            if input.len() == before {
                break;
            }
        }
        length - input.len()
    }

    fn read_frame(&mut self, id: SocketId, decoder: &mut Decoder, input: &mut &mut [u8]) {
        let Some(wire) = self.wire(id) else { return };
        let message = match decoder.decode(input, &wire.rules(&self.options.wire)) {
            Ok(Some(Event::Text(Cow::Borrowed(text)))) => Cow::Borrowed(text.as_bytes()),
            Ok(Some(Event::Text(Cow::Owned(text)))) => Cow::Owned(text.into_bytes()),
            Ok(Some(Event::Binary(bytes))) => wire.protocol().read_binary(bytes),
            Ok(Some(Event::Ping(payload))) => {
                self.poller.send_urgent(id, wire.pong(&payload));
                return self.spend(id, 1);
            }
            Ok(Some(Event::Pong(_))) if wire.protocol().has_frame_pings() => {
                self.handle_pong(id);
                return;
            }
            Ok(Some(Event::Pong(_)) | None) => return,
            Ok(Some(Event::Close(status))) => {
                return self.close_frame(id, status.map(|(code, _)| (code, "")), "client");
            }
            Err(error) => {
                let code = error.close_code();
                let label = if code == 1009 { "message_size" } else { "protocol_error" };
                return self.close_frame(id, Some((code, error.reason())), label);
            }
        };
        self.handle_message(id, message);
    }

    /// A message that came by a request of its own. There is no socket to stop reading, so a client
    /// that sends too many cannot be made to wait.
    pub(super) fn handle_emulated(&mut self, id: SocketId, message: Vec<u8>) {
        let Some(wire) = self.wire(id) else { return };
        if self.is_far_behind(id) && !wire.protocol().is_pong(&message) {
            self.disconnect(id, &Disconnect::too_many_requests());
        } else if wire.protocol().has_emulation() && !wire.framing.is_websocket() {
            self.handle_message(id, message.into());
        }
    }

    pub(super) fn handle_message(&mut self, id: SocketId, message: Cow<[u8]>) {
        let Some(connection) = self.poller.get(id) else { return };
        let (protocol, phase) = (connection.wire.protocol(), connection.session.phase());
        let is_socketio = connection.wire.format == Format::SocketIo;
        if is_socketio && self.is_visitor(id) {
            self.spend(id, work::of_message(1, message.len()));
            return self.handle_visitor_message(id, &message);
        }
        if protocol.is_pong(&message) && self.handle_pong(id) {
            return;
        }
        let requests = protocol.count_requests(&message, phase);
        self.spend(id, work::of_message(requests, message.len()));
        if let Some(events) = protocol.read_receipt(&message).filter(|_| phase == Phase::Open) {
            return self.acknowledge(id, events);
        }
        // A signed-in client's command stops the naps. Sign-in messages do not: they come in
        // storms, and can wait as the handshake did.
        if phase == Phase::Open {
            self.naps.hurry(self.now());
        }
        if is_socketio {
            self.handle_packets(id, &message);
        } else if requests > 0 {
            self.drive(id, |session, cx| session.handle_message(cx, message.into_owned()));
        }
    }
}

/// Enough for a pong, a renewal or a usual request.
const SHORT_READ_BYTES: usize = 2048;
/// With more of a caller's responses queued, its next request waits for the next turn.
const RESPONSES_BYTES_MAX: usize = 16 * 1024;
