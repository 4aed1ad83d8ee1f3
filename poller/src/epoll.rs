//! The real network: Linux sockets under edge-triggered epoll.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, Shutdown, SocketFlags};

use crate::network::{Network, Readiness, Write};
use crate::ring::Ring;
use crate::slots::SocketId;

/// One epoll instance and the listeners that it accepts from.
pub struct Epoll {
    poll: Poll,
    events: Events,
    listeners: Vec<OwnedFd>,
    ring: Option<Ring>,
}

impl Epoll {
    /// Watches `listeners`, which must be non-blocking. A client has none.
    pub fn new(listeners: Vec<OwnedFd>) -> io::Result<Self> {
        let poll = Poll::new()?;
        for (index, listener) in listeners.iter().enumerate() {
            let token = token(SocketId::new(LISTENER_SLOT, index as u32));
            let source = &mut SourceFd(&listener.as_raw_fd());
            poll.registry().register(source, token, Interest::READABLE)?;
        }
        Ok(Self { poll, events: Events::with_capacity(EVENTS_MAX), listeners, ring: None })
    }

    /// Submits each batch of writes in one system call from now on. If the host does not allow
    /// that, this says why, and writes go on being made one by one.
    pub fn use_io_uring(&mut self) -> io::Result<()> {
        self.ring = Some(Ring::new()?);
        Ok(())
    }

    /// A function that ends a [`Network::wait`] from any thread. Ask for it once.
    pub fn waker(&self) -> io::Result<impl Fn() + Send + Sync + use<>> {
        let waker = Waker::new(self.poll.registry(), token(SocketId::new(WAKER_SLOT, 0)))?;
        Ok(move || waker.wake().expect("an eventfd that we hold open can be written"))
    }

    /// Ends a [`Network::wait`] whenever a descriptor of the caller's own becomes ready.
    pub fn wake_on(&self, descriptor: BorrowedFd) -> io::Result<()> {
        let (source, token) =
            (&mut SourceFd(&descriptor.as_raw_fd()), token(SocketId::new(WAKER_SLOT, 0)));
        self.poll.registry().register(source, token, Interest::READABLE | Interest::WRITABLE)
    }

    /// Asks to be told when the socket has room to write. TCP reports room only to a sender that
    /// ran out of it, so this never has to be undone.
    fn watch_for_room(&self, write: &Write<'_, OwnedFd>) -> io::Result<()> {
        let (source, both) =
            (&mut SourceFd(&write.socket.as_raw_fd()), Interest::READABLE | Interest::WRITABLE);
        match self.poll.registry().reregister(source, token(write.id), both) {
            // It has been adopted, and its turn to be watched has not come yet.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                self.poll.registry().register(source, token(write.id), both)
            }
            result => result,
        }
    }
}

impl Network for Epoll {
    type Socket = OwnedFd;

    fn listeners(&self) -> usize {
        self.listeners.len()
    }

    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<Readiness>) -> io::Result<()> {
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        ready.extend(self.events.iter().filter_map(|event| {
            let id = SocketId::from_bits(event.token().0 as u64);
            match id.slot() {
                WAKER_SLOT => None,
                LISTENER_SLOT => Some(Readiness::Listener(id.generation() as usize)),
                _ => Some(Readiness::Socket {
                    id,
                    readable: event.is_readable(),
                    writable: event.is_writable(),
                    hung_up: event.is_read_closed() || event.is_error(),
                }),
            }
        }));
        Ok(())
    }

    fn accept(&mut self, listener: usize) -> io::Result<OwnedFd> {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        Ok(net::accept_with(&self.listeners[listener], flags)?)
    }

    fn watch(&mut self, socket: &OwnedFd, id: SocketId) -> io::Result<()> {
        // Room to write is asked for only once it has run out. A new socket always has some, and
        // the report of that would cost each connection a turn.
        self.poll.registry().register(
            &mut SourceFd(&socket.as_raw_fd()),
            token(id),
            Interest::READABLE,
        )
    }

    fn adopt(&mut self, socket: &OwnedFd, id: SocketId) -> io::Result<()> {
        match self.watch(socket, id) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            result => result,
        }
    }

    fn receive(&mut self, socket: &OwnedFd, _: SocketId, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(net::recv(socket, buffer, RecvFlags::empty())?.0)
    }

    fn send(&mut self, writes: &[Write<'_, OwnedFd>], results: &mut Vec<io::Result<usize>>) {
        let first = results.len();
        match &mut self.ring {
            Some(ring) if writes.len() >= RING_WRITES_MIN => ring.send(writes, results),
            _ => results.extend(writes.iter().map(send)),
        }
        for (write, result) in writes.iter().zip(&mut results[first..]) {
            let is_short = match result {
                Ok(sent) => *sent < write.slices.iter().map(|slice| slice.len()).sum(),
                Err(error) => error.kind() == io::ErrorKind::WouldBlock,
            };
            if is_short && let Err(error) = self.watch_for_room(write) {
                *result = Err(error);
            }
        }
    }

    fn shutdown(&mut self, socket: &OwnedFd, _: SocketId) {
        // This fails only on a connection that is already gone, which the next read reports.
        let _ = net::shutdown(socket, Shutdown::Write);
    }

    fn close(&mut self, socket: OwnedFd, _: SocketId, reset: bool) {
        if reset {
            // If the option is refused, the socket still closes, only gracefully.
            let _ = net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
        }
    }

    fn peer(&self, socket: &OwnedFd, _: SocketId) -> Option<IpAddr> {
        let address = SocketAddr::try_from(net::getpeername(socket).ok()??).ok()?;
        Some(address.ip().to_canonical())
    }

    fn release(&mut self, socket: OwnedFd) {
        // Epoll goes on reporting a closed descriptor for as long as a duplicate of it is open.
        let _ = self.poll.registry().deregister(&mut SourceFd(&socket.as_raw_fd()));
    }

    fn release_listeners(&mut self) {
        std::mem::take(&mut self.listeners).into_iter().for_each(|listener| self.release(listener));
    }
}

fn send(&Write { socket, slices, .. }: &Write<'_, OwnedFd>) -> io::Result<usize> {
    let flags = SendFlags::NOSIGNAL;
    Ok(match slices {
        [only] => net::send(socket, only, flags)?,
        _ => net::sendmsg(socket, slices, &mut SendAncillaryBuffer::default(), flags)?,
    })
}

fn token(id: SocketId) -> Token {
    Token(id.to_bits() as usize)
}

/// Reports taken per wait, which bounds a turn. The kernel keeps the rest in order.
const EVENTS_MAX: usize = 256;
/// For fewer, the ring costs more than the calls that it saves.
const RING_WRITES_MIN: usize = 4;
/// Slots that no socket can reach.
const WAKER_SLOT: u32 = u32::MAX;
const LISTENER_SLOT: u32 = u32::MAX - 1;
