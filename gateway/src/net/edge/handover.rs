//! A stream as plain data, for the process that takes its socket over.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use doorbell_wire::schema::handover::Layer;
use poller::{Network, SocketId};

use super::Edge;
use super::stream::{Held, Phase, Stream};
use crate::net::tls::Records;

impl<N: Network> Edge<N> {
    /// A handshake is rustls's, and cannot move.
    pub fn can_move(&self, id: SocketId) -> bool {
        self.streams.get(id).is_none_or(|stream| !stream.is_handshaking())
    }

    pub fn has_handshakes(&self) -> bool {
        self.streams.handshakes > 0
    }

    /// Any keys are appended to `keys`, and are no part of the result.
    pub fn save(&self, id: SocketId, keys: &mut Vec<u8>) -> Option<Layer> {
        let stream = self.streams.get(id).filter(|stream| !stream.is_transparent())?;
        let phase = match &stream.phase {
            Phase::Plain => 0,
            Phase::Preamble { has_tls: false } => 1,
            Phase::Preamble { has_tls: true } => 2,
            Phase::Hello => 3,
            Phase::Open(records) => {
                records.save(keys);
                4
            }
            Phase::Over => 5,
            Phase::Handshaking(_) | Phase::OnWorker { .. } => unreachable!("it cannot move"),
        };
        let Held { incoming, plaintext, outgoing, withholds_byte } = stream.held().clone();
        let [incoming, plaintext, outgoing] = [incoming, plaintext, outgoing].map(Into::into);
        Some(Layer { phase, incoming, plaintext, outgoing, withholds_byte })
    }

    /// Makes a socket that was just adopted what it was in the other process, which knew it to be
    /// `peer`'s. Any keys are taken off the front of `keys`.
    pub fn restore(
        &mut self,
        id: SocketId,
        saved: Option<Layer>,
        keys: &mut &[u8],
        peer: Option<IpAddr>,
    ) -> Result<()> {
        self.set_client(id, peer.filter(|_| self.options.get().server.proxy_protocol));
        let Layer { phase, incoming, plaintext, outgoing, withholds_byte } =
            saved.unwrap_or_default();
        let phase = match phase {
            0 => Phase::Plain,
            1 => Phase::Preamble { has_tls: false },
            2 => Phase::Preamble { has_tls: true },
            3 => Phase::Hello,
            4 => {
                let records = keys.split_off(..Records::SAVED_BYTES).and_then(Records::restore);
                Phase::Open(records.context("a connection's keys are not whole")?)
            }
            5 => Phase::Over,
            _ => bail!("a connection's TLS is in a state that is unknown here"),
        };
        let [incoming, plaintext, outgoing] = [incoming, plaintext, outgoing].map(Vec::from);
        let holds_bytes = incoming.len() + plaintext.len() + outgoing.len() > 0;
        let stream = Stream::new(phase, Held { incoming, plaintext, outgoing, withholds_byte });
        self.recheck.extend((holds_bytes || stream.peer_has_ended()).then_some(id));
        self.streams.set(id, stream);
        Ok(())
    }

    /// Wipes what it has of a socket, and says nothing to the peer.
    pub fn forget(&mut self, id: SocketId) {
        self.streams.set(id, Stream::default());
        self.set_client(id, None);
    }
}
