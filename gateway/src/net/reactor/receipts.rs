//! What follows the writing of an event: its entry in the journal, and the wait for a receipt from
//! a client whose protocol cannot send the event's id. Such a client acknowledges by a pong, or by
//! a number.

use std::collections::HashMap;

use doorbell_core::{Event, EventId, Publication};
use doorbell_wire::Receipts::{ById, ByNumber, ByPong};
use poller::{Network, SocketId};

use super::Reactor;
use super::connection::Stage;

#[derive(Default)]
pub struct Receipts {
    /// Only a connection that has events without a receipt is here.
    pub awaited: HashMap<SocketId, Awaited>,
    /// Those to ping at the end of the turn, so that one ping serves all of a turn's events.
    due: Vec<SocketId>,
}

/// One connection's events that await a receipt. Where receipts come by number, each pong moves
/// `unpinged` to `pinged`, so an event that is not acknowledged is forgotten at the second pong.
#[derive(Default)]
pub struct Awaited {
    /// The events sent before the ping that is under way.
    pub pinged: Vec<EventId>,
    pub unpinged: Vec<EventId>,
}

impl<N: Network> Reactor<N> {
    /// Whether writing this event must be noted, in the journal or for a receipt.
    pub(super) fn is_noted(&self, event: &Event) -> bool {
        event
            .publication()
            .is_some_and(|it| it.id.is_some() || self.is_for_journal(&event.channel, it))
    }

    pub(super) fn note_event(&mut self, id: SocketId, event: &Event) {
        if let Some(publication) = event.publication() {
            self.note_written(id, &event.channel, publication);
        }
    }

    pub(super) fn note_written(&mut self, id: SocketId, channel: &str, publication: &Publication) {
        if self.is_for_journal(channel, publication) {
            self.with_session(id, |session, cx| session.record_written(cx, channel, publication));
        }
        let Some(event) = publication.id else { return };
        if self.wire(id).is_some_and(|it| it.has_pongs() && it.protocol().receipts() != ById) {
            let unpinged = &mut self.receipts.awaited.entry(id).or_default().unpinged;
            self.receipts.due.extend(unpinged.is_empty().then_some(id));
            unpinged.extend((unpinged.len() < UNPINGED_MAX).then_some(event));
        }
    }

    /// Has a connection pinged in this turn, if it has events that no ping follows yet.
    pub(super) fn ping_for_receipts_soon(&mut self, id: SocketId) {
        self.receipts.due.extend(self.receipts.awaited.contains_key(&id).then_some(id));
    }

    pub(super) fn ping_for_receipts(&mut self) {
        for id in std::mem::take(&mut self.receipts.due) {
            // A client that is behind is pinged once it has caught up, or it would time out.
            let is_free = |stage| stage == Stage::Open && !self.poller.is_blocked(id);
            let wire = self.poller.get(id).filter(|it| is_free(it.stage)).map(|it| it.wire);
            let wire = wire.filter(|it| it.protocol().receipts() == ByPong);
            if let Some((wire, awaited)) = wire.zip(self.receipts.awaited.get_mut(&id)) {
                awaited.pinged = std::mem::take(&mut awaited.unpinged);
                // Unlike a heartbeat, this ping must not overtake.
                self.poller.send(id, wire.heartbeat());
                self.enter(id, Stage::Pinged, self.options.core.client.pong_timeout);
            }
        }
    }

    pub(super) fn take_pong_as_receipt(&mut self, id: SocketId) {
        let Some(Awaited { pinged, unpinged }) = self.receipts.awaited.remove(&id) else { return };
        if self.wire(id).is_some_and(|it| it.protocol().receipts() == ByNumber) {
            let rest = Awaited { pinged: unpinged, unpinged: Vec::new() };
            return self.receipts.awaited.extend((!rest.pinged.is_empty()).then_some((id, rest)));
        }
        if !unpinged.is_empty() {
            self.receipts.awaited.insert(id, Awaited { pinged: Vec::new(), unpinged });
            self.receipts.due.push(id);
        }
        for events in pinged.chunks(EventId::PER_MESSAGE_MAX) {
            self.acknowledge(id, events.into());
        }
    }

    pub(super) fn acknowledge_number(&mut self, id: SocketId, number: u64) {
        let Some(Awaited { pinged, unpinged }) = self.receipts.awaited.get_mut(&id) else { return };
        let take = |all: &mut Vec<EventId>| {
            Some(all.remove(all.iter().position(|it| it.number() == number)?))
        };
        let Some(event) = take(pinged).or_else(|| take(unpinged)) else { return };
        if pinged.is_empty() && unpinged.is_empty() {
            self.receipts.awaited.remove(&id);
        }
        self.acknowledge(id, vec![event]);
    }

    pub(super) fn acknowledge(&mut self, id: SocketId, events: Vec<EventId>) {
        self.drive(id, |session, cx| {
            session.acknowledge(cx, events);
            Ok(())
        });
    }

    /// The journal takes events that await a receipt, and those of personal channels. Others are
    /// left out, since one broadcast to everyone would fill it.
    fn is_for_journal(&self, channel: &str, publication: &Publication) -> bool {
        self.shared.journal.is_on()
            && (publication.id.is_some() || self.options.core.owner(channel).is_some())
    }
}

/// Beyond this, a client that is far behind gets no receipt for an event.
const UNPINGED_MAX: usize = 16 * 1024;
