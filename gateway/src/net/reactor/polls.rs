//! Long polls. Each is a whole session that ends with the first turn that has something for it.
//!
//! Its socket ends with it. A second session on the same socket would have the same id, and could
//! be handed what was still on its way to the first.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use doorbell_core::Disconnect;
use doorbell_core::session::Phase;
use doorbell_wire::http::{Refusal, poll_response, receipts_response};
use http::HeaderValue;
use poller::{Network, SocketId};

use super::Reactor;
use super::closing::POLLED;

#[derive(Default)]
pub struct Polls {
    /// The `Origin` header of each poll that came from another site's page.
    pub origins: HashMap<SocketId, HeaderValue>,
    /// The polls to answer in this turn, each with its messages.
    pub due: BTreeMap<SocketId, Vec<Bytes>>,
}

impl<N: Network> Reactor<N> {
    pub(super) fn answer_polls(&mut self) {
        while let Some((&id, _)) = self.polls.due.first_key_value() {
            self.answer_poll(id, None);
        }
    }

    /// A request that brings receipts is a session too, which ends as soon as it has signed in.
    pub(super) fn answer_receipts(&mut self, id: SocketId, failure: Option<&Disconnect>) {
        let response = receipts_response(failure, self.polls.origins.remove(&id).as_ref());
        self.close_with(id, [response], failure.map_or("acknowledged", Disconnect::label), failure);
    }

    pub(super) fn refuse_poll(&mut self, id: SocketId) {
        let refusal = Refusal::poll_needs_history().readable_by(self.polls.origins.remove(&id));
        self.close_with(id, [refusal.encode()], Disconnect::not_available().label(), None);
    }

    /// `reason` is set if the session ends for another cause than having something to send.
    pub(super) fn answer_poll(&mut self, id: SocketId, reason: Option<&Disconnect>) {
        let mut messages = self.polls.due.remove(&id).unwrap_or_default();
        let origin = self.polls.origins.remove(&id);
        let Some(wire) = self.wire(id) else { return };
        let Some(cursor) = self.with_session(id, |session, cx| session.cursor(cx)) else { return };
        messages
            .extend(reason.map(|reason| wire.disconnect(reason, Phase::Open, &self.options.wire)));
        let cursor = cursor.map(|cursor| cursor.to_string()).unwrap_or_default();
        let response = poll_response(messages, &cursor, origin.as_ref());
        self.close_with(id, response, reason.map_or(POLLED, Disconnect::label), reason);
    }
}
