//! Engine.IO's long polling, whose session outlasts its requests.
//!
//! The session stays with the socket of its handshake, its *home*. That socket is never used again,
//! but its slot gives the session its id, its timer and its way through an upgrade. Any other socket
//! of the client, on any node, is a *visitor*: a poll that waits for packets, or a WebSocket that the
//! client wants to switch to. A home and its visitors speak by [`Relay`]s, and know each other by address.
//!
//! Most clients switch at once, so a home puts off their first packets for a moment. If the switch
//! comes in that time, the WebSocket gets them and is the session, and the home ends. After a later
//! switch the WebSocket is a *pipe*, which only carries the home's packets.

mod home;
mod saved;
mod visitor;

use std::collections::HashMap;

use doorbell_core::Forward;
use doorbell_wire::schema::client::Empty;
use doorbell_wire::schema::handover::relay::Body;
use doorbell_wire::schema::handover::{Outgoing, Relay};
use home::Home;
use poller::{Network, SocketId};
use prost::Message;
use visitor::Visitor;

use super::Reactor;
use super::handover::Phase;

#[derive(Default)]
pub struct Polling {
    homes: HashMap<SocketId, Home>,
    visitors: HashMap<SocketId, Visitor>,
    /// Homes that may have something to send at the end of this turn.
    due: Vec<SocketId>,
    /// The bytes that wait in all homes.
    pub bytes: usize,
    /// What this turn has for other sockets. During an upgrade it waits, and moves with the sockets.
    pub outbox: Vec<Outgoing>,
}

const GONE: Body = Body::Gone(Empty {});

impl<N: Network> Reactor<N> {
    pub(super) fn handle_relay(&mut self, id: SocketId, relay: Vec<u8>) {
        let Ok(Relay { from, body: Some(body) }) = Relay::decode(bytes::Bytes::from(relay)) else {
            return;
        };
        if self.polling.homes.contains_key(&id) {
            self.hear_from_visitor(id, from, body);
        } else if self.polling.visitors.get(&id).is_some_and(|it| it.home == from) {
            self.hear_from_home(id, body);
        } else if body != GONE {
            self.relay(id, from, GONE);
        }
    }

    /// Ends a turn's work for polled sessions.
    pub(super) fn send_relays(&mut self) {
        self.serve_homes();
        if self.polling.outbox.is_empty() || !matches!(self.phase, Phase::Serving) {
            return;
        }
        for Outgoing { to, message, is_relay, from } in std::mem::take(&mut self.polling.outbox) {
            let gone = || Relay { from: to.clone(), body: Some(GONE) }.encode_to_vec().into();
            let bounce = (!from.is_empty()).then(|| Forward::to(&from, gone(), true));
            self.services.forward(Forward::to(&to, message, is_relay), bounce);
        }
    }

    /// If it cannot be sent, `id` hears that the other socket is gone.
    fn relay(&mut self, id: SocketId, to: String, body: Body) {
        let (address, wants_bounce) = (self.address(id), body != GONE);
        let from = if wants_bounce { address.clone() } else { String::new() };
        let message = Relay { from: address, body: Some(body) }.encode_to_vec().into();
        self.polling.outbox.push(Outgoing { to, message, is_relay: true, from });
    }

    fn address(&self, id: SocketId) -> String {
        self.shared.ids.address(self.connection_id(id))
    }
}
