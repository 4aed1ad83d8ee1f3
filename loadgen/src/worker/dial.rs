//! Opening a socket for a user, and the request that signs the user in.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::IpBindAddressNoPort;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use ws_codec::ClientHandshake;

use crate::event::Names;
use crate::tls::Trust;
use crate::token::Claims;

/// How any user of a run reaches its gateway.
#[derive(Clone, Deserialize, Serialize)]
pub struct Directions {
    pub destinations: Vec<Destination>,
    /// Empty to let the kernel choose.
    pub sources: Vec<IpAddr>,
    /// Present if any destination speaks TLS.
    pub trust: Option<Trust>,
    pub names: Names,
    pub secret: String,
    pub expires_at: u64,
    pub joins_broadcasts: bool,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Destination {
    pub address: SocketAddr,
    pub host: String,
    /// Present for TLS.
    pub server_name: Option<String>,
    /// The path and query, up to where the token goes.
    pub target: String,
}

impl Directions {
    pub fn destination(&self, user: u32) -> &Destination {
        &self.destinations[user as usize % self.destinations.len()]
    }

    /// Starts to connect, without blocking.
    pub fn dial(&self, user: u32) -> io::Result<OwnedFd> {
        let address = self.destination(user).address;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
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

    pub fn request(&self, user: u32, handshake: &ClientHandshake) -> Vec<u8> {
        let channel = self.joins_broadcasts.then(|| self.names.broadcast_channel());
        let channels = channel.as_slice();
        let claims = Claims { sub: self.names.user(user), exp: self.expires_at, channels };
        let token = claims.sign(&self.secret).expect("the plan's check has signed with it");
        let Destination { host, target, .. } = self.destination(user);
        let target = target.clone() + &token;
        let mut request = Vec::with_capacity(512);
        handshake.write_request(host, &target, &[], &mut request);
        request
    }
}
