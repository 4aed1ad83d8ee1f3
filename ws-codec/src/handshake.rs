//! The opening handshake (RFC 6455, section 4), from both sides.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use httparse::{EMPTY_HEADER, Status};
use sha1::{Digest, Sha1};

use crate::request::{HEADERS_MAX, Request, has_token, list, values};

/// A valid request for a WebSocket. It borrows nothing, so it can wait while a token is checked.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Upgrade {
    accept: [u8; ACCEPT_BYTES],
}

impl Upgrade {
    fn new(request: &Request<'_>) -> Result<Self, UpgradeError> {
        if request.method() != "GET" {
            return Err(UpgradeError::Method);
        }
        if request.minor_version() == 0 {
            return Err(UpgradeError::HttpVersion);
        }
        if request.header("host").is_none() {
            return Err(UpgradeError::Host);
        }
        if !request.has_token("upgrade", "websocket") {
            return Err(UpgradeError::Upgrade);
        }
        if !request.has_token("connection", "upgrade") {
            return Err(UpgradeError::Connection);
        }
        if request.header("sec-websocket-version") != Some(b"13") {
            return Err(UpgradeError::WebSocketVersion);
        }
        let mut keys = values(request.fields(), "sec-websocket-key");
        match (keys.next(), keys.next()) {
            (Some(key), None) if is_key(key) => Ok(Self { accept: accept_key(key) }),
            _ => Err(UpgradeError::Key),
        }
    }

    /// Appends the 101 response. A `protocol` or `extensions` that is `None` or empty gets no
    /// header, since browsers fail the connection on an empty one.
    ///
    /// # Panics
    ///
    /// If either holds a line break, which nothing taken from a [`Request`] can.
    pub fn write_response(
        &self,
        protocol: Option<&str>,
        extensions: Option<&str>,
        out: &mut Vec<u8>,
    ) {
        out.extend_from_slice(b"HTTP/1.1 101 Switching Protocols\r\n");
        out.extend_from_slice(UPGRADE_HEADERS);
        write_header("Sec-WebSocket-Accept", &self.accept, out);
        if let Some(protocol) = protocol.filter(|value| !value.is_empty()) {
            write_header("Sec-WebSocket-Protocol", protocol.as_bytes(), out);
        }
        if let Some(extensions) = extensions.filter(|value| !value.is_empty()) {
            write_header("Sec-WebSocket-Extensions", extensions.as_bytes(), out);
        }
        out.extend_from_slice(b"\r\n");
    }
}

impl Request<'_> {
    /// Checks that this request asks for a WebSocket. Its path and origin are not looked at.
    pub fn upgrade(&self) -> Result<Upgrade, UpgradeError> {
        Upgrade::new(self)
    }
}

/// Why a request is not a WebSocket upgrade.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum UpgradeError {
    /// The method is not GET.
    #[error("a WebSocket upgrade must use GET")]
    Method,
    /// The request is HTTP/1.0.
    #[error("a WebSocket upgrade must use HTTP/1.1")]
    HttpVersion,
    /// There is no `Host`.
    #[error("the Host header is missing")]
    Host,
    /// `Upgrade` does not list `websocket`.
    #[error("the Upgrade header must list websocket")]
    Upgrade,
    /// `Connection` does not list `Upgrade`.
    #[error("the Connection header must list Upgrade")]
    Connection,
    /// `Sec-WebSocket-Version` is not 13. The refusal should carry that header, with 13.
    #[error("the Sec-WebSocket-Version header must be 13")]
    WebSocketVersion,
    /// `Sec-WebSocket-Key` is missing, repeated or malformed.
    #[error("there must be one Sec-WebSocket-Key header, of 16 bytes in base64")]
    Key,
}

impl UpgradeError {
    /// The HTTP status to answer with.
    pub fn status(&self) -> u16 {
        match self {
            Self::Method => 405,
            _ => 400,
        }
    }
}

/// A client's side of the handshake.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ClientHandshake {
    nonce: [u8; NONCE_BYTES],
}

impl ClientHandshake {
    /// Starts a handshake. The nonce should be drawn at random for each connection.
    pub fn new(nonce: [u8; 16]) -> Self {
        Self { nonce }
    }

    /// Appends the request for `target` (a path and query), with any further `headers`.
    ///
    /// # Panics
    ///
    /// If an argument holds a line break.
    pub fn write_request(
        &self,
        host: &str,
        target: &str,
        headers: &[(&str, &str)],
        out: &mut Vec<u8>,
    ) {
        write_line(&[b"GET ", target.as_bytes(), b" HTTP/1.1"], out);
        write_header("Host", host.as_bytes(), out);
        out.extend_from_slice(UPGRADE_HEADERS);
        write_header("Sec-WebSocket-Version", b"13", out);
        write_header("Sec-WebSocket-Key", &self.key(), out);
        for (name, value) in headers {
            write_header(name, value.as_bytes(), out);
        }
        out.extend_from_slice(b"\r\n");
    }

    /// Checks the response at the start of `input` and returns its length: frames start there.
    /// `None` means that it has not ended yet. The server's choice of subprotocol is not checked.
    pub fn read_response(&self, input: &[u8]) -> Result<Option<usize>, ResponseError> {
        let mut headers = [EMPTY_HEADER; HEADERS_MAX];
        let mut response = httparse::Response::new(&mut headers);
        let parsed = response.parse(input).map_err(|_| ResponseError::Malformed)?;
        let Status::Complete(head_len) = parsed else {
            return Ok(None);
        };
        let status = response.code.expect("a complete head has a status");
        if status != 101 {
            return Err(ResponseError::Status(status));
        }
        let headers = &*response.headers;
        if !has_token(headers, "upgrade", "websocket")
            || !has_token(headers, "connection", "upgrade")
        {
            return Err(ResponseError::NotWebSocket);
        }
        if values(headers, "sec-websocket-accept").next() != Some(&accept_key(&self.key())) {
            return Err(ResponseError::Accept);
        }
        if list(headers, "sec-websocket-extensions").next().is_some() {
            return Err(ResponseError::Extension);
        }
        Ok(Some(head_len))
    }

    fn key(&self) -> [u8; KEY_BYTES] {
        base64(&self.nonce)
    }
}

/// Why a response does not open a WebSocket.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ResponseError {
    /// It is not an HTTP/1 response of at most 100 headers.
    #[error("malformed HTTP response")]
    Malformed,
    /// The server answered with this status and not with 101.
    #[error("the upgrade was refused with status {0}")]
    Status(u16),
    /// `Upgrade` or `Connection` is missing or wrong.
    #[error("the Upgrade and Connection headers do not switch to a WebSocket")]
    NotWebSocket,
    /// `Sec-WebSocket-Accept` does not answer our key.
    #[error("the Sec-WebSocket-Accept header does not match the key")]
    Accept,
    /// The server chose an extension, though a client of this crate offers none.
    #[error("the server chose an unsupported extension")]
    Extension,
}

fn is_key(key: &[u8]) -> bool {
    // Only the shape is checked. The example key in the RFC's section 4.1 has stray padding bits,
    // which a strict base64 decoder refuses.
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
    key.len() == KEY_BYTES && key.strip_suffix(b"==").is_some_and(|key| key.iter().all(is_digit))
}

fn accept_key(key: &[u8]) -> [u8; ACCEPT_BYTES] {
    base64(&Sha1::new().chain_update(key).chain_update(GUID).finalize())
}

fn base64<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut text = [0; N];
    STANDARD.encode_slice(bytes, &mut text).expect("N is the encoded length");
    text
}

fn write_header(name: &str, value: &[u8], out: &mut Vec<u8>) {
    write_line(&[name.as_bytes(), b": ", value], out);
}

fn write_line(parts: &[&[u8]], out: &mut Vec<u8>) {
    for part in parts {
        assert!(!part.contains(&b'\r') && !part.contains(&b'\n'), "line break in an HTTP head");
        out.extend_from_slice(part);
    }
    out.extend_from_slice(b"\r\n");
}

const UPGRADE_HEADERS: &[u8] = b"Upgrade: websocket\r\nConnection: Upgrade\r\n";
/// Hashed with the key to prove that the server speaks WebSocket (RFC 6455, section 1.3).
const GUID: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const NONCE_BYTES: usize = 16;
/// The nonce in base64.
const KEY_BYTES: usize = 24;
/// A SHA-1 digest in base64.
const ACCEPT_BYTES: usize = 28;
