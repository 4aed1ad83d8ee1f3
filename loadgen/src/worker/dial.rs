//! Opening a socket for a user.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use anyhow::Result;
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::IpBindAddressNoPort;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use url::{Position, Url};

use crate::event::Names;
use crate::plan::{Conduct, resolve};
use crate::sign_in::SignIn;
use crate::tls::{self, Trust};

/// How any user of a run reaches its gateway, and what it does there.
#[derive(Clone, Deserialize, Serialize)]
pub struct Directions {
    pub destinations: Vec<Destination>,
    /// A client that loses its gateway may try the next, since all hear the same events.
    pub may_move: bool,
    /// Empty to let the kernel choose.
    pub sources: Vec<IpAddr>,
    pub trust: Trust,
    pub names: Names,
    pub sign_in: SignIn,
    pub conduct: Conduct,
    pub joins_broadcasts: bool,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Destination {
    /// A `{user}` in its query stands for the user's id.
    pub url: Url,
    pub address: SocketAddr,
    /// Present for TLS.
    pub server_name: Option<String>,
}

impl Destination {
    pub fn new(url: &Url) -> Result<Self> {
        Ok(Self { url: url.clone(), address: resolve(url)?, server_name: tls::server_name(url)? })
    }

    pub fn host(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }
}

impl Directions {
    /// For a user who has moved on to the next gateway so many times.
    pub fn destination(&self, user: u32, moves: u16) -> &Destination {
        // Those who lose one gateway spread over all the others, as behind a balancer.
        let count = self.destinations.len();
        let (home, others) = (user as usize % count, count.saturating_sub(1).max(1));
        let step = match usize::from(moves) % count {
            0 => 0,
            moves => 1 + (moves - 1 + user as usize / count) % others,
        };
        &self.destinations[(home + step) % count]
    }

    /// Starts to connect, without blocking.
    pub fn dial(&self, user: u32, address: SocketAddr) -> io::Result<OwnedFd> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        // As browsers do. A receipt would otherwise wait for the last one to be acknowledged.
        socket.set_tcp_nodelay(true)?;
        if !self.sources.is_empty() {
            let source = self.sources[user as usize / self.destinations.len() % self.sources.len()];
            // A plain bind would reserve a port against every destination. This leaves the choice
            // to connect, which needs only the pair of ends to be unique.
            setsockopt(&socket, IpBindAddressNoPort, &true)?;
            socket.bind(&SocketAddr::new(source, 0).into())?;
        }
        match socket.connect(&address.into()) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => Err(error),
            _ => Ok(socket.into()),
        }
    }

    /// The channels that a user must be in.
    pub fn channels(&self, user: u32) -> Vec<String> {
        let shared = self.joins_broadcasts.then(|| self.names.broadcast_channel.clone());
        [self.names.personal_channel(user)].into_iter().chain(shared).collect()
    }
}
