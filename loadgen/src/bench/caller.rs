//! One connection to a server's API or to a broker, which insists that every request succeeds.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};

use super::dialect::{Call, Dialect};

pub struct Caller {
    pub stream: TcpStream,
    output: Vec<u8>,
    input: Vec<u8>,
    unanswered: usize,
}

impl Caller {
    pub fn connect(address: SocketAddr, dialect: Dialect) -> Result<Self> {
        let stream = TcpStream::connect(address).context("cannot publish (check --api)")?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self { stream, output: dialect.opening().into(), input: Vec::new(), unanswered: 0 })
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered == 0
    }

    pub fn send(&mut self, call: &Call) -> Result<()> {
        self.unanswered += call.responses;
        self.output.extend_from_slice(&call.bytes);
        self.flush()
    }

    /// Writes and reads what it can without waiting.
    pub fn advance(&mut self) -> Result<()> {
        self.flush()?;
        if self.is_idle() {
            return Ok(());
        }
        let end = unless_blocked(self.stream.read_to_end(&mut self.input))?;
        let mut rest = &self.input[..];
        while let Some(length) = read_response(rest)? {
            self.unanswered = self.unanswered.checked_sub(1).context("a response came unasked")?;
            rest = &rest[length..];
        }
        self.input = rest.to_vec();
        ensure!(end.is_none() || self.is_idle(), "the API hung up");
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
    let status = response.code.unwrap_or_default();
    ensure!(
        (200..300).contains(&status),
        "the API answered {status} (check --secret and --dialect)"
    );
    let header = |name| response.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    let Some(length) = header("content-length") else {
        // A long response of Centrifugo's is in chunks, and its JSON holds no line break of this kind.
        ensure!(header("transfer-encoding").is_some(), "a response has no length");
        return Ok(input.ends_with(b"\r\n0\r\n\r\n").then_some(input.len()));
    };
    let body: usize = str::from_utf8(length.value)?.parse()?;
    Ok((input.len() >= head + body).then_some(head + body))
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
