//! A read through a socket's stream.

use std::io::{self, ErrorKind};
use std::mem;

use doorbell_core::throttled;
use poller::{Network, SocketId};

use super::Edge;
use super::stream::{Held, Phase, Refusal, Stream, Yield};
use crate::net::tls::Handshake;

type Read = io::Result<usize>;

impl<N: Network> Edge<N> {
    pub(super) fn read(&mut self, socket: &N::Socket, id: SocketId, buffer: &mut [u8]) -> Read {
        if let Some(refusal) = self.refusals.remove(&id) {
            return Err(self.refuse(socket, id, refusal));
        }
        if !self.stream(id).own_output().is_empty()
            && self.flush(socket, id)?
            && self.stream(id).has_ended()
        {
            self.inner.shutdown(socket, id);
        }
        let stream = self.stream(id);
        let received = match stream.phase {
            Phase::OnWorker { .. } => return Err(ErrorKind::WouldBlock.into()),
            _ if stream.peer_has_ended() || !stream.held().plaintext.is_empty() => {
                Received::Unasked
            }
            _ => match self.inner.receive(socket, id, buffer) {
                Ok(0) => Received::End,
                Ok(length) => Received::Bytes(length),
                Err(error) if error.kind() == ErrorKind::WouldBlock => Received::Nothing,
                Err(error) => return self.cut_off(id, Err(error)),
            },
        };
        let fresh = if let Received::Bytes(length) = received { length } else { 0 };
        let length = self.take_in(id, buffer, fresh).map_err(|why| self.refuse(socket, id, why))?;

        let stream = self.stream(id);
        let is_over = stream.peer_has_ended();
        // The poller reads again only after a full buffer, or after bytes that came with a hang-up.
        // It sees plaintext and not what the kernel gave, so it cannot tell whether more is
        // waiting. That is decided here.
        let may_have_more = match received {
            _ if matches!(stream.phase, Phase::OnWorker { .. }) => false,
            Received::Bytes(fresh) => fresh == buffer.len() || length == 0 || is_over,
            Received::Nothing => is_over,
            Received::Unasked | Received::End => true,
        };
        let has_output = !stream.own_output().is_empty();
        self.recheck.extend(may_have_more.then_some(id));
        // A session ticket can leave with the answer to the request that came behind the handshake.
        self.unflushed.extend((has_output && fresh > 0).then_some(id));
        match (length, received) {
            (0, _) if is_over => Ok(0),
            (0, Received::End) => self.cut_off(id, Ok(0)),
            (0, _) => Err(ErrorKind::WouldBlock.into()),
            _ => Ok(length),
        }
    }

    /// Takes back the streams that workers have finished with.
    pub(super) fn collect_steps(&mut self) {
        for mut done in self.workers.as_ref().map(|all| all.take_done()).into_iter().flatten() {
            let id = done.id;
            if matches!(self.stream(id).phase, Phase::OnWorker { generation, .. } if generation == id.generation())
            {
                // Swapped, so that no copy of its keys is left in the box.
                self.streams.edit(id, |stream| mem::swap(stream, &mut done.stream));
                self.refusals.extend(done.outcome.err().map(|refusal| (id, refusal)));
                self.recheck.push(id);
            }
        }
    }

    /// Returns how many plain bytes are at the front of `buffer`.
    fn take_in(&mut self, id: SocketId, buffer: &mut [u8], fresh: usize) -> Result<usize, Refusal> {
        match self.streams.edit(id, |stream| stream.take_in(buffer, fresh))? {
            Yield::Bytes(length) => Ok(length),
            Yield::Nothing => Ok(0),
            Yield::Work => self.send_to_worker(id).map(|()| 0),
            Yield::Client(client) => {
                self.set_client(id, client);
                self.take_in(id, buffer, 0)
            }
        }
    }

    fn send_to_worker(&mut self, id: SocketId) -> Result<(), Refusal> {
        let workers = self.workers.as_ref().ok_or(("tls", "TLS has been turned off".into()))?;
        let stream = self.streams.edit(id, |stream| {
            let bytes = Handshake::BYTES + stream.held().incoming.capacity();
            let away = Phase::OnWorker { generation: id.generation(), bytes };
            mem::replace(stream, Stream::new(away, Held::default()))
        });
        match workers.submit(id, stream, self.options.get()) {
            true => Ok(()),
            // There is no way to say 503 without the very work that there is no room for.
            false => Err(("overloaded", "too many TLS handshakes wait".into())),
        }
    }

    /// Sends any alert, and returns what the read should fail with.
    fn refuse(&mut self, socket: &N::Socket, id: SocketId, (reason, cause): Refusal) -> io::Error {
        let _ = self.flush(socket, id);
        doorbell_core::metrics::count(&self.refused, reason);
        throttled!(info, reason, "refused a connection: {cause}");
        self.cut_off(id, ErrorKind::InvalidData.into())
    }

    /// Ends TLS with no `close_notify`, for a peer that is gone or at fault.
    fn cut_off<T>(&mut self, id: SocketId, result: T) -> T {
        self.streams.set(id, Stream::new(Phase::Over, Held::default()));
        result
    }

    fn stream(&self, id: SocketId) -> &Stream {
        self.streams.get(id).expect("a socket that has had a stream keeps its place")
    }
}

/// What the kernel gave.
#[derive(Clone, Copy)]
enum Received {
    /// It was not asked, since earlier input comes first.
    Unasked,
    Nothing,
    Bytes(usize),
    End,
}
