//! A backend that takes Doorbell's reports and counts them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Default)]
pub struct Endpoint {
    online: AtomicUsize,
    delivered: AtomicUsize,
}

impl Endpoint {
    pub fn start(address: SocketAddr) -> Result<Arc<Self>> {
        let (listener, endpoint) = (TcpListener::bind(address)?, Arc::<Self>::default());
        let counter = endpoint.clone();
        // A node makes one call at a time.
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if let Err(error) = counter.serve(stream) {
                    eprintln!("the endpoint for reports: {error:#}");
                }
            }
        });
        Ok(endpoint)
    }

    /// Waits until exactly so many users have been reported online, and so many events delivered.
    pub fn wait_for(&self, users: usize, events: usize) -> Result<()> {
        let start = Instant::now();
        loop {
            let (online, delivered) = (self.online.load(Relaxed), self.delivered.load(Relaxed));
            if (online, delivered) == (users, events) {
                return Ok(());
            }
            ensure!(
                start.elapsed() < PATIENCE,
                "reports came for {online} of {users} users, and {delivered} of {events} events"
            );
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn serve(&self, stream: TcpStream) -> Result<()> {
        let (mut input, mut length) = (BufReader::new(&stream), 0);
        while let Some(line) = input.by_ref().lines().next().transpose()? {
            if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length:") {
                length = value.trim().parse()?;
            } else if line.is_empty() {
                let mut body = vec![0; length];
                input.read_exact(&mut body)?;
                for Report { kind } in serde_json::from_slice::<Batch>(&body)?.reports {
                    self.online.fetch_add(usize::from(kind == "online"), Relaxed);
                    self.delivered.fetch_add(usize::from(kind == "delivered"), Relaxed);
                }
                (&stream).write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Batch {
    reports: Vec<Report>,
}

#[derive(Deserialize)]
struct Report {
    kind: String,
}

const PATIENCE: Duration = Duration::from_secs(10);
