//! One client's side of `/notify`: bytes in, what they mean out. No socket or clock appears here.

use serde::Deserialize;
use serde::de::IgnoredAny;
use ws_codec::{ClientHandshake, Decoder, Event, Opcode, ResponseError, Role, Rules, write_frame};

use super::fault::Fault;
use crate::event::Stamp;
use crate::plan::PAYLOAD_BYTES_MAX;

pub struct Session {
    /// Present until the response to the upgrade has ended.
    upgrade: Option<Box<Upgrade>>,
    decoder: Decoder,
}

struct Upgrade {
    handshake: ClientHandshake,
    head: Vec<u8>,
}

#[derive(Debug, Eq, PartialEq)]
pub enum Heard {
    Connect,
    Event(Stamp),
    Resync,
    /// With the frame that answers it.
    Ping(Vec<u8>),
    /// A message that is not JSON, or an event without a stamp.
    Nonsense,
}

impl Session {
    pub fn new(handshake: ClientHandshake) -> Self {
        let upgrade = Some(Box::new(Upgrade { handshake, head: Vec::new() }));
        Self { upgrade, decoder: Decoder::default() }
    }

    /// Appends what `input` held to `heard`, as far as any fault.
    pub fn handle_input(&mut self, input: &mut [u8], heard: &mut Vec<Heard>) -> Result<(), Fault> {
        let mut frames = self.skip_response(input)?;
        while let Some(event) = self.decoder.decode(&mut frames, &RULES)? {
            match event {
                Event::Text(text) => heard.extend(read_push(&text)),
                Event::Binary(_) => heard.push(Heard::Nonsense),
                Event::Ping(payload) => {
                    let mut pong = Vec::new();
                    let mask = fastrand::u32(..).to_ne_bytes();
                    write_frame(Opcode::Pong, &payload, Some(mask), &mut pong);
                    heard.push(Heard::Ping(pong));
                }
                Event::Pong(_) => {}
                Event::Close(status) => {
                    let (code, reason) = status.unwrap_or((NO_STATUS, "".into()));
                    return Err(Fault::Closed { code, reason: reason.into_owned() });
                }
            }
        }
        Ok(())
    }

    /// Returns the part of `input` that follows the HTTP response.
    fn skip_response<'b>(&mut self, input: &'b mut [u8]) -> Result<&'b mut [u8], ResponseError> {
        let Some(upgrade) = &mut self.upgrade else { return Ok(input) };
        let held = upgrade.head.len();
        upgrade.head.extend_from_slice(input);
        match upgrade.handshake.read_response(&upgrade.head)? {
            Some(length) => {
                self.upgrade = None;
                Ok(&mut input[length - held..])
            }
            None if upgrade.head.len() > HEAD_BYTES_MAX => Err(ResponseError::Malformed),
            None => Ok(&mut []),
        }
    }
}

fn read_push(text: &str) -> Option<Heard> {
    #[derive(Deserialize)]
    struct Push {
        r#pub: Option<IgnoredAny>,
        connect: Option<IgnoredAny>,
        resync: Option<IgnoredAny>,
    }
    if let Some(stamp) = Stamp::find(text) {
        return Some(Heard::Event(stamp));
    }
    match serde_json::from_str(text) {
        Ok(Push { r#pub: Some(_), .. }) => Some(Heard::Nonsense),
        Ok(Push { connect: Some(_), .. }) => Some(Heard::Connect),
        Ok(Push { resync: Some(_), .. }) => Some(Heard::Resync),
        Ok(_) => None,
        Err(_) => Some(Heard::Nonsense),
    }
}

/// The largest payload, and room for the push around it.
const RULES: Rules = Rules::new(Role::Client, PAYLOAD_BYTES_MAX + 4096);
const HEAD_BYTES_MAX: usize = 64 << 10;
/// Stands for a close frame without a code (RFC 6455, section 7.4.1).
const NO_STATUS: u16 = 1005;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Moment;

    #[test]
    fn the_response_and_the_frames_behind_it_may_be_cut_anywhere() {
        let handshake = ClientHandshake::new([7; 16]);
        let (mut request, mut stream) = (Vec::new(), Vec::new());
        handshake.write_request("localhost", "/notify", &[], &mut request);
        let request = ws_codec::Request::parse(&request).unwrap().unwrap();
        request.upgrade().unwrap().write_response(None, None, &mut stream);
        let event = r#"{"pub":{"data":{"stamp":{"to":1,"seq":2,"due":0}}}}"#;
        for push in [r#"{"connect":{}}"#, "{}", event, r#"{"pub":{"data":3}}"#] {
            write_frame(Opcode::Text, push.as_bytes(), None, &mut stream);
        }

        let stamp = Stamp { to: Some(1), seq: 2, due: Moment::default() };
        for cut in 0..stream.len() {
            let (mut session, mut heard) = (Session::new(handshake), Vec::new());
            let (first, second) = stream.split_at_mut(cut);
            session.handle_input(first, &mut heard).unwrap();
            session.handle_input(second, &mut heard).unwrap();
            assert_eq!(heard, [Heard::Connect, Heard::Event(stamp), Heard::Nonsense], "at {cut}");
        }
    }
}
