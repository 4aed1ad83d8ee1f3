//! A TCP proxy that fails the way networks and load balancers do.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use socket2::SockRef;

pub struct Proxy {
    pub address: SocketAddr,
    listener: TcpListener,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    sockets: Mutex<Vec<Arc<TcpStream>>>,
    frozen: Mutex<bool>,
    thawed: Condvar,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        Self::start(server, None)
    }

    /// Cuts a connection once the server has sent nothing on it for `timeout`.
    pub fn with_idle_timeout(server: SocketAddr, timeout: Duration) -> Self {
        Self::start(server, Some(timeout))
    }

    /// Stops forwarding anything, a FIN included, on old and new connections alike.
    pub fn freeze(&self) {
        *self.shared.frozen.lock() = true;
    }

    pub fn thaw(&self) {
        *self.shared.frozen.lock() = false;
        self.shared.thawed.notify_all();
    }

    /// Ends every open connection, losing what a freeze held back.
    pub fn cut(&self) {
        for socket in self.shared.sockets.lock().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn start(server: SocketAddr, idle_timeout: Option<Duration>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            listener: listener.try_clone().unwrap(),
            shared: Arc::default(),
        };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            while let Ok((client, _)) = listener.accept() {
                let Ok(server) = TcpStream::connect(server) else { continue };
                server.set_read_timeout(idle_timeout).unwrap();
                let (client, server) = (Arc::new(client), Arc::new(server));
                shared.sockets.lock().extend([client.clone(), server.clone()]);
                for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                    let shared = shared.clone();
                    thread::spawn(move || shared.forward(&from, &to));
                }
            }
        });
        proxy
    }
}

impl Shared {
    fn forward(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 * 1024];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            self.thawed.wait_while(&mut self.frozen.lock(), |frozen| *frozen);
            if count == 0 || to.write_all(&buffer[..count]).is_err() {
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // On Linux this fails the pending `accept`, which ends its thread.
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
        self.cut();
        self.thaw();
    }
}
