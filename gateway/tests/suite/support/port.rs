//! A free loopback port for a server that cannot be told to pick one.

use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

pub struct Port {
    pub address: SocketAddr,
    /// Bound but not listening. It keeps the port from other tests while the server is down, and
    /// `SO_REUSEADDR` lets the server bind beside it.
    _reservation: Socket,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), _reservation: socket }
    }
}
