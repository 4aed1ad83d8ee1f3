//! Listening sockets that several pollers share a port through.

use std::io;
use std::net::{SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

/// Options set on a listener, which every accepted socket inherits at no further system call.
#[derive(Clone, Copy, Debug, Default)]
pub struct ListenOptions {
    /// `SO_SNDBUF`, which the kernel doubles to cover its bookkeeping. `None` lets it grow the
    /// buffer to megabytes, for each peer that does not read.
    pub send_buffer_bytes: Option<usize>,
}

/// Opens `shares` non-blocking listeners on one address. The kernel spreads connections over them.
///
/// Fails if anything else listens there, even another process that called this function.
pub fn listen(
    mut address: SocketAddr,
    shares: usize,
    options: ListenOptions,
) -> io::Result<Vec<TcpListener>> {
    let mut listeners = Vec::with_capacity(shares);
    for _ in 0..shares {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        socket.set_tcp_nodelay(true)?;
        if let Some(bytes) = options.send_buffer_bytes {
            socket.set_send_buffer_size(bytes)?;
        }
        // The first share binds before it allows sharing. With SO_REUSEPORT already set, it would
        // quietly take half the connections of a process that is serving this port.
        socket.set_reuse_port(!listeners.is_empty())?;
        socket.bind(&address.into())?;
        socket.set_reuse_port(true)?;
        // The kernel lowers this to net.core.somaxconn.
        socket.listen(i32::MAX)?;
        let listener = TcpListener::from(socket);
        address = listener.local_addr()?;
        listeners.push(listener);
    }
    Ok(listeners)
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn shares_all_get_connections_and_the_port_is_not_shared_further() {
        let options = ListenOptions::default();
        let shares = listen(([127, 0, 0, 1], 0).into(), 2, options).unwrap();
        let address = shares[0].local_addr().unwrap();
        assert_eq!(listen(address, 2, options).unwrap_err().kind(), io::ErrorKind::AddrInUse);

        let _clients: Vec<_> = (0..64).map(|_| TcpStream::connect(address).unwrap()).collect();
        assert!(shares.iter().all(|share| share.accept().is_ok()));
    }
}
