//! Giving connections to another process, and taking them from one.
//!
//! The old process settles and packs, and then either retires or serves again. The new one unpacks
//! while it is frozen.
//! A connection keeps its reactor, slot and generation, and so its ids.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use doorbell_core::Disconnect;
use doorbell_wire::schema::each;
use doorbell_wire::schema::handover::{ConnectionBatch, Socket};
use doorbell_wire::{Format, Framing, Wire};
use poller::{Network, SocketId, Tick};
use prost::Message;
use zeroize::Zeroizing;

use super::connection::{Connection, Partial, Stage};
use super::payloads::{self, Payloads};
use super::receipts::Awaited;
use super::{Now, Reactor};
use crate::net::tls::Records;

/// Some of a reactor's connections. An `S` stands for the socket of each.
pub struct Packed<'a, S> {
    pub batch: ConnectionBatch,
    /// Of those that have TLS, one after the other.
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

    /// Whether all that can ever move could move now, with nothing given up.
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
    /// Keys that it has sent seal nothing more, until it is certain that the other process never will.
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
        // It never grows, which would leave a copy behind.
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
                // Its answer needs the session's cursor, or its client could still send it something.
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

    /// A request that is being answered, or whose body is coming, ends where it began.
    fn movable(&self, slot: u32) -> Option<SocketId> {
        let id = self.poller.occupant(slot).filter(|&id| self.poller.network().can_move(id))?;
        let Connection { partial, stage, .. } = self.poller.get(id)?;
        let has_body = partial.as_ref().is_some_and(|partial| partial.request.is_some());
        (STAGES.contains(stage) && !has_body).then_some(id)
    }

    fn save(&mut self, id: SocketId) -> Socket {
        let session = self.with_session(id, |session, cx| session.save(cx));
        let connection = self.poller.get(id).expect("the caller found it");
        let wire = connection.wire;
        let (stage, due) = match connection.session.has_calls() {
            true => (Stage::Interrupted, Tick::NEVER),
            false => (connection.stage, connection.due),
        };
        let input = connection.partial.as_ref().map(|partial| {
            let begun = partial.decoder.unfinished(&wire.rules(&self.options.wire));
            [&begun[..], &partial.unparsed].concat()
        });
        let is_http = matches!(stage, Stage::Request | Stage::KeptAlive | Stage::Polling);
        let peer = is_http.then(|| self.poller.peer(id)).flatten();
        let origin = self.polls.origins.get(&id).map(|origin| origin.as_bytes().to_vec());
        let awaited = self.receipts.awaited.get(&id);
        Socket {
            pinged_events: each(awaited.iter().flat_map(|it| &it.pinged).copied()),
            unpinged_events: each(awaited.iter().flat_map(|it| &it.unpinged).copied()),
            slot: id.slot(),
            generation: id.generation(),
            stage: number(&STAGES, stage),
            format: number(&Format::ALL, wire.format),
            framing: number(&Framing::ALL, wire.framing),
            stage_ms: self.time_to(due),
            input: input.unwrap_or_default().into(),
            message_ms: self.time_to(connection.message_due()),
            peer: peer.map(|peer| peer.to_string()).unwrap_or_default(),
            origin: origin.unwrap_or_default().into(),
            life_ms: self.time_to(self.max_age_due(id)),
            session: session.map(Into::into),
            held: self.held.get(&id).map(|(held, _)| held.clone().into()).unwrap_or_default(),
            polling: self.save_polling(id),
            ..Socket::default()
        }
    }

    fn restore(
        &mut self,
        saved: Socket,
        socket: N::Socket,
        keys: &mut &[u8],
        payloads: &[Bytes],
    ) -> Result<()> {
        let id = SocketId::new(saved.slot, saved.generation);
        let stage = named(&STAGES, saved.stage)?;
        let wire = Wire {
            format: named(&Format::ALL, saved.format_number())?,
            framing: named(&Framing::ALL, saved.framing)?,
        };
        let partial = (!saved.input.is_empty()).then(|| Partial {
            unparsed: saved.input[..].into(),
            message_due: Some(self.tick_in(saved.message_ms)).filter(|&due| due != Tick::NEVER),
            charge: Some(self.shared.limits.input.charge(saved.input.len())),
            ..Partial::default()
        });
        let (new, partial) = (Connection::new(self.tick_in(saved.stage_ms)), partial.map(Box::new));
        self.poller.adopt(id, socket, Connection { stage, wire, partial, ..new })?;
        self.poller.network_mut().restore(id, saved.layer, keys, saved.peer.parse().ok())?;
        self.shared.limits.descriptors.count_open();
        if stage.is_client() {
            self.shared.limits.descriptors.count_client();
        }

        if let Some(saved) = saved.session {
            self.with_session(id, |session, cx| session.restore(cx, saved.into()));
        }
        if !saved.input.is_empty() {
            self.park(id);
        }
        if !saved.held.is_empty() {
            let charge = self.shared.limits.input.charge(saved.held.len());
            self.held.insert(id, (saved.held.into(), charge));
        }
        if let Some(polling) = saved.polling {
            self.restore_polling(id, polling);
            self.update_pause(id);
        }
        if saved.pinged_events.len() + saved.unpinged_events.len() > 0 {
            let (pinged, unpinged) = (each(saved.pinged_events), each(saved.unpinged_events));
            self.receipts.awaited.insert(id, Awaited { pinged, unpinged });
            self.ping_for_receipts_soon(id);
        }
        if !saved.origin.is_empty() {
            self.polls.origins.insert(id, saved.origin[..].try_into()?);
        }
        let mut frames = payloads::frames(&saved.unsent, payloads)?;
        frames.extend(saved.unsent_frames.into_iter().map(|frame| vec![frame]));
        // With nothing left to send, the other process has already ended the stream.
        let is_finishing =
            (stage.is_ending() || wire.framing == Framing::Polled) && !frames.is_empty();
        frames.into_iter().for_each(|pieces| self.poller.send_pieces(id, pieces));
        if is_finishing {
            self.poller.finish(id);
        }
        self.set_max_age_due(id, self.tick_in(saved.life_ms));
        self.arm_timer(id);
        Ok(())
    }

    /// In milliseconds, where zero is never.
    pub(super) fn time_to(&self, due: Tick) -> u64 {
        if due == Tick::NEVER { 0 } else { ((due - self.now()).as_millis() as u64).max(1) }
    }

    pub(super) fn tick_in(&self, ms: u64) -> Tick {
        if ms == 0 { Tick::NEVER } else { self.now() + Duration::from_millis(ms) }
    }
}

fn number<T: PartialEq>(table: &[T], value: T) -> u32 {
    table.iter().position(|found| *found == value).expect("the table has all that move") as u32
}

fn named<T: Copy>(table: &[T], number: u32) -> Result<T> {
    table.get(number as usize).copied().context("a connection is of a kind that is unknown here")
}

/// The order is part of the handover format.
const STAGES: [Stage; 9] = [
    Stage::Open,
    Stage::Pinged,
    Stage::Greeting,
    Stage::Request,
    Stage::KeptAlive,
    Stage::Closing,
    Stage::Dismissed,
    Stage::Interrupted,
    Stage::Polling,
];

/// The most descriptors that Linux passes in one message.
pub const SOCKETS_PER_BATCH: usize = 253;
const BATCH_BYTES: usize = 1 << 20;
