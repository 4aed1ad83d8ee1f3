//! What a complete payload means.

use std::borrow::Cow;

use crate::{Opcode, ProtocolError};

/// A whole message or control frame. It borrows the input if it arrived there in one piece.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Event<'b> {
    /// A text message.
    Text(Cow<'b, str>),
    /// A binary message.
    Binary(Cow<'b, [u8]>),
    /// A ping, to be answered by a pong with the same payload.
    Ping(Cow<'b, [u8]>),
    /// A pong, which need not answer any ping.
    Pong(Cow<'b, [u8]>),
    /// The peer's last frame, with its code and reason if it gave any.
    Close(Option<(u16, Cow<'b, str>)>),
}

impl<'b> Event<'b> {
    pub(crate) fn new(opcode: Opcode, payload: Cow<'b, [u8]>) -> Result<Self, ProtocolError> {
        match opcode {
            Opcode::Text => text(payload).map(Self::Text),
            Opcode::Binary => Ok(Self::Binary(payload)),
            Opcode::Ping => Ok(Self::Ping(payload)),
            Opcode::Pong => Ok(Self::Pong(payload)),
            Opcode::Close => Self::close(payload),
            Opcode::Continuation => Err(ProtocolError::UnexpectedContinuation),
        }
    }

    fn close(payload: Cow<'b, [u8]>) -> Result<Self, ProtocolError> {
        let code = match *payload {
            [] => return Ok(Self::Close(None)),
            [_] => return Err(ProtocolError::TruncatedClose),
            [high, low, ..] => u16::from_be_bytes([high, low]),
        };
        // RFC 6455, section 7.4, with 1012 to 1014 from the IANA registry.
        if !matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999) {
            return Err(ProtocolError::InvalidCloseCode);
        }
        let reason = match payload {
            Cow::Borrowed(payload) => Cow::Borrowed(&payload[2..]),
            Cow::Owned(mut payload) => Cow::Owned(payload.split_off(2)),
        };
        Ok(Self::Close(Some((code, text(reason)?))))
    }
}

fn text(bytes: Cow<'_, [u8]>) -> Result<Cow<'_, str>, ProtocolError> {
    let text = match bytes {
        Cow::Borrowed(bytes) => simdutf8::basic::from_utf8(bytes).ok().map(Cow::Borrowed),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::Owned),
    };
    text.ok_or(ProtocolError::InvalidUtf8)
}
