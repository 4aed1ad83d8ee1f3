//! One thread's view of very many sockets.
//!
//! A [`Poller`] owns sockets and a little state for each. It remembers which are readable, which
//! have bytes unsent and whose timer is due. An idle socket costs it 20 bytes and no buffer.
//!
//! It knows no protocol, starts no thread and reads no clock. The caller writes the loop, lends
//! the read buffer, and says what time it is. Every system call goes through a [`Network`], so the
//! same loop runs on [`Epoll`] or inside a simulation.
//!
//! ```
//! use std::io::{Read, Write};
//! use poller::{Epoll, ListenOptions, Poller, Received};
//!
//! let listener = poller::listen("127.0.0.1:0".parse()?, 1, ListenOptions::default())?.remove(0);
//! let mut client = std::net::TcpStream::connect(listener.local_addr()?)?;
//! client.write_all(b"ring")?;
//!
//! let mut poller = Poller::new(Epoll::new(vec![listener.into()])?);
//! let mut buffer = [0; 64];
//! let mut echoed = 0;
//! while echoed < 4 {
//!     poller.wait(None)?;
//!     while poller.accept(|| ())?.is_some() {}
//!     while let Some(id) = poller.poll_readable() {
//!         if let Received::Bytes(length) = poller.receive(id, &mut buffer) {
//!             poller.send(id, buffer[..length].to_vec().into());
//!             echoed += length;
//!         }
//!     }
//!     poller.flush(&mut Vec::new());
//! }
//!
//! client.read_exact(&mut buffer[..4])?;
//! assert_eq!(&buffer[..4], b"ring");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod arena;
mod backlog;
mod epoll;
mod inbox;
mod listener;
mod network;
mod poller;
mod ring;
mod slots;
mod tick;
mod wheel;

pub use arena::Arena;
pub use epoll::Epoll;
pub use inbox::Inbox;
pub use listener::{ListenOptions, listen};
pub use network::{Network, Readiness, Write};
pub use poller::{Flushed, Output, Poller, Received};
pub use slots::SocketId;
pub use tick::Tick;
