//! Sockets as byte queues, with the kernel's edge-triggered habits.
//!
//! The queues live in a thread-local table, so that a socket is four bytes, as a real one is.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use poller::{Network, Readiness, SocketId, Write};

thread_local! {
    static KERNEL: RefCell<Kernel> = RefCell::default();
    static UNREAD_BYTES: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
struct Kernel {
    pipes: Vec<Pipe>,
    hosts: Vec<Host>,
}

/// What one reactor's epoll and listener hold.
#[derive(Default)]
struct Host {
    unaccepted: VecDeque<u32>,
    reports: VecDeque<Readiness>,
}

#[derive(Default)]
struct Pipe {
    to_server: VecDeque<u8>,
    to_client: Vec<u8>,
    capacity: usize,
    host: usize,
    watcher: Option<SocketId>,
    /// A write came up short, so the next room is reported.
    starved: bool,
    client_reset: bool,
    server_done: bool,
    /// Descriptors beyond the first, which keep it open.
    duplicates: u8,
}

/// Starts afresh, with one listener for each reactor and room for `pipes` connections.
pub fn boot(reactors: usize, pipes: usize) {
    let hosts = (0..reactors).map(|_| Host::default()).collect();
    UNREAD_BYTES.set(0);
    KERNEL.set(Kernel { pipes: Vec::with_capacity(pipes), hosts });
}

/// What the server has written and clients have not read: the kernel's TCP memory.
pub fn unread_bytes() -> usize {
    UNREAD_BYTES.get()
}

/// Whether no reactor has anything left to hear of.
pub fn is_quiet() -> bool {
    KERNEL.with_borrow(|kernel| kernel.hosts.iter().all(|host| host.reports.is_empty()))
}

/// The client's end of a connection.
#[derive(Clone, Copy)]
pub struct Peer(u32);

impl Peer {
    /// Connects to a reactor. The server can get `capacity` bytes ahead of this end's reading.
    pub fn connect(host: usize, capacity: usize) -> Self {
        KERNEL.with_borrow_mut(|kernel| {
            let index = kernel.pipes.len() as u32;
            kernel.pipes.push(Pipe { capacity, host, ..Pipe::default() });
            kernel.hosts[host].unaccepted.push_back(index);
            kernel.hosts[host].reports.push_back(Readiness::Listener(0));
            Self(index)
        })
    }

    pub fn write(self, bytes: &[u8]) {
        with_pipe(self.0, |pipe| pipe.to_server.extend(bytes));
        report(self.0, true, false);
    }

    pub fn read(self, limit: usize) -> Vec<u8> {
        let (bytes, starved) = with_pipe(self.0, |pipe| {
            let rest = pipe.to_client.split_off(limit.min(pipe.to_client.len()));
            let bytes = mem::replace(&mut pipe.to_client, rest);
            let starved = !bytes.is_empty() && mem::take(&mut pipe.starved);
            (bytes, starved)
        });
        if starved {
            report(self.0, false, true);
        }
        bytes
    }

    pub fn has_unread(self) -> bool {
        with_pipe(self.0, |pipe| !pipe.to_client.is_empty())
    }

    /// Takes whatever the server sends from now on, once the next read has told it so.
    pub fn widen(self) {
        with_pipe(self.0, |pipe| pipe.capacity = usize::MAX);
    }

    pub fn reset(self) {
        with_pipe(self.0, |pipe| (pipe.client_reset, pipe.to_client) = (true, Vec::new()));
        report(self.0, true, true);
    }

    /// Whether the server has ended its stream, and all of it has been read.
    pub fn is_ended(self) -> bool {
        with_pipe(self.0, |pipe| pipe.server_done && pipe.to_client.is_empty())
    }
}

pub struct FakeNetwork(pub usize);

pub struct FakeSocket(u32);

impl Drop for FakeSocket {
    fn drop(&mut self) {
        // Reports that are already queued stay, as they may in a batch that epoll has returned.
        with_pipe(self.0, |pipe| match pipe.duplicates {
            0 => (pipe.server_done, pipe.watcher) = (true, None),
            _ => pipe.duplicates -= 1,
        });
    }
}

impl FakeSocket {
    pub fn duplicate(&self) -> Self {
        with_pipe(self.0, |pipe| pipe.duplicates += 1);
        Self(self.0)
    }
}

impl Network for FakeNetwork {
    type Socket = FakeSocket;

    fn listeners(&self) -> usize {
        1
    }

    fn wait(&mut self, _: Option<Duration>, ready: &mut Vec<Readiness>) -> io::Result<()> {
        KERNEL.with_borrow_mut(|kernel| {
            let reports = &mut kernel.hosts[self.0].reports;
            ready.extend(reports.drain(..reports.len().min(REPORTS_MAX)));
        });
        Ok(())
    }

    fn accept(&mut self, _: usize) -> io::Result<FakeSocket> {
        let next = KERNEL.with_borrow_mut(|kernel| kernel.hosts[self.0].unaccepted.pop_front());
        next.map(FakeSocket).ok_or(ErrorKind::WouldBlock.into())
    }

    fn watch(&mut self, socket: &FakeSocket, id: SocketId) -> io::Result<()> {
        let readable = with_pipe(socket.0, |pipe| {
            pipe.watcher = Some(id);
            !pipe.to_server.is_empty()
        });
        report(socket.0, readable, true);
        Ok(())
    }

    fn receive(
        &mut self,
        socket: &FakeSocket,
        _: SocketId,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        with_pipe(socket.0, |pipe| match pipe.to_server.len().min(buffer.len()) {
            _ if pipe.client_reset => Err(ErrorKind::ConnectionReset.into()),
            0 => Err(ErrorKind::WouldBlock.into()),
            length => {
                io::Read::read_exact(&mut pipe.to_server, &mut buffer[..length])?;
                pipe.to_server.shrink_to_fit();
                Ok(length)
            }
        })
    }

    fn send(&mut self, writes: &[Write<'_, FakeSocket>], results: &mut Vec<io::Result<usize>>) {
        let send = |pipe: &mut Pipe, slices: &[io::IoSlice]| {
            if pipe.client_reset || pipe.server_done {
                return Err(ErrorKind::BrokenPipe.into());
            }
            let before = pipe.to_client.len();
            for slice in slices {
                let room = pipe.capacity - pipe.to_client.len();
                pipe.to_client.extend_from_slice(&slice[..slice.len().min(room)]);
                pipe.starved |= slice.len() > room;
            }
            Some(pipe.to_client.len() - before)
                .filter(|&sent| sent > 0)
                .ok_or(ErrorKind::WouldBlock.into())
        };
        results.extend(
            writes.iter().map(|write| with_pipe(write.socket.0, |pipe| send(pipe, write.slices))),
        );
    }

    fn shutdown(&mut self, socket: &FakeSocket, _: SocketId) {
        with_pipe(socket.0, |pipe| pipe.server_done = true);
    }

    fn close(&mut self, socket: FakeSocket, _: SocketId, reset: bool) {
        if reset {
            with_pipe(socket.0, |pipe| pipe.to_client = Vec::new());
        }
    }

    fn peer(&self, _: &FakeSocket, _: SocketId) -> Option<IpAddr> {
        Some(Ipv4Addr::LOCALHOST.into())
    }

    fn release(&mut self, _: FakeSocket) {}

    fn release_listeners(&mut self) {}
}

fn with_pipe<T>(index: u32, work: impl FnOnce(&mut Pipe) -> T) -> T {
    KERNEL.with_borrow_mut(|kernel| {
        let pipe = &mut kernel.pipes[index as usize];
        let others = UNREAD_BYTES.get() - pipe.to_client.len();
        let result = work(pipe);
        UNREAD_BYTES.set(others + pipe.to_client.len());
        result
    })
}

fn report(index: u32, readable: bool, writable: bool) {
    KERNEL.with_borrow_mut(|Kernel { pipes, hosts }| {
        let pipe = &pipes[index as usize];
        if let Some(id) = pipe.watcher {
            let report = Readiness::Socket { id, readable, writable, hung_up: pipe.client_reset };
            hosts[pipe.host].reports.push_back(report);
        }
    });
}

/// As many as the real network takes from epoll at once.
const REPORTS_MAX: usize = 256;
