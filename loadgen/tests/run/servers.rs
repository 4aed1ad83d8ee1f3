//! Real gateways and brokers, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use crate::harness::{API_KEY, CREDENTIALS, wait_until};

/// Killed when dropped.
pub struct Server {
    pub child: Child,
    pub address: String,
}

impl Server {
    pub fn gateway(variables: &[(&str, &str)]) -> Self {
        let binary = Path::new(env!("CARGO_BIN_EXE_doorbell-loadgen")).with_file_name("doorbell");
        let log = NamedTempFile::new().unwrap();
        let mut command = Command::new(binary);
        command.args(["serve", "--address", "127.0.0.1", "--port", "0"]).envs(CREDENTIALS);
        command.envs(variables.iter().copied()).stderr(log.reopen().unwrap());
        let child = command.spawn().expect("the workspace has been built");
        let mut server = Self { child, address: String::new() };
        wait_until(|| {
            let log = std::fs::read_to_string(log.path()).unwrap();
            let rest = log.split_once("listening address=").map(|(_, rest)| rest);
            let address = rest.and_then(|rest| rest.split_once(char::is_whitespace));
            address.is_some_and(|(address, _)| {
                server.address = address.into();
                server.is_ready()
            })
        });
        server
    }

    /// `command` ends in the flag that takes a port.
    pub fn broker(command: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut words = command.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg(address.port().to_string());
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let server = Self { child, address: address.to_string() };
        wait_until(|| TcpStream::connect(address).is_ok());
        server
    }

    pub fn metric(&self, name: &str) -> u64 {
        let (mut stream, mut page) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let headers = format!("Host: localhost\r\nX-API-Key: {API_KEY}\r\nConnection: close");
        write!(stream, "GET /metrics HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    fn is_ready(&self) -> bool {
        let (mut stream, mut status) = (TcpStream::connect(&self.address).unwrap(), [0; 12]);
        stream.write_all(b"GET /ready HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_exact(&mut status).unwrap();
        status.ends_with(b"200")
    }
}

/// Answers every request with `body`. Returns the URL.
pub fn serve_json(body: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    url
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
