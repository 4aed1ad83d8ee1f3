//! The system calls that a poller makes, as a trait that a simulation can implement.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::time::Duration;

use crate::slots::SocketId;

/// Non-blocking stream sockets with edge-triggered readiness.
///
/// A socket or listener is reported when it becomes ready, and need not be reported again until a
/// call on it has come up short or failed with [`io::ErrorKind::WouldBlock`]. Reports may be
/// spurious, and may name a socket that has since been closed.
///
/// Each call has the socket's id, so that a network layered on another can keep state by slot.
pub trait Network {
    /// An open socket. Dropping it closes it.
    type Socket;

    /// How many listeners there are. They are numbered from zero.
    fn listeners(&self) -> usize;

    /// Blocks until something is ready, another thread wakes it or `timeout` passes.
    fn wait(&mut self, timeout: Option<Duration>, ready: &mut Vec<Readiness>) -> io::Result<()>;

    /// Takes one connection from a listener's queue.
    fn accept(&mut self, listener: usize) -> io::Result<Self::Socket>;

    /// Starts to report the readiness of `socket` under `id`.
    fn watch(&mut self, socket: &Self::Socket, id: SocketId) -> io::Result<()>;

    /// Reads what has arrived. Zero is the end of the stream.
    fn receive(
        &mut self,
        socket: &Self::Socket,
        id: SocketId,
        buffer: &mut [u8],
    ) -> io::Result<usize>;

    /// Makes all of `writes`, and appends the number of bytes that each took to `results`.
    fn send(&mut self, writes: &[Write<'_, Self::Socket>], results: &mut Vec<io::Result<usize>>);

    /// Ends our direction of the stream, after what was already sent.
    fn shutdown(&mut self, socket: &Self::Socket, id: SocketId);

    /// Closes a socket. With `reset`, the kernel drops what it still holds for the peer.
    fn close(&mut self, socket: Self::Socket, id: SocketId, reset: bool);

    /// The other end, if it has an IP address.
    fn peer(&self, socket: &Self::Socket, id: SocketId) -> Option<IpAddr>;

    /// Like [`watch`](Self::watch), for a socket that is not new but comes from another process.
    /// Other calls on it may have come first.
    fn adopt(&mut self, socket: &Self::Socket, id: SocketId) -> io::Result<()> {
        self.watch(socket, id)
    }

    /// Gives up a socket that lives on in another process.
    fn release(&mut self, socket: Self::Socket);

    /// Gives up the listeners, which live on in another process.
    fn release_listeners(&mut self);
}

/// One report from [`Network::wait`].
#[derive(Clone, Copy, Debug)]
pub enum Readiness {
    /// This listener has connections queued.
    Listener(usize),
    /// A socket changed.
    Socket {
        /// The id given to [`Network::watch`].
        id: SocketId,
        /// Bytes have arrived.
        readable: bool,
        /// There is room to send.
        writable: bool,
        /// The peer has closed or reset, which a read will tell after any bytes before it.
        hung_up: bool,
    },
}

/// One gathered write.
pub struct Write<'a, S> {
    /// Where it goes.
    pub socket: &'a S,
    /// The socket's id.
    pub id: SocketId,
    /// The bytes, in order.
    pub slices: &'a [IoSlice<'a>],
}
