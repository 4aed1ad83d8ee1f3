//! A socket that serves a polled session, whose home may be on any node.

use std::time::Duration;

use doorbell_core::Disconnect;
use doorbell_core::session::Snapshot;
use doorbell_wire::schema::client::Empty;
pub use doorbell_wire::schema::handover::Visitor;
use doorbell_wire::schema::handover::relay::Body;
use doorbell_wire::schema::handover::visitor::Role;
use doorbell_wire::schema::handover::{Outgoing, Packets, Switch};
use doorbell_wire::socketio::{self, Poll};
use poller::{Network, SocketId};

use super::GONE;
use crate::net::reactor::connection::Stage;
use crate::net::reactor::{Reactor, take_out};

const PROBE: Role = Role::Probe(Empty {});
const SWITCHING: Role = Role::Switching(Empty {});

impl<N: Network> Reactor<N> {
    /// Holds a request until its session has something for it.
    pub fn open_poll(&mut self, id: SocketId, poll: Poll) {
        let Poll { session: home, origin, keep_alive, mark } = poll;
        let budget = self.input_budget(false);
        let origin_bytes = origin.as_ref().map_or(0, |it| it.len());
        let keep_alive = self.serve_stranger(id, budget.charge(origin_bytes)) && keep_alive;
        self.polls.origins.extend(origin.map(|origin| (id, origin)));
        self.relay(id, home.clone(), Body::Poll(mark));
        self.polling
            .visitors
            .insert(id, Visitor { home, role: Some(Role::PollKeepsAlive(keep_alive)) });
        self.enter(id, Stage::Polling, self.home_silence_max());
    }

    /// A WebSocket has come for the session at `home`.
    pub fn open_probe(&mut self, id: SocketId, home: String) {
        self.polling.visitors.insert(id, Visitor { home, role: Some(PROBE) });
    }

    pub fn is_visitor(&self, id: SocketId) -> bool {
        !self.polling.visitors.is_empty() && self.polling.visitors.contains_key(&id)
    }

    /// If the socket is a visitor, forgets that and tells its home that it has gone.
    pub fn forget_visitor(&mut self, id: SocketId) {
        if let Some(Visitor { home, .. }) = take_out(&mut self.polling.visitors, id) {
            self.relay(id, home, GONE);
        }
    }

    /// Sends the client away, so that it begins a new session.
    pub fn end_visit(&mut self, id: SocketId) {
        if self.stage(id) != Some(Stage::Polling) {
            return self.dismiss_client(id, "polling_ended");
        }
        self.forget_visitor(id);
        let response = socketio::unknown_session(self.polls.origins.remove(&id).as_ref());
        self.respond(id, &response, false);
    }

    /// A message on a visitor's WebSocket.
    pub fn handle_visitor_message(&mut self, id: SocketId, message: &[u8]) {
        let Some(Visitor { home, role }) = self.polling.visitors.get_mut(&id) else { return };
        let home = home.clone();
        match (*role, message) {
            (Some(PROBE), socketio::PROBE) => self.relay(id, home, Body::Probe(Empty {})),
            (Some(PROBE), socketio::UPGRADE) => {
                *role = Some(SWITCHING);
                self.relay(id, home, Body::Upgrade(Empty {}));
            }
            (Some(SWITCHING), _) => {
                let mut held = self.take_held(id);
                socketio::append(&mut held, message);
                self.hold(id, held);
            }
            (Some(Role::Piped(_)), _) => {
                let (message, from) = (message.to_vec().into(), self.address(id));
                self.polling.outbox.push(Outgoing { to: home, message, is_relay: false, from });
            }
            _ => self.disconnect(id, &Disconnect::bad_request()),
        }
    }

    pub(super) fn hear_from_home(&mut self, id: SocketId, body: Body) {
        let Some(Visitor { role, .. }) = self.polling.visitors.get_mut(&id) else { return };
        match (*role, body) {
            (Some(Role::PollKeepsAlive(keep_alive)), Body::Packets(Packets { payload, .. })) => {
                take_out(&mut self.polling.visitors, id);
                let origin = self.polls.origins.remove(&id);
                self.respond(id, &socketio::poll_response(payload, origin.as_ref()), keep_alive);
            }
            (Some(PROBE), Body::Packets(Packets { payload, .. })) => {
                self.write_packets(id, &payload)
            }
            (Some(SWITCHING), Body::Switch(switch)) => self.become_session(id, switch),
            (Some(SWITCHING), Body::Packets(Packets { payload, number: 1 })) => {
                *role = Some(Role::Piped(1));
                self.pipe(id, &payload);
                if let held @ [_, ..] = &self.take_held(id)[..] {
                    self.handle_visitor_message(id, held);
                }
            }
            (Some(Role::Piped(last)), Body::Packets(Packets { payload, number }))
                if number == last + 1 =>
            {
                *role = Some(Role::Piped(number));
                self.pipe(id, &payload);
            }
            // The home is gone, or a broker has lost some of what it sent.
            _ => self.end_visit(id),
        }
    }

    fn become_session(&mut self, id: SocketId, Switch { session, held }: Switch) {
        take_out(&mut self.polling.visitors, id);
        let details = Snapshot::from(session.unwrap_or_default()).details;
        self.enter(id, Stage::Greeting, self.options.core.client.stale_close_delay);
        self.drive(id, |session, cx| session.handle_switch(cx, details));
        let mut all = Vec::from(held);
        if let own @ [_, ..] = &self.take_held(id)[..] {
            socketio::append(&mut all, own);
        }
        self.hold(id, all);
        self.release_held(id);
    }

    fn pipe(&mut self, id: SocketId, payload: &[u8]) {
        self.write_packets(id, payload);
        self.enter(id, Stage::Open, self.home_silence_max());
    }

    fn write_packets(&mut self, id: SocketId, payload: &[u8]) {
        if let Some(wire) = self.wire(id).filter(|_| !payload.is_empty()) {
            self.poller.send(id, wire.frame(payload.into(), &self.options.wire));
        }
    }

    /// A home sends a heartbeat within this time, if it is there at all.
    fn home_silence_max(&self) -> Duration {
        let client = &self.options.core.client;
        client.ping_interval + client.pong_timeout + client.stale_close_delay
    }
}
