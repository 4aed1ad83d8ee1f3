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

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use doorbell_core::Forward;
use doorbell_core::hub::ConnectionId;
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
    /// The other live nodes, as of the last tick.
    other_nodes: Arc<BTreeSet<String>>,
}

const GONE: Body = Body::Gone(Empty {});

impl<N: Network> Reactor<N> {
    pub(super) fn handle_relay(&mut self, id: SocketId, relay: Vec<u8>) {
        let Ok(Relay { from, body: Some(body) }) = Relay::decode(Bytes::from(relay)) else {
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
            let bounce =
                (!from.is_empty()).then(|| Forward::to(&from, encode(to.clone(), GONE), true));
            self.services.forward(Forward::to(&to, message, is_relay), bounce);
        }
    }

    /// Tells the sockets whose other halves were on a node that has left, died or been cut off.
    pub(super) fn notice_lost_nodes(&mut self) {
        let Polling { homes, visitors, outbox, other_nodes, .. } = &mut self.polling;
        let now = self.services.other_nodes();
        let before = std::mem::replace(other_nodes, now.clone());
        if before.is_subset(&now) {
            return;
        }
        let of_homes = homes.iter().flat_map(|(id, it)| {
            [&it.poll, &it.probe, &it.pipe].into_iter().flatten().map(move |to| (id, to))
        });
        for (&id, other) in visitors.iter().map(|(id, it)| (id, &it.home)).chain(of_homes) {
            if before.difference(&now).any(|node| other.starts_with(node)) {
                let to = self.shared.ids.address(ConnectionId::new(self.index, id));
                let message = encode(other.clone(), GONE);
                outbox.push(Outgoing { to, message, is_relay: true, from: String::new() });
            }
        }
    }

    /// Queues a relay from socket `id` to the address `to`. If the relay cannot be delivered, `id`
    /// hears that the other socket is gone.
    fn relay(&mut self, id: SocketId, to: String, body: Body) {
        let (address, wants_bounce) = (self.address(id), body != GONE);
        let from = if wants_bounce { address.clone() } else { String::new() };
        let message = encode(address, body);
        self.polling.outbox.push(Outgoing { to, message, is_relay: true, from });
    }

    fn address(&self, id: SocketId) -> String {
        self.shared.ids.address(self.connection_id(id))
    }
}

fn encode(from: String, body: Body) -> Bytes {
    Relay { from, body: Some(body) }.encode_to_vec().into()
}
