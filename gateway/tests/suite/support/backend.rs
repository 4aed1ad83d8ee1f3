//! The operator's HTTP backend, played by the test one call at a time.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use super::{PATIENCE, Value, wait_for};

pub struct Backend(TcpListener);

impl Backend {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.0.local_addr().unwrap())
    }

    /// Waits for the next call, which must be to `path`.
    #[track_caller]
    pub fn expect(&self, path: &str) -> Call {
        wait_for(&format!("a call to {path}"), || self.waiting(path))
    }

    /// Takes the next call, if there is one yet. It must be to `path`.
    #[track_caller]
    pub fn waiting(&self, path: &str) -> Option<Call> {
        let (stream, _) = self.0.accept().ok()?;
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reader = BufReader::new(&stream);
        let mut head = reader.by_ref().lines().map(Result::unwrap);
        assert_eq!(head.next().unwrap().split(' ').nth(1), Some(path));
        let headers: HashMap<_, _> = head
            .map_while(|line| line.split_once(": ").map(|(k, v)| (k.to_lowercase(), v.to_owned())))
            .collect();
        if headers.contains_key("expect") {
            (&stream).write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
        }
        let mut body = vec![0; headers.get("content-length").map_or(0, |n| n.parse().unwrap())];
        reader.read_exact(&mut body).unwrap();
        Some(Call {
            body: serde_json::from_slice(&body).unwrap_or_default(),
            bytes: body,
            headers,
            stream,
        })
    }

    /// Whether no call is waiting to be taken.
    pub fn is_idle(&self) -> bool {
        self.0.accept().is_err()
    }
}

/// A request that has not been answered. Dropping it hangs up.
pub struct Call {
    pub body: Value,
    pub bytes: Vec<u8>,
    headers: HashMap<String, String>,
    stream: TcpStream,
}

impl Call {
    /// Looks a header up by its name in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn answer(self, body: Value) {
        self.respond(200, &body.to_string());
    }

    /// Responds with no body, and headers given as `Name: value`.
    pub fn respond_with_headers(self, status: u16, headers: &[&str]) {
        self.respond_fully(status, headers, b"");
    }

    pub fn respond(self, status: u16, body: &str) {
        self.respond_fully(status, &[], body.as_bytes());
    }

    pub fn respond_fully(mut self, status: u16, headers: &[&str], body: &[u8]) {
        let length = format!("Content-Length: {}", body.len());
        let lines = [headers, &["Connection: close", &length]].concat().join("\r\n");
        let head = format!("HTTP/1.1 {status} \r\n{lines}\r\n\r\n");
        self.stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    }
}
