//! The kinds of connection: what language each speaks, and what carries it.

use super::Command;

/// The language that a connection speaks, whatever carries it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Format {
    /// Bare pushes one way, and tokens the other.
    #[default]
    Notify,
    /// Bare pushes, after one connect request.
    Unidirectional,
    /// Commands and replies, in JSON.
    Json,
    /// Commands and replies, in Protobuf.
    Protobuf,
}

impl Format {
    pub fn has_replies(self) -> bool {
        matches!(self, Self::Json | Self::Protobuf)
    }

    /// Whether `message` is the usual answer to a heartbeat, which is not worth a trip to a worker.
    pub fn is_pong(self, message: &[u8]) -> bool {
        matches!((self, message), (Self::Json, b"{}") | (Self::Protobuf, [0]))
    }

    /// Finds where a message's commands end, and parses none.
    pub fn count_commands(self, mut message: &[u8]) -> usize {
        let next = || {
            let length = prost::decode_length_delimiter(&mut message).ok()?;
            message.split_off(..length)
        };
        match self {
            Self::Protobuf => std::iter::from_fn(next).take(COMMANDS_MAX).count(),
            Self::Json => {
                message.trim_ascii_end().split(|&byte| byte == b'\n').take(COMMANDS_MAX).count()
            }
            Self::Notify | Self::Unidirectional => 1,
        }
    }

    /// The commands in one message: at least one, and at most [`COMMANDS_MAX`].
    pub fn read_commands(self, mut message: &[u8]) -> Option<Vec<Command>> {
        let commands: Option<Vec<Command>> = if self == Self::Protobuf {
            let next = || {
                (!message.is_empty())
                    .then(|| prost::Message::decode_length_delimited(&mut message).ok())
            };
            std::iter::from_fn(next).take(COMMANDS_MAX + 1).collect()
        } else {
            let lines = message.strip_suffix(b"\n").unwrap_or(message).split(|&byte| byte == b'\n');
            lines.take(COMMANDS_MAX + 1).map(|line| super::from_json_object(line).ok()).collect()
        };
        commands.filter(|commands| (1..=COMMANDS_MAX).contains(&commands.len()))
    }
}

/// What carries a connection's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Framing {
    #[default]
    WebSocket,
    /// WebSocket with permessage-deflate.
    Deflated,
    Sse,
    /// A response of lines, or of length-prefixed Protobuf.
    Stream,
    Poll,
}

impl Framing {
    pub fn is_websocket(self) -> bool {
        matches!(self, Self::WebSocket | Self::Deflated)
    }

    /// The transport's name, in the configuration and for webhooks.
    pub fn name(self, format: Format) -> &'static str {
        match (self, format.has_replies()) {
            (Self::WebSocket | Self::Deflated, true) => "websocket",
            (Self::WebSocket | Self::Deflated, false) => "uni_websocket",
            (Self::Sse, true) => "sse",
            (Self::Sse, false) => "uni_sse",
            (Self::Stream, true) => "http_stream",
            (Self::Stream | Self::Poll, _) => "uni_http_stream",
        }
    }
}

/// Several times the default limit on channels, all of which an SDK subscribes to at once.
const COMMANDS_MAX: usize = 1024;
