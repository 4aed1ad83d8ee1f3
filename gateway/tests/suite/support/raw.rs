//! A client that writes exactly the bytes it is given, for what a library would never send.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection};
use socket2::{Domain, SockAddr, Socket, Type};

use super::{Gateway, PATIENCE, Value, token};

// The parts of a frame's first byte (RFC 6455, section 5.2).
pub const FIN: u8 = 0x80;
pub const COMPRESSED: u8 = 0x40;
pub const CONTINUATION: u8 = 0x0;
pub const TEXT: u8 = 0x1;
pub const BINARY: u8 = 0x2;
pub const CLOSE: u8 = 0x8;
pub const PING: u8 = 0x9;
pub const PONG: u8 = 0xA;

/// The headers that make a GET an upgrade, with the sample key of RFC 6455.
pub const UPGRADE_HEADERS: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";

/// A GET request. Each line of `headers` ends in CRLF.
pub fn get(target: &str, headers: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n")
}

/// A request that opens `/notify` with `token`.
pub fn upgrade(token: &str) -> String {
    get(&format!("/notify?token={token}"), UPGRADE_HEADERS)
}

/// A masked frame.
pub fn frame(first_byte: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let payload = payload.as_ref();
    let mut frame = frame_header(first_byte, payload.len() as u64);
    frame.extend(payload.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    frame
}

pub fn frame_header(first_byte: u8, length: u64) -> Vec<u8> {
    match length {
        0..126 => [&[first_byte, 0x80 | length as u8][..], &MASK].concat(),
        126..65_536 => [&[first_byte, 0xFE][..], &(length as u16).to_be_bytes(), &MASK].concat(),
        _ => [&[first_byte, 0xFF][..], &length.to_be_bytes(), &MASK].concat(),
    }
}

const MASK: [u8; 4] = [0x1B, 0xC4, 0x7E, 0x92];

pub struct Raw(BufReader<Link>);

impl Raw {
    pub fn connect(address: SocketAddr) -> Self {
        Self::connect_with(address, |_| {})
    }

    /// Lets `prepare` bind or tune the socket first.
    pub fn connect_with(address: SocketAddr, prepare: impl FnOnce(&Socket)) -> Self {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.set_tcp_nodelay(true).unwrap();
        prepare(&socket);
        Self::open(socket, address.into())
    }

    /// Connects from 127.0.0.`host`.
    pub fn connect_from(host: u8, address: SocketAddr) -> Self {
        let source = SocketAddr::from(([127, 0, 0, host], 0));
        Self::connect_with(address, |socket| socket.bind(&source.into()).unwrap())
    }

    pub fn connect_unix(path: &Path) -> Self {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
        Self::open(socket, SockAddr::unix(path).unwrap())
    }

    fn open(socket: Socket, address: SockAddr) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        socket.connect(&address).unwrap();
        Self(BufReader::with_capacity(512, Link { stream: socket.into(), tls: None }))
    }

    /// Speaks TLS from here on. The handshake is part of the next read or write.
    pub fn secured(self, config: &Arc<ClientConfig>) -> Self {
        self.secured_after(b"", config)
    }

    /// Sends `preamble` and the first message of a TLS handshake in one piece.
    pub fn secured_after(mut self, preamble: &[u8], config: &Arc<ClientConfig>) -> Self {
        let mut tls = ClientConnection::new(config.clone(), Ipv4Addr::LOCALHOST.into()).unwrap();
        let mut first = preamble.to_vec();
        tls.write_tls(&mut first).unwrap();
        self.send(first);
        self.0.get_mut().tls = Some(Box::new(tls));
        self
    }

    pub fn tls(&mut self) -> &mut ClientConnection {
        self.0.get_mut().tls.as_mut().expect("the connection is secured")
    }

    pub fn into_tls(self) -> ClientConnection {
        *self.0.into_inner().tls.expect("the connection is secured")
    }

    /// Opens `/notify` as `user`, and reads up to the end of the `connect` push.
    #[track_caller]
    pub fn sign_in(gateway: &Gateway, user: &str) -> Self {
        let mut raw = Self::connect(gateway.address);
        raw.send(upgrade(&token::of(user))).expect_connected();
        raw
    }

    pub fn stream(&self) -> &TcpStream {
        &self.0.get_ref().stream
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
        self.0.get_mut().flush().unwrap();
        self
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.0.read_line(&mut line).unwrap() > 0, "the peer closed the connection");
        line.trim_end().to_owned()
    }

    #[track_caller]
    pub fn response(&mut self) -> Response {
        let status = self.line().split(' ').nth(1).unwrap().parse().unwrap();
        let mut response = Response { status, headers: Vec::new(), body: String::new() };
        while let Some((name, value)) = self.line().split_once(':') {
            response.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        let length = response.header("content-length").map_or(0, |value| value.parse().unwrap());
        response.body = String::from_utf8(self.bytes(length)).unwrap();
        response
    }

    /// The opcode and payload of the next frame. The opcode includes [`COMPRESSED`].
    #[track_caller]
    pub fn frame(&mut self) -> (u8, Vec<u8>) {
        let head = self.bytes(2);
        assert_eq!((head[0] & 0xB0, head[1] & 0x80), (FIN, 0), "a whole, unmasked frame");
        let length = match head[1] {
            126 => self.bytes(2),
            127 => self.bytes(8),
            short => vec![short],
        };
        let length = length.into_iter().fold(0, |sum, byte| sum << 8 | usize::from(byte));
        (head[0] & !FIN, self.bytes(length))
    }

    /// The body of the next frame, which must be a push of this kind.
    #[track_caller]
    pub fn expect(&mut self, kind: &str) -> Value {
        let (opcode, payload) = self.frame();
        assert_eq!(opcode, TEXT, "{}", payload.escape_ascii());
        let push: Value = serde_json::from_slice(&payload).unwrap();
        push.get(kind).unwrap_or_else(|| panic!("expected {kind}, got {push}")).clone()
    }

    /// Reads the 101 and the `connect` push.
    #[track_caller]
    pub fn expect_connected(&mut self) {
        assert_eq!(self.response().status, 101);
        self.expect("connect");
    }

    #[track_caller]
    pub fn expect_pong(&mut self, payload: impl AsRef<[u8]>) {
        assert_eq!(self.frame(), (PONG, payload.as_ref().to_vec()));
    }

    /// Skips to the close frame and returns its code, if it has one.
    #[track_caller]
    pub fn close_code(&mut self) -> Option<u16> {
        loop {
            if let (CLOSE, payload) = self.frame() {
                let (code, reason) = payload.split_at(payload.len().min(2));
                assert!(payload.len() <= 125 && str::from_utf8(reason).is_ok(), "a legal close");
                return (!code.is_empty()).then(|| u16::from_be_bytes([code[0], code[1]]));
            }
        }
    }

    /// Reads until the gateway ends the stream, and returns what was left.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.0.read_to_end(&mut rest).expect("the stream ends");
        rest
    }

    #[track_caller]
    fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes).expect("more bytes arrive");
        bytes
    }
}

struct Link {
    stream: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.stream).read(buffer),
            None => self.stream.read(buffer),
        }
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.stream).write(bytes),
            None => self.stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.stream).flush(),
            None => Ok(()),
        }
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub body: String,
    headers: Vec<(String, String)>,
}

impl Response {
    /// Looks a header up by its name in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}
