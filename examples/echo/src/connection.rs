//! The protocol of one connection: bytes in, replies out, and no socket in sight.

use std::fmt::Display;

use ws_codec::{
    Decoder, Event, Opcode, Request, Role, Rules, Upgrade, negotiate_deflate, write_close,
    write_deflated_frame, write_frame,
};

pub enum Connection {
    /// Holds the part of the request that has arrived.
    Opening(Vec<u8>),
    Open {
        decoder: Decoder,
        deflates: bool,
    },
    /// Our last reply is decided, and further input is discarded.
    Closing,
}

impl Connection {
    pub fn new() -> Self {
        Self::Opening(Vec::new())
    }

    pub fn handle_input(&mut self, input: &mut [u8]) -> Vec<Reply> {
        let mut replies = Vec::new();
        match self {
            Self::Opening(head) => {
                head.extend_from_slice(input);
                match read_upgrade(head) {
                    Ok(None) => {}
                    Ok(Some(Accepted { upgrade, extensions, head_len })) => {
                        // Frames may have come in the same read as the request.
                        let mut frames = head.split_off(head_len);
                        *self = Self::Open {
                            decoder: Decoder::default(),
                            deflates: extensions.is_some(),
                        };
                        replies.push(Reply::Accept(upgrade, extensions));
                        replies.extend(self.handle_input(&mut frames));
                    }
                    Err(refusal) => replies.push(refusal),
                }
            }
            Self::Open { decoder, deflates } => {
                read_frames(decoder, *deflates, input, &mut replies)
            }
            Self::Closing => {}
        }
        if let Some(Reply::Refuse { .. } | Reply::Close(_)) = replies.last() {
            *self = Self::Closing;
        }
        replies
    }

    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    pub fn is_closing(&self) -> bool {
        matches!(self, Self::Closing)
    }
}

struct Accepted {
    upgrade: Upgrade,
    extensions: Option<&'static str>,
    head_len: usize,
}

fn read_upgrade(input: &[u8]) -> Result<Option<Accepted>, Reply> {
    let head = &input[..input.len().min(HEAD_BYTES_MAX)];
    match Request::parse(head).map_err(|error| Reply::refuse(error.status(), error))? {
        Some(request) => match request.upgrade() {
            Ok(upgrade) => Ok(Some(Accepted {
                upgrade,
                extensions: negotiate_deflate(&request),
                head_len: request.head_len(),
            })),
            Err(error) => Err(Reply::refuse(error.status(), error)),
        },
        None if head.len() < HEAD_BYTES_MAX => Ok(None),
        None => Err(Reply::refuse(431, format!("the request is over {HEAD_BYTES_MAX} bytes"))),
    }
}

fn read_frames(
    decoder: &mut Decoder,
    deflates: bool,
    mut input: &mut [u8],
    replies: &mut Vec<Reply>,
) {
    let rules = if deflates { RULES.with_deflate(INFLATED_BYTES_MAX) } else { RULES };
    let echo = if deflates { Reply::Deflated } else { Reply::Frame };
    let status = loop {
        let reply = match decoder.decode(&mut input, &rules) {
            Ok(Some(Event::Text(text))) => echo(Opcode::Text, text.into_owned().into()),
            Ok(Some(Event::Binary(bytes))) => echo(Opcode::Binary, bytes.into_owned()),
            Ok(Some(Event::Ping(bytes))) => Reply::Frame(Opcode::Pong, bytes.into_owned()),
            Ok(Some(Event::Pong(_))) => continue,
            Ok(Some(Event::Close(status))) => break status.map(|(code, _)| (code, "")),
            Ok(None) => return,
            Err(error) => break Some((error.close_code(), error.reason())),
        };
        replies.push(reply);
    };
    replies.push(Reply::Close(status));
}

pub enum Reply {
    Accept(Upgrade, Option<&'static str>),
    Refuse { status: u16, cause: String },
    Frame(Opcode, Vec<u8>),
    Deflated(Opcode, Vec<u8>),
    Close(Option<(u16, &'static str)>),
}

impl Reply {
    fn refuse(status: u16, cause: impl Display) -> Self {
        Self::Refuse { status, cause: cause.to_string() }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        match self {
            Self::Accept(upgrade, extensions) => upgrade.write_response(None, extensions, out),
            Self::Refuse { status, cause } => {
                let headers = "Allow: GET\r\nSec-WebSocket-Version: 13\r\nConnection: close";
                out.extend(
                    format!("HTTP/1.1 {status} Refused\r\n{headers}\r\n\r\n{cause}\n").bytes(),
                );
            }
            Self::Frame(opcode, payload) => write_frame(opcode, &payload, None, out),
            Self::Deflated(opcode, payload) => write_deflated_frame(opcode, &payload, 1, out),
            Self::Close(status) => write_close(status, None, out),
        }
    }
}

/// Twice the longest message of the Autobahn test suite.
const RULES: Rules = Rules::new(Role::Server, 32 * 1024 * 1024);
/// Twice the suite's longest compressed message.
const INFLATED_BYTES_MAX: usize = 256 * 1024;
/// Room for a browser's request with large cookies.
const HEAD_BYTES_MAX: usize = 32 * 1024;
