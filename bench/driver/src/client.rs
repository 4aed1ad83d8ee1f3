//! One subscriber, which insists on getting its own events, once each and in order.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use mio::net::TcpStream;
use rustls::ClientConnection;
use serde::Deserialize;
use serde::de::IgnoredAny;
use socket2::{Domain, Socket, Type};
use ws_codec::{ClientHandshake, Decoder, Event as Frame, Opcode, Role, Rules, write_frame};

use crate::dialect::Event;
use crate::tls;

pub struct Client {
    pub stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
    user: usize,
    /// The response to the upgrade, until it has ended.
    head: Option<Vec<u8>>,
    decoder: Decoder,
    events: usize,
    socketio_connect: Option<String>,
}

/// How one user signs in.
pub struct Target {
    pub path: String,
    /// The first packet of a client that speaks Socket.IO.
    pub socketio_connect: Option<String>,
}

pub enum Heard {
    Upgrade,
    Greeting,
    Ping,
    Event(Event),
}

impl Client {
    pub fn connect(
        address: SocketAddr,
        tls: Option<Box<ClientConnection>>,
        user: usize,
        target: &Target,
    ) -> Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        // A reset leaves nothing in TIME_WAIT to slow the next server down.
        socket.set_linger(Some(Duration::ZERO))?;
        // Finding a free port gets slow when one address has most of them in use.
        socket.bind(&SocketAddr::from(([127, 0, 1, 1 + (user % 32) as u8], 0)).into())?;
        socket.connect(&address.into())?;
        let mut request = Vec::new();
        ClientHandshake::new(NONCE).write_request("localhost", &target.path, &[], &mut request);
        socket.set_nonblocking(true)?;
        let stream = TcpStream::from_std(socket.into());
        let mut client = Self {
            stream,
            tls,
            user,
            head: Some(Vec::new()),
            decoder: Decoder::default(),
            events: 0,
            socketio_connect: target.socketio_connect.clone(),
        };
        client.send(&request)?;
        Ok(client)
    }

    /// Empties the socket.
    pub fn read(&mut self, buffer: &mut [u8], mut hear: impl FnMut(Heard)) -> Result<()> {
        loop {
            let length = match self.stream.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                read => read?,
            };
            ensure!(length > 0, "the server hung up");
            match &mut self.tls {
                None => self.handle_input(&mut buffer[..length], &mut hear)?,
                Some(connection) => {
                    let mut plain = tls::receive(connection, &buffer[..length])?;
                    // The handshake may have its next step to take.
                    self.send(&[])?;
                    self.handle_input(&mut plain, &mut hear)?;
                }
            }
            if length < buffer.len() {
                return Ok(());
            }
        }
    }

    /// A client sends too little to fill its socket.
    fn send(&mut self, plain: &[u8]) -> Result<()> {
        match &mut self.tls {
            None => Ok(self.stream.write_all(plain)?),
            Some(connection) => tls::send(connection, plain, &mut self.stream),
        }
    }

    fn send_frame(&mut self, opcode: Opcode, payload: &[u8]) -> Result<()> {
        let mut frame = Vec::new();
        write_frame(opcode, payload, Some([1, 2, 3, 4]), &mut frame);
        self.send(&frame)
    }

    fn handle_input(&mut self, mut input: &mut [u8], hear: &mut impl FnMut(Heard)) -> Result<()> {
        if let Some(head) = &mut self.head {
            let held = head.len();
            head.extend_from_slice(input);
            let Some(end) = ClientHandshake::new(NONCE).read_response(head)? else { return Ok(()) };
            (self.head, input) = (None, &mut input[end - held..]);
            hear(Heard::Upgrade);
        }
        while let Some(frame) = self.decoder.decode(&mut input, &RULES)? {
            match frame {
                Frame::Text(text) if self.socketio_connect.is_some() => {
                    self.handle_packet(&text, hear)?
                }
                Frame::Text(text) => match serde_json::from_str(&text)? {
                    Push { r#pub: Some(Publication { data, id }), .. } => {
                        self.count(&data)?;
                        if let Some(id) = id {
                            self.send_frame(
                                Opcode::Text,
                                format!(r#"{{"ack":["{id}"]}}"#).as_bytes(),
                            )?;
                        }
                        hear(Heard::Event(data));
                    }
                    Push { connect: Some(_), .. } => hear(Heard::Greeting),
                    _ => ensure!(text == "{}", "got {text}"),
                },
                Frame::Ping(payload) => {
                    self.send_frame(Opcode::Pong, &payload)?;
                    hear(Heard::Ping);
                }
                other => bail!("got {other:?}"),
            }
        }
        Ok(())
    }

    fn handle_packet(&mut self, packet: &str, hear: &mut impl FnMut(Heard)) -> Result<()> {
        match packet.split_at(packet.find(['[', '{']).unwrap_or(packet.len())) {
            ("0", _) => {
                let connect =
                    self.socketio_connect.as_mut().map(std::mem::take).unwrap_or_default();
                self.send_frame(Opcode::Text, connect.as_bytes())?
            }
            ("2", _) => {
                self.send_frame(Opcode::Text, b"3")?;
                hear(Heard::Ping);
            }
            ("40", _) => hear(Heard::Greeting),
            ("42", arguments) => {
                let (IgnoredAny, event) = serde_json::from_str(arguments)?;
                self.count(&event)?;
                hear(Heard::Event(event));
            }
            _ => bail!("got {packet}"),
        }
        Ok(())
    }

    fn count(&mut self, event: &Event) -> Result<()> {
        let (is_mine, due) = (event.to.is_none_or(|user| user == self.user), self.events);
        ensure!(is_mine && event.seq == due, "got {event:?} in place of event {due}");
        self.events += 1;
        Ok(())
    }
}

#[derive(Deserialize)]
struct Push {
    r#pub: Option<Publication>,
    connect: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Publication {
    data: Event,
    /// Only an event that needs a receipt has one.
    id: Option<String>,
}

const NONCE: [u8; 16] = [7; 16];
const RULES: Rules = Rules::new(Role::Client, 4096);
