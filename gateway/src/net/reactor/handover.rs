//! Giving connections to another process, and taking them from one.
//!
//! The old process settles and packs, and then either retires or serves again. The new one unpacks
//! while it is frozen.
//! A connection keeps its reactor, slot and generation, and so its ids.

use anyhow::{Result, ensure};
use bytes::Bytes;
use doorbell_core::Disconnect;
use doorbell_wire::Framing;
use doorbell_wire::schema::handover::{ConnectionBatch, Socket};
use poller::{Network, SocketId};
use prost::Message;
use zeroize::Zeroizing;

use super::connection::{Connection, Stage};
use super::payloads::Payloads;
use super::saved::STAGES;
use super::{Now, Reactor};
use crate::net::tls::Records;

/// Some of a reactor's connections. An `S` stands for the socket of each.
pub struct Packed<'a, S> {
    pub batch: ConnectionBatch,
    /// The TLS keys of the connections that have any, one after the other.
    pub keys: &'a [u8],
    pub sockets: Vec<S>,
}

pub enum Phase {
    Serving,
    /// Events and API calls go on, but no session is given new work, so that none stays busy.
    /// These are the sockets whose input waits.
    Settling(Vec<SocketId>),
    /// No turn may be run.
    Frozen(Vec<SocketId>),
    /// Another process serves. Only requests that were under way are left.
    Retired,
}

impl<N: Network> Reactor<N> {
    pub fn settle(&mut self) {
        self.phase = Phase::Settling(Vec::new());
    }

    /// Whether no call, fan-out or TLS handshake is under way, so that a handover would interrupt
    /// nothing.
    pub fn is_settled(&self) -> bool {
        self.steps_awaited == 0 && !self.has_fanouts() && !self.poller.network().has_handshakes()
    }

    pub fn freeze(&mut self) {
        self.phase = Phase::Frozen(self.take_postponed());
    }

    pub fn is_frozen(&self) -> bool {
        matches!(self.phase, Phase::Frozen(_))
    }

    /// Freezes, and passes `send` every connection that can move. Nothing may reach the hub
    /// meanwhile. The connections stay as they are, in case the other process fails.
    ///
    /// Once TLS keys have been sent, this process must not encrypt with them again, until it is
    /// certain that the other process never will.
    pub fn pack(&mut self, mut send: impl FnMut(Packed<&N::Socket>) -> Result<()>) -> Result<()> {
        self.freeze();
        while self.mailbox.depth() > 0 {
            self.read_mail();
        }
        self.finish_fanouts();
        self.answer_polls();
        self.serve_homes();

        let (mut slots, mut payloads) = (0..self.poller.slots_end(), Payloads::default());
        if self.poller.output().pieces > 0 {
            let ids = slots.clone().filter_map(|slot| self.poller.occupant(slot));
            let pieces = ids.flat_map(|id| self.poller.unsent_pieces(id));
            pieces.for_each(|(piece, _)| payloads.note(piece));
        }
        // The buffer has its full size from the start, since growing would leave a copy of the keys
        // in freed memory.
        let mut keys = Zeroizing::new(Vec::with_capacity(SOCKETS_PER_BATCH * Records::SAVED_BYTES));
        let unused_generation = self.poller.unused_generation();
        let mut outbox = self.polling.outbox.clone().into_iter();
        loop {
            let mut batch = ConnectionBatch { unused_generation, ..ConnectionBatch::default() };
            let (mut ids, mut bytes) = (Vec::new(), 0);
            while let Some(outgoing) = (bytes < BATCH_BYTES).then(|| outbox.next()).flatten() {
                bytes += outgoing.encoded_len();
                batch.outgoing.push(outgoing);
            }
            keys.clear();
            while ids.len() < SOCKETS_PER_BATCH && bytes < BATCH_BYTES {
                let Some(id) = slots.find_map(|slot| self.movable(slot)) else { break };
                let save = |(piece, starts)| payloads.save(piece, starts, &mut batch.payloads);
                let unsent = self.poller.unsent_pieces(id).map(save).collect();
                let layer = self.poller.network().save(id, &mut keys);
                let socket = Socket { unsent, layer, ..self.save(id) };
                bytes += socket.input.len() + socket.held.len() + self.poller.unsent_bytes(id);
                bytes += socket.polling.as_ref().map_or(0, |it| it.encoded_len());
                ids.push(id);
                batch.sockets.push(socket);
            }
            let sockets = ids.iter().filter_map(|&id| self.poller.socket(id)).collect();
            send(Packed { batch, keys: &keys, sockets })?;
            if slots.is_empty() && outbox.len() == 0 {
                return Ok(());
            }
        }
    }

    /// Takes connections over, and neither reads nor writes them. `payloads` are those of the
    /// earlier batches, and it adds this one's.
    pub fn unpack(
        &mut self,
        now: Now,
        Packed { batch, mut keys, sockets }: Packed<N::Socket>,
        payloads: &mut Vec<Bytes>,
    ) -> Result<()> {
        self.clock.advance(now);
        ensure!(sockets.len() == batch.sockets.len(), "descriptors have run out");
        self.poller.start_generations_at(batch.unused_generation);
        payloads.extend(batch.payloads);
        self.polling.outbox.extend(batch.outgoing);
        for (saved, socket) in batch.sockets.into_iter().zip(sockets) {
            self.restore(saved, socket, &mut keys, payloads)?;
        }
        ensure!(keys.is_empty(), "more keys came than connections with TLS");
        self.restart_resync();
        Ok(())
    }

    /// Forgets what was packed, since the other process has it now, and goes on with the requests
    /// that were under way.
    pub fn retire(&mut self) {
        self.poller.disown_listeners();
        for slot in 0..self.poller.slots_end() {
            if let Some(id) = self.movable(slot) {
                // The client has not left, so the effects, which say that it has, are dropped.
                self.with_session(id, |session, cx| session.handle_close(cx));
                self.uncount(id);
                self.poller.network_mut().forget(id);
                self.poller.disown(id);
            } else if let Some(id) = self.poller.occupant(slot)
                && !self.poller.network().can_move(id)
            {
                self.drop_connection(id, "shutdown");
            }
        }
        (self.polling, self.held) = Default::default();
        self.thaw(Phase::Retired);
    }

    /// Goes on with all the connections that it has, and takes new ones.
    pub fn serve(&mut self) {
        for slot in 0..self.poller.slots_end() {
            let Some(id) = self.poller.occupant(slot) else { continue };
            match self.poller.get(id).map(|found| (found.stage, found.wire.framing)) {
                // These cannot wait for the sweep without their session: a poll's answer needs the
                // session's cursor, and a polled session can still be sent packets.
                Some((Stage::Interrupted, Framing::Poll | Framing::Receipts | Framing::Polled)) => {
                    self.disconnect(id, &Disconnect::shutdown())
                }
                Some((Stage::Interrupted, _)) => {
                    self.close_session(id);
                    self.update_pause(id);
                    self.start_dismissing_interrupted();
                }
                _ => {}
            }
        }
        self.thaw(Phase::Serving);
        self.poller.retry_accept();
    }

    pub(super) fn is_settling(&self) -> bool {
        matches!(self.phase, Phase::Settling(_))
    }

    /// Whether this process is on its way out, and so takes no new client or request.
    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Retired) || self.shared.limits.health.is_draining()
    }

    /// Returns whether a readable socket must wait, because the reactor is settling.
    pub(super) fn postpone(&mut self, id: SocketId) -> bool {
        let Phase::Settling(waiting) = &mut self.phase else { return false };
        let is_live = self.poller.get(id).is_some_and(|found| found.stage.is_live());
        if is_live {
            self.poller.set_paused(id, true);
            waiting.push(id);
        }
        is_live
    }

    fn take_postponed(&mut self) -> Vec<SocketId> {
        match &mut self.phase {
            Phase::Settling(waiting) | Phase::Frozen(waiting) => std::mem::take(waiting),
            Phase::Serving | Phase::Retired => Vec::new(),
        }
    }

    fn thaw(&mut self, phase: Phase) {
        self.take_postponed().into_iter().for_each(|id| self.update_pause(id));
        self.phase = phase;
    }

    /// The connection in `slot`, if it can move to another process. A request that is being
    /// answered, or whose body is still coming, is finished by this process.
    fn movable(&self, slot: u32) -> Option<SocketId> {
        let id = self.poller.occupant(slot).filter(|&id| self.poller.network().can_move(id))?;
        let Connection { partial, stage, .. } = self.poller.get(id)?;
        let has_body = partial.as_ref().is_some_and(|partial| partial.request.is_some());
        (STAGES.contains(stage) && !has_body).then_some(id)
    }
}

/// The most descriptors that Linux passes in one message.
pub const SOCKETS_PER_BATCH: usize = 253;
const BATCH_BYTES: usize = 1 << 20;
