//! One connection as plain data: saved by the old process at an upgrade, and restored by the new.

use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use doorbell_wire::schema::each;
use doorbell_wire::schema::handover::Socket;
use doorbell_wire::{Format, Framing, Wire};
use poller::{Network, SocketId, Tick};

use super::connection::{Connection, Partial, Stage};
use super::receipts::Awaited;
use super::{Reactor, payloads};

impl<N: Network> Reactor<N> {
    pub(super) fn save(&mut self, id: SocketId) -> Socket {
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
            stage: to_number(&STAGES, stage),
            format: to_number(&Format::ALL, wire.format),
            framing: to_number(&Framing::ALL, wire.framing),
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

    pub(super) fn restore(
        &mut self,
        saved: Socket,
        socket: N::Socket,
        keys: &mut &[u8],
        payloads: &[Bytes],
    ) -> Result<()> {
        let id = SocketId::new(saved.slot, saved.generation);
        let stage = from_number(&STAGES, saved.stage)?;
        let wire = Wire {
            format: from_number(&Format::ALL, saved.format_number())?,
            framing: from_number(&Framing::ALL, saved.framing)?,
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

    /// The milliseconds until `due`, as the handover format has them: zero means never.
    pub(super) fn time_to(&self, due: Tick) -> u64 {
        if due == Tick::NEVER { 0 } else { ((due - self.now()).as_millis() as u64).max(1) }
    }

    pub(super) fn tick_in(&self, ms: u64) -> Tick {
        if ms == 0 { Tick::NEVER } else { self.now() + Duration::from_millis(ms) }
    }
}

fn to_number<T: PartialEq>(table: &[T], value: T) -> u32 {
    table.iter().position(|found| *found == value).expect("the table has all that move") as u32
}

fn from_number<T: Copy>(table: &[T], number: u32) -> Result<T> {
    table.get(number as usize).copied().context("a connection is of a kind that is unknown here")
}

/// The order is part of the handover format.
pub const STAGES: [Stage; 9] = [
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
