//! Socket.IO's packets that must wait before a session reads them: an event whose attachments are
//! still to come, and what a client sends while it switches from polling to WebSocket.

use std::collections::HashMap;

use doorbell_core::Disconnect;
use doorbell_core::limit::Charge;
use doorbell_wire::socketio;
use poller::{Network, SocketId};

use super::{Reactor, take_out};

pub type Held = HashMap<SocketId, (Vec<u8>, Charge)>;

impl<N: Network> Reactor<N> {
    pub(super) fn handle_packets(&mut self, id: SocketId, message: &[u8]) {
        let mut all = self.take_held(id);
        socketio::append(&mut all, message);
        self.pass_packets_on(id, all);
    }

    pub(super) fn release_held(&mut self, id: SocketId) {
        let held = self.take_held(id);
        self.pass_packets_on(id, held);
    }

    /// Keeps `packets` for later, or closes the connection if they would take too much memory.
    pub(super) fn hold(&mut self, id: SocketId, packets: Vec<u8>) {
        let is_held = |it: &&super::Connection| it.stage.is_live() && !packets.is_empty();
        let Some(connection) = self.poller.get(id).filter(is_held) else { return };
        let bytes_max =
            self.options.wire.endpoints.socketio.message_size_limit.saturating_mul(MESSAGES_MAX);
        let budget =
            self.input_budget(connection.session.phase() == doorbell_core::session::Phase::Open);
        match budget.take(packets.capacity()).filter(|_| packets.len() <= bytes_max) {
            Some(charge) => _ = self.held.insert(id, (packets, charge)),
            None => self.disconnect(id, &Disconnect::too_many_requests()),
        }
    }

    pub(super) fn take_held(&mut self, id: SocketId) -> Vec<u8> {
        take_out(&mut self.held, id).map(|(packets, _)| packets).unwrap_or_default()
    }

    fn pass_packets_on(&mut self, id: SocketId, mut packets: Vec<u8>) {
        let waiting_from = if self.switch_due(id).is_some() {
            Some(0)
        } else {
            socketio::unfinished_from(&packets)
        };
        let waiting = match waiting_from {
            Some(0) => std::mem::take(&mut packets),
            Some(start) => packets.split_off(start - 1).split_off(1),
            None => Vec::new(),
        };
        self.hold(id, waiting);
        if !packets.is_empty() {
            self.drive(id, |session, cx| session.handle_message(cx, packets));
        }
    }
}

/// As much may be held as this many messages of the largest size.
const MESSAGES_MAX: usize = 16;
