//! What lies between a socket and HTTP: a proxy's PROXY header, and TLS.
//!
//! [`Edge`] is a [`Network`] over another. A reactor reads and writes plain bytes through it, so
//! shared frames, urgent frames and a slow client's unbroken prefix work the same under TLS. With
//! neither feature on, it keeps nothing for a socket and passes every call straight through.

mod preamble;
mod stream;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use poller::{Network, Readiness, SocketId, Write};
use worker_pool::Pool;

use crate::node::Node;
use crate::ops::throttled;
use crate::tls;
use stream::Stream;

pub struct Edge<N> {
    inner: N,
    node: Arc<Node>,
    /// By slot. It stays empty while no socket has a layer.
    layers: Vec<Option<Box<Layer>>>,
    /// By slot: the addresses that PROXY headers gave.
    clients: Vec<Option<IpAddr>>,
    /// Present where the public port has TLS.
    workers: Option<Arc<Pool<Handshake>>>,
    returns: Arc<Returns>,
    /// Sockets that have more to give, though the kernel will not say so.
    recheck: Vec<SocketId>,
    scratch: Vec<u8>,
}

struct Layer {
    id: SocketId,
    /// The PROXY header so far, until it is whole.
    preamble: Option<Vec<u8>>,
    tls: Tls,
}

enum Tls {
    None,
    Here(Stream),
    AtWorker,
}

/// A step of a handshake, which costs as much as a hundred deliveries and so is a worker's.
pub struct Handshake {
    id: SocketId,
    stream: Stream,
    returns: Arc<Returns>,
}

struct Returns {
    streams: Mutex<Vec<(SocketId, Stream)>>,
    wake: Arc<dyn Fn() + Send + Sync>,
}

impl Handshake {
    pub fn run(self) {
        let Self { id, mut stream, returns } = self;
        stream.process();
        returns.streams.lock().push((id, stream));
        (returns.wake)();
    }
}

impl<N: Network> Edge<N> {
    /// `wake` must end a wait of `inner`.
    pub fn new(
        inner: N,
        node: Arc<Node>,
        workers: Option<Arc<Pool<Handshake>>>,
        wake: Arc<dyn Fn() + Send + Sync>,
    ) -> Self {
        let returns = Arc::new(Returns { streams: Mutex::default(), wake });
        let (layers, clients, recheck, scratch) = Default::default();
        Self { inner, node, layers, clients, workers, returns, recheck, scratch }
    }

    fn layer(layers: &mut [Option<Box<Layer>>], id: SocketId) -> Option<&mut Layer> {
        layers.get_mut(id.slot() as usize)?.as_deref_mut().filter(|layer| layer.id == id)
    }

    /// Reads on in the PROXY header. Returns how many bytes that came behind it are now in `buffer`.
    fn read_preamble(
        &mut self,
        socket: &N::Socket,
        id: SocketId,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let length = self.inner.receive(socket, id, buffer)?;
        let layer = Self::layer(&mut self.layers, id).expect("the caller found it");
        let preamble = layer.preamble.as_mut().expect("the caller saw one");
        preamble.extend_from_slice(&buffer[..length]);
        // Bytes are taken off the front of what the caller gets, so it cannot judge by its length.
        self.recheck.push(id);
        let Some((header_bytes, client)) = preamble::parse(preamble)
            .map_err(|cause| refuse(&self.node, "proxy_protocol", cause))?
        else {
            return if length == 0 { Ok(0) } else { Err(ErrorKind::WouldBlock.into()) };
        };
        let rest = preamble.len() - header_bytes;
        buffer.copy_within(length - rest..length, 0);
        layer.preamble = None;
        put(&mut self.clients, id, client);
        match &mut layer.tls {
            Tls::Here(stream) => stream.take_in(&buffer[..rest]),
            _ => {
                put(&mut self.layers, id, None);
                if rest > 0 {
                    return Ok(rest);
                }
            }
        }
        Err(ErrorKind::WouldBlock.into())
    }

    fn read_tls(
        &mut self,
        socket: &N::Socket,
        id: SocketId,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        let layer = Self::layer(&mut self.layers, id).expect("the caller found it");
        let Tls::Here(stream) = &mut layer.tls else { return Err(ErrorKind::WouldBlock.into()) };
        stream.flush(&mut self.inner, socket, id)?;
        stream.check().map_err(|error| refuse(&self.node, "tls", error))?;
        if stream.has_plaintext() {
            // The socket is not read this time, so a short result does not mean that it is drained.
            self.recheck.push(id);
        } else {
            match self.inner.receive(socket, id, buffer) {
                Ok(0) => return Ok(0),
                Ok(length) => {
                    // A hang-up that came with these bytes is not reported again either.
                    self.recheck
                        .extend((length == buffer.len() || stream.is_handshaking()).then_some(id));
                    stream.take_in(&buffer[..length]);
                }
                Err(error)
                    if error.kind() != ErrorKind::WouldBlock || !stream.has_unprocessed() =>
                {
                    return Err(error);
                }
                Err(_) => {}
            }
            if stream.is_handshaking() {
                return Err(self.send_to_worker(id));
            }
            stream.process();
            stream.flush(&mut self.inner, socket, id)?;
            stream.check().map_err(|error| refuse(&self.node, "tls", error))?;
        }
        let length = stream.give_plaintext(buffer);
        if stream.is_ended() || length > 0 {
            self.recheck.extend(stream.is_ended().then_some(id));
            return Ok(length);
        }
        if self.node.limits.input.bytes()
            > self.node.settings.get().config.limits.partial_input_bytes
        {
            return Err(refuse(
                &self.node,
                "partial_input",
                "this node is at limits.partial_input_bytes",
            ));
        }
        self.recheck.push(id);
        Err(ErrorKind::WouldBlock.into())
    }

    /// Returns what the read that found the work should fail with.
    fn send_to_worker(&mut self, id: SocketId) -> io::Error {
        let layer = Self::layer(&mut self.layers, id).expect("the caller found it");
        let (Tls::Here(stream), Some(workers)) =
            (mem::replace(&mut layer.tls, Tls::AtWorker), &self.workers)
        else {
            unreachable!("only a stream that is here is read, and only with workers is one made");
        };
        let mut jobs = VecDeque::from([(
            u64::from(id.slot()),
            Handshake { id, stream, returns: self.returns.clone() },
        )]);
        workers.submit(&mut jobs);
        // There is no way to say 503 without the very work that there is no room for.
        if jobs.is_empty() {
            ErrorKind::WouldBlock.into()
        } else {
            refuse(&self.node, "overloaded", "too many TLS handshakes wait")
        }
    }
}

impl<N: Network> Network for Edge<N> {
    type Socket = N::Socket;

    fn listeners(&self) -> usize {
        self.inner.listeners()
    }

    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<Readiness>) -> io::Result<()> {
        self.inner
            .wait(if self.recheck.is_empty() { timeout } else { Some(Duration::ZERO) }, ready)?;
        if self.layers.is_empty() {
            return Ok(());
        }
        for (id, stream) in mem::take(&mut *self.returns.streams.lock()) {
            if let Some(layer) = Self::layer(&mut self.layers, id) {
                layer.tls = Tls::Here(stream);
                self.recheck.push(id);
            }
        }
        // What TLS has to say for itself is sent by a read, since no write of the reactor's waits.
        for report in ready.iter() {
            if let &Readiness::Socket { id, writable: true, .. } = report
                && let Some(Layer { tls: Tls::Here(stream), .. }) =
                    Self::layer(&mut self.layers, id)
                && stream.has_unsent()
            {
                self.recheck.push(id);
            }
        }
        ready.extend(self.recheck.drain(..).map(|id| Readiness::Socket {
            id,
            readable: true,
            writable: false,
            hung_up: false,
        }));
        Ok(())
    }

    fn accept(&mut self, listener: usize) -> io::Result<N::Socket> {
        self.inner.accept(listener)
    }

    fn watch(&mut self, socket: &N::Socket, id: SocketId) -> io::Result<()> {
        self.inner.watch(socket, id)?;
        let settings = self.node.settings.get();
        let server = &settings.config.http_server;
        if !server.proxy_protocol && self.workers.is_none() {
            return Ok(());
        }
        let peer = self.inner.peer(socket, id);
        let preamble = (server.proxy_protocol && settings.is_proxy(peer)).then(Vec::new);
        // A Unix socket never leaves the host.
        let tls = match settings.tls.as_ref().filter(|_| peer.is_some() && self.workers.is_some()) {
            Some(config) => {
                Tls::Here(Stream::new(tls::Connection::new(config)?, &self.node.limits.input))
            }
            None if preamble.is_none() => return Ok(()),
            None => Tls::None,
        };
        put(&mut self.layers, id, Some(Box::new(Layer { id, preamble, tls })));
        Ok(())
    }

    fn receive(
        &mut self,
        socket: &N::Socket,
        id: SocketId,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        match Self::layer(&mut self.layers, id) {
            None => self.inner.receive(socket, id, buffer),
            Some(Layer { preamble: Some(_), .. }) => self.read_preamble(socket, id, buffer),
            Some(_) => self.read_tls(socket, id, buffer),
        }
    }

    fn send(&mut self, writes: &[Write<'_, N::Socket>], results: &mut Vec<io::Result<usize>>) {
        if self.workers.is_none() {
            return self.inner.send(writes, results);
        }
        for write in writes {
            match Self::layer(&mut self.layers, write.id).map(|layer| &mut layer.tls) {
                Some(Tls::Here(stream)) => {
                    results.push(stream.send(&mut self.inner, write, &mut self.scratch))
                }
                Some(Tls::AtWorker) => results.push(Err(ErrorKind::NotConnected.into())),
                Some(Tls::None) | None => self.inner.send(std::slice::from_ref(write), results),
            }
        }
    }

    fn shutdown(&mut self, socket: &N::Socket, id: SocketId) {
        if let Some(Layer { tls: Tls::Here(stream), .. }) = Self::layer(&mut self.layers, id) {
            stream.end(&mut self.inner, socket, id);
        }
        self.inner.shutdown(socket, id);
    }

    fn close(&mut self, socket: N::Socket, id: SocketId, reset: bool) {
        put(&mut self.layers, id, None);
        put(&mut self.clients, id, None);
        self.inner.close(socket, id, reset);
    }

    fn peer(&self, socket: &N::Socket, id: SocketId) -> Option<IpAddr> {
        self.clients
            .get(id.slot() as usize)
            .copied()
            .flatten()
            .or_else(|| self.inner.peer(socket, id))
    }

    /// TLS keeps its keys in this process.
    fn is_portable(&self, id: SocketId) -> bool {
        self.layers.get(id.slot() as usize).is_none_or(Option::is_none)
    }

    fn adopt(&mut self, socket: &N::Socket, id: SocketId, peer: Option<IpAddr>) -> io::Result<()> {
        let reported = peer.filter(|_| peer != self.inner.peer(socket, id));
        put(&mut self.clients, id, reported);
        self.inner.watch(socket, id)
    }

    fn release(&mut self, socket: N::Socket) {
        self.inner.release(socket);
    }

    fn release_listeners(&mut self) {
        self.inner.release_listeners();
    }
}

/// Sets a slot's entry, and grows the table only for something to put there.
fn put<T>(table: &mut Vec<Option<T>>, id: SocketId, value: Option<T>) {
    let slot = id.slot() as usize;
    if slot >= table.len() && value.is_some() {
        table.resize_with(slot + 1, || None);
    }
    if let Some(entry) = table.get_mut(slot) {
        *entry = value;
    }
}

fn refuse(node: &Node, reason: &'static str, cause: impl std::fmt::Display) -> io::Error {
    node.metrics.count_refusal(reason);
    throttled!(info, reason, "refused a connection: {cause}");
    ErrorKind::InvalidData.into()
}
