//! What lies between a socket and HTTP: a proxy's PROXY header, and TLS.
//!
//! [`Edge`] is a [`Network`] that wraps another. A reactor reads and writes plain bytes through it,
//! so shared frames, urgent frames and the closing of slow clients work the same under TLS. With
//! neither feature on, it keeps nothing for a socket and passes every call straight through.

mod handover;
mod input;
mod output;
mod preamble;
mod stream;
mod streams;
mod workers;

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use doorbell_core::metrics::ByReason;
use doorbell_core::options::Current;
use poller::{Network, Readiness, SocketId, Write};
use stream::{Held, Phase, Refusal, Stream};
use streams::Streams;
pub use workers::{Step, Workers};

use super::{Handles, Options};

pub struct Edge<N> {
    inner: N,
    options: Current<Options>,
    refused: ByReason,
    streams: Streams,
    /// By slot: the addresses that PROXY headers gave.
    clients: Vec<Option<IpAddr>>,
    /// Present where the public port has TLS.
    workers: Option<Workers>,
    /// Handshakes that failed on a worker, until the next read reports it.
    refusals: HashMap<SocketId, Refusal>,
    /// Sockets that have more to give, though the kernel will not say so.
    recheck: Vec<SocketId>,
    /// Sockets with records of TLS's own, which a read sends unless a write has taken them along.
    unflushed: Vec<SocketId>,
    /// Where a batch of writes is sealed.
    records: Vec<u8>,
}

impl<N: Network> Edge<N> {
    pub fn new(inner: N, handles: &Handles, workers: Option<Workers>) -> Self {
        let (options, refused) = (handles.options.clone(), handles.shared.metrics.refused.clone());
        let (streams, clients, refusals, recheck, unflushed, records) = Default::default();
        Self {
            inner,
            options,
            refused,
            streams,
            clients,
            workers,
            refusals,
            recheck,
            unflushed,
            records,
        }
    }

    /// The memory that is held here for what a socket has sent, and for its handshake.
    pub fn input_bytes(&self, id: SocketId) -> usize {
        self.streams.get(id).map_or(0, Stream::input_bytes)
    }

    /// The bytes of a socket's records that the kernel has refused.
    pub fn unsent_bytes(&self, id: SocketId) -> usize {
        self.streams.get(id).map_or(0, |stream| stream.held().outgoing.len())
    }

    pub fn all_unsent_bytes(&self) -> usize {
        self.streams.unsent_bytes
    }

    fn set_client(&mut self, id: SocketId, client: Option<IpAddr>) {
        let slot = id.slot() as usize;
        if slot >= self.clients.len() && client.is_some() {
            self.clients.resize(slot + 1, None);
        }
        self.clients.get_mut(slot).into_iter().for_each(|entry| *entry = client);
    }

    fn has_own_output(&self, id: SocketId) -> bool {
        self.streams.get(id).is_some_and(|stream| !stream.own_output().is_empty())
    }

    /// Says that we will send no more, and returns whether the kernel has all that was to be sent.
    fn end(&mut self, socket: &N::Socket, id: SocketId) -> bool {
        if self.streams.get(id).is_none_or(Stream::is_transparent) {
            return true;
        }
        self.streams.edit(id, Stream::end);
        self.flush(socket, id).unwrap_or(true)
    }
}

impl<N: Network> Network for Edge<N> {
    type Socket = N::Socket;

    fn listeners(&self) -> usize {
        self.inner.listeners()
    }

    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<Readiness>) -> io::Result<()> {
        while let Some(id) = self.unflushed.pop() {
            self.recheck.extend(self.has_own_output(id).then_some(id));
        }
        let timeout = if self.recheck.is_empty() { timeout } else { Some(Duration::ZERO) };
        self.inner.wait(timeout, ready)?;
        if self.streams.is_unused() {
            return Ok(());
        }
        self.collect_steps();
        for report in ready.iter() {
            if let &Readiness::Socket { id, writable: true, .. } = report {
                self.recheck.extend(self.has_own_output(id).then_some(id));
            }
        }
        let (readable, writable, hung_up) = (true, false, false);
        let report = |id| Readiness::Socket { id, readable, writable, hung_up };
        ready.extend(self.recheck.drain(..).map(report));
        Ok(())
    }

    fn accept(&mut self, listener: usize) -> io::Result<N::Socket> {
        self.inner.accept(listener)
    }

    fn watch(&mut self, socket: &N::Socket, id: SocketId) -> io::Result<()> {
        self.inner.watch(socket, id)?;
        let options = self.options.get();
        let has_proxies = options.server.proxy_protocol;
        if !has_proxies && self.workers.is_none() {
            return Ok(());
        }
        let peer = self.inner.peer(socket, id);
        // A Unix socket never leaves the host.
        let has_tls = self.workers.is_some() && peer.is_some();
        let phase = match has_proxies && options.is_proxy(peer) {
            true => Phase::Preamble { has_tls },
            false if has_tls => Phase::Hello,
            false => Phase::Plain,
        };
        self.streams.set(id, Stream::new(phase, Held::default()));
        Ok(())
    }

    fn adopt(&mut self, socket: &N::Socket, id: SocketId) -> io::Result<()> {
        self.inner.adopt(socket, id)
    }

    fn receive(&mut self, socket: &N::Socket, id: SocketId, into: &mut [u8]) -> io::Result<usize> {
        match self.streams.get(id).is_none_or(Stream::is_transparent) {
            true => self.inner.receive(socket, id, into),
            false => self.read(socket, id, into),
        }
    }

    fn send(&mut self, writes: &[Write<'_, N::Socket>], results: &mut Vec<io::Result<usize>>) {
        if self.streams.is_unused() {
            return self.inner.send(writes, results);
        }
        let first = results.len();
        results.resize_with(first + writes.len(), || Ok(0));
        self.send_sealed(writes, &mut results[first..]);
    }

    fn shutdown(&mut self, socket: &N::Socket, id: SocketId) {
        // Otherwise the read that sends the last record does it.
        if self.end(socket, id) {
            self.inner.shutdown(socket, id);
        }
    }

    fn close(&mut self, socket: N::Socket, id: SocketId, reset: bool) {
        if !reset {
            self.end(&socket, id);
        }
        self.forget(id);
        self.refusals.remove(&id);
        self.inner.close(socket, id, reset);
    }

    fn peer(&self, socket: &N::Socket, id: SocketId) -> Option<IpAddr> {
        let client = self.clients.get(id.slot() as usize).copied().flatten();
        client.or_else(|| self.inner.peer(socket, id))
    }

    fn release(&mut self, socket: N::Socket) {
        self.inner.release(socket);
    }

    fn release_listeners(&mut self) {
        self.inner.release_listeners();
    }
}
