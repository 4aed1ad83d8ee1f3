//! The floor: what the kernel charges for the benchmark's work, with next to nothing on top.
//!
//! It checks no token and reads no JSON. A client names itself with `user=NUMBER`. A POST holds
//! lines of `NUMBER MESSAGE`, or `* MESSAGE` for everybody, and a run of lines for the same
//! audience costs each of its sockets one `send`. Sends block, and a bad request ends the process.

use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use socket2::{Domain, Socket, Type};
use ws_codec::{Opcode, Request, write_frame};

fn main() -> Result<()> {
    let port = std::env::args().nth(1).context("usage: bench-floor PORT")?.parse()?;
    let listener = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
    listener.set_tcp_nodelay(true)?; // Accepted sockets inherit it.
    listener.bind(&SocketAddr::from(([127, 0, 0, 1], port)).into())?;
    listener.listen(4096)?;

    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    let listening = watch(&poll, &listener)?;
    let mut floor = Floor::default();
    loop {
        poll.poll(&mut events, None)?;
        for event in &events {
            match event.token().0 {
                descriptor if descriptor == listening => floor.accept(&listener, &poll)?,
                descriptor if event.is_read_closed() => floor.sockets[descriptor] = None,
                descriptor => floor.read(descriptor)?,
            }
        }
    }
}

#[derive(Default)]
struct Floor {
    /// By descriptor.
    sockets: Vec<Option<Socket>>,
    /// Each user's descriptor.
    users: Vec<u32>,
    /// Requests that have not arrived whole, by descriptor.
    partial: HashMap<usize, Vec<u8>>,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Floor {
    fn accept(&mut self, listener: &Socket, poll: &Poll) -> Result<()> {
        loop {
            let socket = match listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?.0,
            };
            let descriptor = watch(poll, &socket)?;
            self.sockets.resize_with(self.sockets.len().max(descriptor + 1), || None);
            self.sockets[descriptor] = Some(socket);
        }
    }

    fn read(&mut self, descriptor: usize) -> Result<()> {
        let mut input = std::mem::take(&mut self.input);
        input.resize(READ_BYTES, 0);
        let length = std::io::Read::read(&mut self.socket(descriptor)?, &mut input)?;
        let held = self.partial.remove(&descriptor).map(|held| [&held, &input[..length]].concat());
        let request = held.as_deref().unwrap_or(&input[..length]);
        if !self.answer(descriptor, request)? {
            self.partial.insert(descriptor, request.to_vec());
        }
        self.input = input;
        Ok(())
    }

    /// Returns whether the request was whole.
    fn answer(&mut self, descriptor: usize, input: &[u8]) -> Result<bool> {
        let Some(request) = Request::parse(input)? else { return Ok(false) };
        if let Some(length) = request.header("content-length") {
            let body = &input[request.head_len()..];
            if body.len() < str::from_utf8(length)?.parse()? {
                return Ok(false);
            }
            self.publish(str::from_utf8(body)?)?;
            self.output.extend_from_slice(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
        } else {
            let user = request.query().split('&').find_map(|pair| pair.strip_prefix("user="));
            let user: usize = user.context("no user")?.parse()?;
            self.users.resize(self.users.len().max(user + 1), 0);
            self.users[user] = descriptor.try_into()?;
            request.upgrade()?.write_response(None, None, &mut self.output);
            write_frame(Opcode::Text, br#"{"connect":{}}"#, None, &mut self.output);
        }
        self.socket(descriptor)?.write_all(&self.output)?;
        self.output.clear();
        Ok(true)
    }

    fn publish(&mut self, body: &str) -> Result<()> {
        let mut lines = body.lines().filter_map(|line| line.split_once(' ')).peekable();
        while let Some((audience, message)) = lines.next() {
            write_frame(Opcode::Text, message.as_bytes(), None, &mut self.output);
            if lines.peek().is_some_and(|(next, _)| *next == audience) {
                continue;
            }
            let descriptors = match audience {
                "*" => &self.users,
                user => std::slice::from_ref(&self.users[user.parse::<usize>()?]),
            };
            for &descriptor in descriptors {
                self.socket(descriptor as usize)?.write_all(&self.output)?;
            }
            self.output.clear();
        }
        Ok(())
    }

    fn socket(&self, descriptor: usize) -> Result<&Socket> {
        self.sockets[descriptor].as_ref().context("the client has left")
    }
}

/// Registers `socket` under its descriptor, which it returns.
fn watch(poll: &Poll, socket: &Socket) -> Result<usize> {
    let descriptor = socket.as_raw_fd();
    let token = Token(descriptor.try_into()?);
    poll.registry().register(&mut SourceFd(&descriptor), token, Interest::READABLE)?;
    Ok(token.0)
}

/// More than any request of the benchmark, so that one read empties a socket.
const READ_BYTES: usize = 1 << 20;
