//! One client's side of a connection: bytes in, what they mean out. No socket or clock appears here.

mod event_stream;
mod pushes;
mod socketio;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use ws_codec::{ClientHandshake, Decoder, Event, Opcode, ResponseError, Role, Rules, write_frame};

use self::event_stream::EventStream;
use super::fault::Fault;
use crate::event::Stamp;
use crate::plan::PAYLOAD_BYTES_MAX;
use crate::protocol::Protocol;

pub enum Session {
    /// The response to the request has not ended yet.
    Opening(Box<(ClientHandshake, Vec<u8>)>),
    WebSocket(Decoder),
    EventStream(Box<EventStream>),
}

/// What a session needs for one piece of input, and where it puts what it finds.
pub struct Listener<'a> {
    pub protocol: Protocol,
    pub sends_receipts: bool,
    /// Present if the client is to resume after a break.
    pub place: Option<&'a mut Place>,
    pub heard: &'a mut Vec<Heard>,
}

/// How far a client has read, in the terms of its protocol.
#[derive(Clone, Default)]
pub struct Place {
    /// By channel, for those that have history.
    pub positions: BTreeMap<String, Position>,
    /// The last id of an event stream, or the last offset of Socket.IO.
    pub mark: Option<String>,
    /// Socket.IO's name for the session.
    pub session: Option<String>,
}

/// As a client shows it to ask for what it has missed.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Position {
    recover: bool,
    pub epoch: String,
    pub offset: u64,
}

#[derive(Debug, Eq, PartialEq)]
pub enum Heard {
    /// The server waits for the client to say who it is. It may have named its heartbeat interval.
    Opened(Option<Duration>),
    Connect(Greeting),
    Event(Stamp),
    /// With its reason.
    Resync(String),
    /// With the frame that answers it.
    Ping(Vec<u8>),
    /// The frame that acknowledges an event.
    Receipt(Vec<u8>),
    /// The id of an event whose receipt needs a request of its own.
    ReceiptToPost(String),
    /// A message that cannot be read, or an event without a stamp.
    Nonsense,
}

#[derive(Debug, Default, Eq, PartialEq)]
pub struct Greeting {
    /// The client's channels, if the server names them.
    pub channels: Option<Vec<String>>,
    pub heartbeat: Option<Duration>,
    /// What the client has missed follows, or else a resync does.
    pub has_resumed: bool,
}

impl Session {
    pub fn new(handshake: ClientHandshake) -> Self {
        Self::Opening(Box::new((handshake, Vec::new())))
    }

    /// Tells `listener` what `input` held, as far as any fault.
    pub fn handle_input(&mut self, input: &mut [u8], listener: &mut Listener) -> Result<(), Fault> {
        let (handshake, head) = match self {
            Self::WebSocket(decoder) => return listener.read_frames(decoder, input),
            Self::EventStream(stream) => return stream.handle_input(input, listener),
            Self::Opening(opening) => &mut **opening,
        };
        let held = head.len();
        head.extend_from_slice(input);
        let opened = match listener.protocol {
            Protocol::Sse => EventStream::open(head)?,
            _ => {
                handshake.read_response(head)?.map(|end| (end, Self::WebSocket(Decoder::default())))
            }
        };
        let Some((end, session)) = opened else {
            let is_too_long = head.len() > HEAD_BYTES_MAX;
            return if is_too_long { Err(ResponseError::Malformed.into()) } else { Ok(()) };
        };
        *self = session;
        match listener.protocol {
            Protocol::Centrifugo => listener.heard.push(Heard::Opened(None)),
            Protocol::Nchan => listener.heard.push(Heard::Connect(Greeting::default())),
            Protocol::Notify | Protocol::Sse | Protocol::SocketIo => {}
        }
        self.handle_input(&mut input[end - held..], listener)
    }
}

impl Listener<'_> {
    fn read_frames(&mut self, decoder: &mut Decoder, mut input: &mut [u8]) -> Result<(), Fault> {
        while let Some(event) = decoder.decode(&mut input, &RULES)? {
            match event {
                Event::Text(text) => match self.protocol {
                    Protocol::SocketIo => self.read_packet(&text)?,
                    Protocol::Centrifugo => text.lines().try_for_each(|it| self.read_push(it))?,
                    _ => self.read_push(&text)?,
                },
                Event::Binary(_) => self.heard.push(Heard::Nonsense),
                Event::Ping(payload) => self.heard.push(Heard::Ping(frame(Opcode::Pong, &payload))),
                Event::Pong(_) => {}
                Event::Close(status) => {
                    let (code, reason) = status.unwrap_or((NO_STATUS, "".into()));
                    return Err(Fault::Closed { code, reason: reason.into_owned() });
                }
            }
        }
        Ok(())
    }

    fn read_resync(&mut self, resync: &str) {
        let reason = serde_json::from_str::<Value>(resync).unwrap_or_default()["reason"].take();
        self.heard.push(Heard::Resync(reason.as_str().unwrap_or("no reason").into()));
    }

    /// Takes an event without parsing its message, where nothing but the stamp matters.
    fn skim(&mut self, message: &str) -> bool {
        let needs_more = self.sends_receipts || self.place.is_some();
        let stamp = if needs_more { None } else { Stamp::find(message) };
        stamp.inspect(|&stamp| self.heard.push(Heard::Event(stamp))).is_some()
    }
}

pub fn frame(opcode: Opcode, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    write_frame(opcode, payload, Some(fastrand::u32(..).to_ne_bytes()), &mut frame);
    frame
}

/// The largest payload, and room for the push around it.
const MESSAGE_BYTES_MAX: usize = PAYLOAD_BYTES_MAX + 4096;
const RULES: Rules = Rules::new(Role::Client, MESSAGE_BYTES_MAX);
const HEAD_BYTES_MAX: usize = 64 << 10;
/// Stands for a close frame without a code (RFC 6455, section 7.4.1).
const NO_STATUS: u16 = 1005;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Moment;

    #[test]
    fn the_response_and_the_frames_behind_it_may_be_cut_anywhere() {
        let (mut request, mut stream) = (Vec::new(), Vec::new());
        handshake().write_request("localhost", "/notify", &[], &mut request);
        let request = ws_codec::Request::parse(&request).unwrap().unwrap();
        request.upgrade().unwrap().write_response(None, None, &mut stream);
        for push in PUSHES {
            write_frame(Opcode::Text, push.as_bytes(), None, &mut stream);
        }
        expect_pushes_at_every_cut(Protocol::Notify, stream);
    }

    #[test]
    fn an_event_stream_may_be_cut_anywhere_and_a_proxy_may_put_it_in_chunks() {
        let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n";
        let body = PUSHES.map(|push| format!(": comment\r\ndata: {push}\n\n")).concat();
        let chunk =
            |bytes| format!("{:x}\r\n{}\r\n", <[u8]>::len(bytes), str::from_utf8(bytes).unwrap());
        let chunks: String = body.as_bytes().chunks(17).map(chunk).collect();
        for rest in [format!("\r\n{body}"), format!("Transfer-Encoding: chunked\r\n\r\n{chunks}")] {
            expect_pushes_at_every_cut(Protocol::Sse, format!("{head}{rest}").into());
        }
    }

    #[test]
    fn an_event_stream_with_a_length_ends_there_though_a_proxy_keeps_the_connection() {
        let head =
            "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 10\r\n\r\n";
        let (protocol, heard) = (Protocol::Sse, &mut Vec::new());
        let mut listener = Listener { protocol, sends_receipts: false, place: None, heard };
        let mut input = format!("{head}retry: 1\n\n").into_bytes();
        let fault = Session::new(handshake()).handle_input(&mut input, &mut listener).unwrap_err();
        assert!(fault.is_transient());
    }

    fn expect_pushes_at_every_cut(protocol: Protocol, mut stream: Vec<u8>) {
        let stamp = Stamp { to: Some(1), seq: 2, due: Moment::default() };
        let expected = [Heard::Connect(Greeting::default()), Heard::Event(stamp), Heard::Nonsense];
        for cut in 0..stream.len() {
            let (mut session, heard) = (Session::new(handshake()), &mut Vec::new());
            let mut listener = Listener { protocol, sends_receipts: false, place: None, heard };
            let (first, second) = stream.split_at_mut(cut);
            session.handle_input(first, &mut listener).unwrap();
            session.handle_input(second, &mut listener).unwrap();
            assert_eq!(*heard, expected, "at {cut}");
        }
    }

    fn handshake() -> ClientHandshake {
        ClientHandshake::new([7; 16])
    }

    const PUSHES: [&str; 4] = [
        r#"{"connect":{}}"#,
        "{}",
        r#"{"pub":{"data":{"stamp":{"to":1,"seq":2,"due":0}}}}"#,
        r#"{"pub":{"data":3}}"#,
    ];
}
