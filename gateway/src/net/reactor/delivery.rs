//! From an event in the mailbox to bytes queued on a socket.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use doorbell_core::hub::{Body, Delivery, Post};
use doorbell_core::session::{Status, Verdict};
use doorbell_core::{Cursor, Disconnect};
use doorbell_wire::{Framing, Wire};
use poller::{Network, SocketId};

use super::Reactor;

impl<N: Network> Reactor<N> {
    pub(super) fn handle_delivery(&mut self, delivery: Delivery, now: Instant) {
        match delivery {
            Delivery::Direct(id, event) => {
                self.deliver(id, [&event]);
                self.metrics.delivery_delay_seconds.observe(event.age(now).as_secs_f64());
            }
            Delivery::Roster(event) => self.start_fanout(event),
            Delivery::Message(id, message, charge) => {
                self.handle_emulated(id, message);
                drop(charge);
            }
        }
    }

    pub(super) fn deliver<'a>(
        &mut self,
        id: SocketId,
        events: impl IntoIterator<Item = &'a Arc<Post>>,
    ) {
        for event in events {
            let Some(connection) = self.poller.get_mut(id) else { break };
            let wire = connection.wire;
            // A cursor is made from the whole session, which the fast path does not look at.
            match if wire.needs_cursor(event) {
                Verdict::Consider
            } else {
                connection.session.accept(event)
            } {
                Verdict::Send => {
                    if let Err(disconnect) = self.send_event(id, wire, event, None) {
                        self.disconnect(id, &disconnect);
                    }
                }
                Verdict::Skip => {}
                Verdict::Consider => self.drive(id, |session, cx| session.handle_post(cx, event)),
            }
        }
    }

    /// Gives up on getting `events` to a client, which will be told so. Commands still reach it.
    pub(super) fn give_up<'a>(
        &mut self,
        id: SocketId,
        events: impl Iterator<Item = &'a Arc<Post>>,
    ) {
        let mut missed = false;
        for event in events {
            match &event.body {
                Body::Resync | Body::Command(_) | Body::Lookup(_) => self.deliver(id, [event]),
                Body::Event(_) => {
                    missed |= self
                        .poller
                        .get_mut(id)
                        .is_some_and(|found| found.session.handle_skipped(event))
                }
            }
        }
        if missed {
            self.metrics.fanout_abandoned.inc();
            self.restart_resync();
        }
    }

    pub(super) fn send_event(
        &mut self,
        id: SocketId,
        wire: Wire,
        event: &Post,
        mark: Option<Cursor>,
    ) -> Status {
        self.delivered += 1;
        self.send(id, wire, wire.event(event, &self.options.wire), mark)
    }

    /// Queues a message, or fails if it had no form on this connection's wire.
    pub(super) fn send(
        &mut self,
        id: SocketId,
        wire: Wire,
        message: Option<Bytes>,
        mark: Option<Cursor>,
    ) -> Status {
        let message = message.ok_or_else(Disconnect::inappropriate_protocol)?;
        match mark {
            _ if wire.framing == Framing::Poll => {
                self.polls.due.entry(id).or_default().push(message)
            }
            Some(cursor) => {
                self.poller.send_pieces(id, [format!("id: {cursor}\n").into(), message])
            }
            None => self.poller.send(id, message),
        }
        Ok(())
    }
}
