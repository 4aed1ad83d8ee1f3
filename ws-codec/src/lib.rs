//! The WebSocket protocol (RFC 6455) as bytes in and bytes out, for servers and clients.
//!
//! Input may be cut at any byte. What arrives whole is parsed where it lies, with no allocation,
//! and between messages a connection's whole state is one null pointer.
//!
//! This crate does no I/O, keeps no time and draws no random numbers. Answering pings and closes
//! is left to the caller. Its one extension is permessage-deflate (RFC 7692), for servers: see
//! [`negotiate_deflate`]. Only a compressed message is always copied.
//!
//! ```
//! use ws_codec::{ClientHandshake, Decoder, Event, Opcode, Request, Role, Rules, write_frame};
//!
//! // A real client draws the nonce and each mask at random.
//! let client = ClientHandshake::new([7; 16]);
//! let mut sent = Vec::new();
//! client.write_request("mail.example", "/notify", &[], &mut sent);
//! write_frame(Opcode::Text, b"hello", Some([1, 2, 3, 4]), &mut sent);
//!
//! let request = Request::parse(&sent)?.expect("the head is complete");
//! let mut answer = Vec::new();
//! request.upgrade()?.write_response(None, None, &mut answer);
//! assert_eq!(client.read_response(&answer)?, Some(answer.len()));
//!
//! let head_len = request.head_len();
//! let mut frames = &mut sent[head_len..];
//! let event = Decoder::default().decode(&mut frames, &Rules::new(Role::Server, 65_536))?;
//! assert_eq!(event, Some(Event::Text("hello".into())));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod decoder;
mod deflate;
mod encoder;
mod error;
mod event;
mod extension;
mod frame;
mod handshake;
mod mask;
mod request;
mod rules;

pub use decoder::Decoder;
pub use encoder::{write_close, write_deflated_frame, write_frame};
pub use error::ProtocolError;
pub use event::Event;
pub use extension::negotiate_deflate;
pub use frame::{HEADER_BYTES_MAX, Opcode};
pub use handshake::{ClientHandshake, ResponseError, Upgrade, UpgradeError};
pub use request::{Request, RequestError};
pub use rules::{Role, Rules};
