//! A polled session: the packets that wait for its client, and the sockets that come for them.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use doorbell_core::Disconnect;
use doorbell_core::limit::{Budget, ITEM_BYTES};
use doorbell_wire::http::response_pieces;
use doorbell_wire::schema::handover::relay::Body;
use doorbell_wire::schema::handover::{Packets, Switch};
use doorbell_wire::socketio;
use http::HeaderValue;
use poller::{Network, SocketId, Tick};

use super::GONE;
use crate::net::reactor::connection::Stage;
use crate::net::reactor::{Reactor, take_out};

#[derive(Default)]
pub struct Home {
    /// Each is one or more packets.
    pub messages: VecDeque<Bytes>,
    pub bytes: usize,
    /// The addresses of its visitors.
    pub poll: Option<String>,
    pub probe: Option<String>,
    pub pipe: Option<String>,
    /// How many relays of packets the pipe has been sent.
    pub piped: u64,
    /// The mark of the last poll.
    pub last_poll: u64,
    /// Until then, the client's packets wait for a switch.
    pub switch_due: Option<Tick>,
}

impl<N: Network> Reactor<N> {
    pub fn open_home(&mut self, id: SocketId, origin: Option<&HeaderValue>) {
        let response = socketio::handshake(&self.address(id), origin, &self.options.wire);
        self.poller.send_pieces(id, response_pieces(&response, false));
        self.poller.finish(id);
        let switch_due = Some(self.now() + SWITCH_WAIT);
        self.polling.homes.insert(id, Home { switch_due, ..Home::default() });
    }

    /// Keeps a message for the client's next poll. An urgent one goes ahead of the others.
    pub fn queue_at_home(&mut self, id: SocketId, message: Bytes, is_urgent: bool) {
        let polling = &mut self.polling;
        let Some(home) = polling.homes.get_mut(&id).filter(|_| !message.is_empty()) else { return };
        (home.bytes, polling.bytes) =
            (home.bytes + weight(&message), polling.bytes + weight(&message));
        home.messages.insert(if is_urgent { 0 } else { home.messages.len() }, message);
        polling.due.extend((polling.due.last() != Some(&id)).then_some(id));
    }

    /// The session has ended. The home stays until its client has had `last`, or the stage is over.
    pub fn close_home(&mut self, id: SocketId, last: Vec<Bytes>) {
        last.into_iter().for_each(|message| self.queue_at_home(id, message, false));
        self.polling.due.push(id);
        self.enter(id, Stage::Closing, LINGER);
    }

    pub fn forget_home(&mut self, id: SocketId) {
        let Some(home) = take_out(&mut self.polling.homes, id) else { return };
        self.polling.bytes -= home.bytes;
        [home.poll, home.probe, home.pipe]
            .into_iter()
            .flatten()
            .for_each(|it| self.relay(id, it, GONE));
    }

    /// Until when a home's input waits for a switch.
    pub fn switch_due(&self, id: SocketId) -> Option<Tick> {
        self.polling.homes.get(&id)?.switch_due
    }

    pub fn stop_awaiting_switch(&mut self, id: SocketId) {
        if self.polling.homes.get_mut(&id).and_then(|home| home.switch_due.take()).is_some() {
            self.release_held(id);
        }
    }

    pub(super) fn hear_from_visitor(&mut self, id: SocketId, from: String, body: Body) {
        let now = self.now();
        let Some(home) = self.polling.homes.get_mut(&id) else { return };
        self.polling.due.push(id);
        let is = |visitor: &Option<String>| visitor.as_ref() == Some(&from);
        match body {
            // A proxy has made a poll again, and the first answer may be lost.
            Body::Poll(mark) if home.poll.is_some() || (mark != 0 && mark == home.last_poll) => {
                self.relay(id, from, GONE);
                self.drop_connection(id, "protocol_error");
            }
            Body::Poll(mark) if home.pipe.is_none() => {
                (home.poll, home.last_poll) = (Some(from), mark)
            }
            Body::Probe(_) if home.probe.is_none() && home.pipe.is_none() => {
                home.probe = Some(from.clone());
                home.switch_due = home.switch_due.map(|_| now + PROBED_SWITCH_WAIT);
                self.relay(id, from, packets(socketio::PROBE_ANSWER.into(), 0));
            }
            Body::Upgrade(_) if is(&home.probe) && home.switch_due.is_some() => {
                home.probe = None;
                self.switch(id, from);
            }
            Body::Upgrade(_) if is(&home.probe) => (home.probe, home.pipe) = (None, Some(from)),
            Body::Gone(_) if is(&home.probe) => {
                home.probe = None;
                self.stop_awaiting_switch(id);
            }
            Body::Gone(_) if is(&home.poll) || is(&home.pipe) => {
                self.drop_connection(id, "hung_up")
            }
            Body::Gone(_) => {}
            _ => self.relay(id, from, GONE),
        }
    }

    pub fn serve_homes(&mut self) {
        while let Some(id) = self.polling.due.pop() {
            self.serve_home(id);
            let Some(home) = self.polling.homes.get(&id) else { continue };
            let limit = match self.output_bytes() > self.unsent_bytes_max() {
                true => Budget::SMALL_BYTES,
                false => self.options.core.client.queue_max_size,
            };
            let is_closed = self.stage(id) == Some(Stage::Closing);
            // As on a socket, the message that is next may be of any size.
            if home.bytes - home.messages.front().map_or(0, weight) > limit {
                self.disconnect(id, &Disconnect::slow());
                self.drop_connection(id, "slow");
            } else if is_closed && home.messages.is_empty() {
                self.drop_connection(id, "closed");
            }
        }
    }

    /// Gives a home's visitors what they can take.
    fn serve_home(&mut self, id: SocketId) {
        while let Some(home) = self.polling.homes.get_mut(&id) {
            // A client switches only once its poll has come back.
            let is_switching = home.probe.is_some() || home.pipe.is_some();
            let (has_messages, before) = (!home.messages.is_empty(), home.bytes);
            let (to, body) =
                match (home.poll.take_if(|_| has_messages || is_switching), home.pipe.clone()) {
                    (Some(poll), None) if has_messages => {
                        (poll, packets(home.take(POLL_PACKETS_MAX), 0))
                    }
                    (Some(poll), _) => (poll, packets(socketio::NOOP.into(), 0)),
                    (None, Some(pipe)) if has_messages || home.piped == 0 => {
                        home.piped += 1;
                        (pipe, packets(home.take(usize::MAX), home.piped))
                    }
                    (None, _) => return,
                };
            self.polling.bytes -= before - home.bytes;
            self.relay(id, to, body);
        }
    }

    /// Makes the WebSocket at `to` the session.
    fn switch(&mut self, id: SocketId, to: String) {
        let session = self.with_session(id, |session, cx| session.save(cx).into());
        let held = self.take_held(id).into();
        self.relay(
            id,
            to,
            if session.is_some() { Body::Switch(Switch { session, held }) } else { GONE },
        );
        self.drop_connection(id, "switched");
    }
}

impl Home {
    /// The first message, and as many more as fit.
    fn take(&mut self, packets_max: usize) -> Vec<u8> {
        let (mut payload, mut count) = (Vec::new(), 0);
        while let Some(message) = self.messages.pop_front_if(|next| {
            count += socketio::packets(next).count();
            payload.is_empty()
                || (count <= packets_max && payload.len() + next.len() <= PAYLOAD_BYTES_MAX)
        }) {
            self.bytes -= weight(&message);
            socketio::append(&mut payload, &message);
        }
        payload
    }
}

fn packets(payload: Vec<u8>, number: u64) -> Body {
    Body::Packets(Packets { payload: payload.into(), number })
}

fn weight(message: &Bytes) -> usize {
    message.len() + ITEM_BYTES
}

/// How long a home waits for a switch to WebSocket, which delays the sign-in of a client that only
/// polls. A client that has sent its probe gets the longer wait.
const SWITCH_WAIT: Duration = Duration::from_millis(500);
const PROBED_SWITCH_WAIT: Duration = Duration::from_secs(4);
const LINGER: Duration = Duration::from_secs(5);
/// The client of `python-socketio` refuses a response that has more.
const POLL_PACKETS_MAX: usize = 16;
/// Well within what a broker carries in one message.
const PAYLOAD_BYTES_MAX: usize = 256 << 10;
