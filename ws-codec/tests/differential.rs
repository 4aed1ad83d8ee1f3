//! Seeded random conversations, checked against tungstenite in both roles and at every split.

mod common;

use std::io::{self, Cursor, Read, Write};

use common::{decode, decode_every_way};
use fastrand::Rng;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::protocol::{CloseFrame, WebSocket};
use tungstenite::{Message, protocol};
use ws_codec::{Event, Opcode, Role, Rules, write_close, write_frame};

#[test]
fn what_tungstenite_writes_is_read_at_every_split() {
    for_each_case(60, |rng, role| {
        let (wire, events) = conversation(rng, role);
        assert_eq!(decode_every_way(&wire, &rules(role)), (events, None));
    });
}

#[test]
fn what_is_written_tungstenite_reads() {
    for_each_case(100, |rng, role| {
        let mut wire = Vec::new();
        let mut events = Vec::new();
        let mask = |rng: &mut Rng| (role == Role::Client).then(|| rng.u32(..).to_be_bytes());
        for _ in 0..4 {
            let length = rng.choice([0, 1, 125, 126, 127, 300, 65_535, 65_536]).unwrap();
            let (text, data, control) = (text(rng, 80), bytes(rng, length), control(rng));
            write_frame(Opcode::Text, text.as_bytes(), mask(rng), &mut wire);
            write_frame(Opcode::Binary, &data, mask(rng), &mut wire);
            write_frame(Opcode::Ping, &control, mask(rng), &mut wire);
            write_frame(Opcode::Pong, &control, mask(rng), &mut wire);
            events.extend([Event::Text(text.into()), Event::Binary(data.into())]);
            events.extend([Event::Ping(control.clone().into()), Event::Pong(control.into())]);
        }
        let (code, reason) = (rng.u16(3000..5000), text(rng, 30));
        write_close(Some((code, &reason)), mask(rng), &mut wire);
        events.push(Event::Close(Some((code, reason.into()))));

        let peer = if role == Role::Client { Role::Server } else { Role::Client };
        assert!(tungstenite_reads(&wire, peer) == events);
    });
}

#[test]
fn a_damaged_stream_yields_no_event_that_tungstenite_would_not() {
    let mut refused = 0;
    for_each_case(1000, |rng, role| {
        let (mut wire, _) = conversation(rng, role);
        let index = rng.usize(..wire.len());
        wire[index] ^= 1 << rng.u8(..8);
        // These bytes complete a frame that the damage lengthened, and then fail as a header.
        wire.resize(wire.len() + MESSAGE_BYTES_MAX + 16, 0xff);

        let outcome = decode([&wire[..]], &rules(role));
        assert_eq!(decode(wire.chunks(rng.usize(1..20)), &rules(role)), outcome);
        let (mut ours, mut theirs) = (outcome.0, tungstenite_reads(&wire, role));
        refused += usize::from(!matches!(ours.last(), Some(Event::Close(_))));
        // tungstenite turns a close with a bad code into one with 1002, where we return an error.
        for events in [&mut ours, &mut theirs] {
            let close = events.iter().position(|event| matches!(event, Event::Close(_)));
            events.truncate(close.unwrap_or(events.len()));
        }
        // It also accepts a length that is not in its shortest form.
        if outcome.1 == Some(ws_codec::ProtocolError::MalformedLength) {
            theirs.truncate(ours.len());
        }
        assert_eq!(ours, theirs);
    });
    assert!((200..1800).contains(&refused), "both outcomes are exercised: {refused} refused");
}

/// Runs `check` in both roles. A failing test's last line of output names the seed.
fn for_each_case(seeds: u64, mut check: impl FnMut(&mut Rng, Role)) {
    for seed in 0..seeds {
        for role in [Role::Server, Role::Client] {
            println!("seed {seed}, as {role:?}");
            check(&mut Rng::with_seed(seed), role);
        }
    }
}

/// Frames for a reader in `role`, as tungstenite encodes them, and the events that they make.
fn conversation(rng: &mut Rng, role: Role) -> (Vec<u8>, Vec<Event<'static>>) {
    let mut frames = Vec::new();
    let mut events = Vec::new();
    for _ in 0..rng.usize(1..4) {
        let (mut kind, payload, message) = if rng.bool() {
            let text = text(rng, 60);
            (Data::Text, text.clone().into_bytes(), Event::Text(text.into()))
        } else {
            let length = rng.usize(..200);
            let data = bytes(rng, length);
            (Data::Binary, data.clone(), Event::Binary(data.into()))
        };
        let mut rest = &payload[..];
        while rng.bool() {
            let fragment = rest.split_off(..rng.usize(..=rest.len())).unwrap();
            frames.push(Frame::message(fragment.to_vec(), OpCode::Data(kind), false));
            kind = Data::Continue;
            let control = control(rng);
            let (frame, event) = match rng.u8(..4) {
                0 => (Frame::ping(control.clone()), Event::Ping(control.into())),
                1 => (Frame::pong(control.clone()), Event::Pong(control.into())),
                _ => continue,
            };
            frames.push(frame);
            events.push(event);
        }
        frames.push(Frame::message(rest.to_vec(), OpCode::Data(kind), true));
        events.push(message);
    }
    let (code, reason) = (rng.u16(3000..5000), text(rng, 10));
    frames.push(Frame::close(Some(CloseFrame { code: code.into(), reason: (&reason).into() })));
    events.push(Event::Close(Some((code, reason.into()))));

    let mut wire = Vec::new();
    for mut frame in frames {
        frame.header_mut().mask = (role == Role::Server).then(|| rng.u32(..).to_be_bytes());
        frame.format(&mut wire).unwrap();
    }
    (wire, events)
}

/// The events that tungstenite, in `role`, finds before the first error or the end.
fn tungstenite_reads(wire: &[u8], role: Role) -> Vec<Event<'static>> {
    let role = if role == Role::Server { protocol::Role::Server } else { protocol::Role::Client };
    let mut socket = WebSocket::from_raw_socket(Replay(Cursor::new(wire)), role, None);
    let messages = std::iter::from_fn(|| socket.read().ok());
    let events = messages.map(|message| match message {
        Message::Text(text) => Event::Text(text.to_string().into()),
        Message::Binary(bytes) => Event::Binary(bytes.to_vec().into()),
        Message::Ping(bytes) => Event::Ping(bytes.to_vec().into()),
        Message::Pong(bytes) => Event::Pong(bytes.to_vec().into()),
        Message::Close(frame) => {
            Event::Close(frame.map(|frame| (frame.code.into(), frame.reason.to_string().into())))
        }
        Message::Frame(_) => unreachable!("reading yields no raw frames"),
    });
    events.collect()
}

/// A stream that reads from a recording and discards what is written to it.
struct Replay<'a>(Cursor<&'a [u8]>);

impl Read for Replay<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Replay<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Text whose characters take one to four bytes, about equally often.
fn text(rng: &mut Rng, characters_max: usize) -> String {
    let lasts = ['\x7f', '\u{7ff}', '\u{ffff}', char::MAX];
    let character = |rng: &mut Rng| {
        let last = rng.choice(lasts).unwrap();
        rng.char(..=last)
    };
    (0..rng.usize(..=characters_max)).map(|_| character(rng)).collect()
}

fn control(rng: &mut Rng) -> Vec<u8> {
    let length = rng.choice([0, 1, 17, 125]).unwrap();
    bytes(rng, length)
}

fn bytes(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

fn rules(role: Role) -> Rules {
    Rules::new(role, MESSAGE_BYTES_MAX)
}

/// Above the longest message of any conversation.
const MESSAGE_BYTES_MAX: usize = 1024;
