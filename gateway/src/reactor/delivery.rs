//! From an event in the mailbox to bytes queued on a socket.

use std::sync::Arc;

use poller::{Network, SocketId};

use super::Reactor;
use crate::hub::{Delivery, Event};

impl<N: Network> Reactor<N> {
    pub(super) fn handle_delivery(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Direct(id, event) => {
                self.deliver(id, [&event]);
                self.node.metrics.delivery_delay_seconds.observe(event.age().as_secs_f64());
            }
            Delivery::Roster(event) => self.start_fanout(event),
        }
    }

    pub(super) fn deliver<'a>(
        &mut self,
        id: SocketId,
        events: impl IntoIterator<Item = &'a Arc<Event>>,
    ) {
        let mut delivered = 0;
        for event in events {
            let Some(connection) = self.poller.get(id) else { break };
            if connection.session.accepts(event) {
                let wire = connection.wire;
                self.poller.send(id, event.encoded(wire.key(), |push| wire.push(push)));
                delivered += 1;
            }
        }
        self.node.metrics.delivered.inc_by(delivered);
    }

    /// Gives up on getting `events` to a client, which will be told so.
    pub(super) fn give_up<'a>(
        &mut self,
        id: SocketId,
        mut events: impl Iterator<Item = &'a Arc<Event>>,
    ) {
        let Some(connection) = self.poller.get_mut(id) else { return };
        if events.any(|event| connection.session.accepts(event)) {
            connection.session.note_skipped();
            self.node.metrics.fanout_abandoned.inc();
            self.restart_resync();
        }
    }
}
