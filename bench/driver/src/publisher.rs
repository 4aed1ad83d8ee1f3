//! One HTTP connection to a server's API, which insists that every request succeeds.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use mio::net::TcpStream;

pub struct Publisher {
    pub stream: TcpStream,
    output: Vec<u8>,
    input: Vec<u8>,
    unanswered: usize,
}

impl Publisher {
    pub fn connect(address: SocketAddr) -> Result<Self> {
        let stream = std::net::TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let stream = TcpStream::from_std(stream);
        Ok(Self { stream, output: Vec::new(), input: Vec::new(), unanswered: 0 })
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered == 0
    }

    pub fn send(&mut self, requests: &[String]) -> Result<()> {
        self.unanswered += requests.len();
        self.output.extend_from_slice(requests.concat().as_bytes());
        self.flush()
    }

    pub fn handle_ready(&mut self) -> Result<()> {
        self.flush()?;
        let end = unless_blocked(self.stream.read_to_end(&mut self.input))?;
        let mut rest = &self.input[..];
        while let Some(length) = read_response(rest)? {
            self.unanswered -= 1;
            rest = &rest[length..];
        }
        self.input = rest.to_vec();
        ensure!(end.is_none(), "the server hung up");
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        while !self.output.is_empty()
            && let Some(length) = unless_blocked(self.stream.write(&self.output))?
        {
            self.output.drain(..length);
        }
        Ok(())
    }
}

/// Returns the length of the first response, once it is whole.
fn read_response(input: &[u8]) -> Result<Option<usize>> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head) = response.parse(input)? else { return Ok(None) };
    ensure!(matches!(response.code, Some(200..300)), "got {}", String::from_utf8_lossy(input));
    let length = response.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
    let body: usize = str::from_utf8(length.context("no Content-Length")?.value)?.parse()?;
    Ok((input.len() >= head + body).then_some(head + body))
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
