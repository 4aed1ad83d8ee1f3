//! From an event in the mailbox to bytes queued on a socket.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use doorbell_core::hub::{Body, ChannelId, Delivery, Post};
use doorbell_core::session::{Form, Status, Verdict};
use doorbell_core::{Cursor, Disconnect};
use doorbell_wire::{Framing, Wire};
use poller::{Network, SocketId};

use super::connection::Connection;
use super::{Mail, Reactor};

impl<N: Network> Reactor<N> {
    pub(super) fn handle_delivery(
        &mut self,
        delivery: Delivery,
        next: Option<&Mail>,
        now: Instant,
    ) {
        match delivery {
            Delivery::Direct(id, event) => {
                self.deliver(id, &event);
                // An event is timed once, however many members it has here.
                let goes_on = matches!(
                    next,
                    Some(Mail::Delivery(Delivery::Direct(_, next) | Delivery::Roster(next)))
                        if Arc::ptr_eq(next, &event)
                );
                if !goes_on {
                    self.metrics.delivery_delay_seconds.observe(event.age(now).as_secs_f64());
                }
            }
            Delivery::Roster(event) => self.start_fanout(event),
            Delivery::Message(id, message, _charge) => self.handle_emulated(id, message),
            Delivery::Relay(id, relay, _charge) => self.handle_relay(id, relay),
        }
    }

    pub(super) fn deliver(&mut self, id: SocketId, event: &Arc<Post>) {
        let Some(Connection { wire, session, .. }) = self.poller.get_mut(id) else { return };
        if event.channel == ChannelId::UNJOINED && !wire.profile().has_rooms {
            return;
        }
        if matches!(event.body, Body::Command(_)) && wire.profile().has_rooms {
            self.catch_up_with_fanouts(id);
            return self.drive(id, |session, cx| session.handle_post(cx, event));
        }
        // A cursor is made from the whole session, which the fast path does not look at.
        let (wire, is_fast) = (*wire, !wire.needs_cursor(event));
        match if is_fast { session.accept(event) } else { Verdict::Consider } {
            Verdict::Send => {
                let sent = self.send_event(id, wire, event, Form::Plain, None);
                sent.unwrap_or_else(|disconnect| self.disconnect(id, &disconnect))
            }
            Verdict::Skip => {}
            Verdict::Consider => self.drive(id, |session, cx| session.handle_post(cx, event)),
        }
    }

    /// Gives up on getting an event to a client, and returns whether the client must be told so.
    /// Commands still reach it.
    pub(super) fn skip(&mut self, id: SocketId, post: &Arc<Post>) -> bool {
        let Body::Event(_) = post.body else {
            self.deliver(id, post);
            return false;
        };
        self.poller.get_mut(id).is_some_and(|found| found.session.handle_skipped(post))
    }

    pub(super) fn send_event(
        &mut self,
        id: SocketId,
        wire: Wire,
        post: &Post,
        form: Form,
        cursor: Option<Cursor>,
    ) -> Status {
        self.delivered += 1;
        self.send(id, wire, wire.event(post, form, cursor.as_ref(), &self.options.wire), cursor)?;
        if let Body::Event(event) = &post.body {
            self.note_event(id, event);
        }
        Ok(())
    }

    /// Queues a message, or fails if it had no form on this connection's wire.
    pub(super) fn send(
        &mut self,
        id: SocketId,
        wire: Wire,
        message: Option<Bytes>,
        cursor: Option<Cursor>,
    ) -> Status {
        let Some(message) = message else {
            doorbell_core::throttled!(
                warn,
                "closed a JSON client, for which there was a payload that is not JSON"
            );
            return Err(Disconnect::inappropriate_protocol());
        };
        match cursor.filter(|_| wire.framing == Framing::Sse) {
            _ if message.is_empty() => {}
            _ if wire.framing == Framing::Polled => self.queue_at_home(id, message, false),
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
