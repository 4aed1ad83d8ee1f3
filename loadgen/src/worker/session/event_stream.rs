//! Server-sent events, as Doorbell sends them or as a proxy passes them on in chunks.

use std::mem;

use httparse::{EMPTY_HEADER, Response, Status};
use ws_codec::ResponseError;

use super::{Fault, Listener, MESSAGE_BYTES_MAX, Session};

pub struct EventStream {
    framing: Framing,
    /// A line that has not ended yet.
    line: Vec<u8>,
    /// The `id` of the event that is being read. It counts once that event is whole.
    id: Option<String>,
}

enum Framing {
    UntilClosed,
    /// With the bytes that are left. A node that turns a client away sends a short body of this kind.
    Sized(usize),
    /// With what has come of the line between two chunks.
    ChunkSize(Vec<u8>),
    /// With the bytes that are left of it.
    Chunk(usize),
}

impl EventStream {
    /// Returns the length of the response's head, once that is whole.
    pub fn open(head: &[u8]) -> Result<Option<(usize, Session)>, Fault> {
        let mut headers = [EMPTY_HEADER; 100];
        let mut response = Response::new(&mut headers);
        let parsed = response.parse(head).map_err(|_| ResponseError::Malformed)?;
        let Status::Complete(length) = parsed else { return Ok(None) };
        if let Some(status) = response.code.filter(|&status| status != 200) {
            return Err(Fault::Refused(status));
        }
        let has = |name: &str, value: &[u8]| {
            let mut named = response.headers.iter().filter(|it| it.name.eq_ignore_ascii_case(name));
            named.any(|it| it.value.to_ascii_lowercase().starts_with(value))
        };
        if !has("content-type", b"text/event-stream") {
            return Err(Fault::NoEventStream);
        }
        let framing = match has("transfer-encoding", b"chunked") {
            true => Framing::ChunkSize(Vec::new()),
            false => length_of(&response).map_or(Framing::UntilClosed, Framing::Sized),
        };
        let stream = Self { framing, line: Vec::new(), id: None };
        Ok(Some((length, Session::EventStream(Box::new(stream)))))
    }

    pub fn handle_input(&mut self, mut input: &[u8], listener: &mut Listener) -> Result<(), Fault> {
        while let Some((&byte, rest)) = input.split_first() {
            match &mut self.framing {
                Framing::UntilClosed => return self.read_lines(input, listener),
                Framing::Sized(left) => {
                    *left = left.saturating_sub(input.len());
                    let is_over = *left == 0;
                    self.read_lines(input, listener)?;
                    return if is_over { Err(Fault::Ended) } else { Ok(()) };
                }
                Framing::ChunkSize(line) => {
                    input = rest;
                    // The line break that ends a chunk comes first.
                    line.extend((!line.is_empty() || !byte.is_ascii_whitespace()).then_some(byte));
                    match httparse::parse_chunk_size(line) {
                        Ok(Status::Complete((_, 0))) => return Err(Fault::Ended),
                        Ok(Status::Complete((_, size))) => {
                            self.framing = Framing::Chunk(size as usize)
                        }
                        Ok(Status::Partial) if line.len() < SIZE_LINE_BYTES_MAX => {}
                        _ => return Err(Fault::NoEventStream),
                    }
                }
                Framing::Chunk(left) => {
                    let body;
                    (body, input) = input.split_at(input.len().min(*left));
                    *left -= body.len();
                    if *left == 0 {
                        self.framing = Framing::ChunkSize(Vec::new());
                    }
                    self.read_lines(body, listener)?;
                }
            }
        }
        Ok(())
    }

    /// Each of Doorbell's events has one `data` line.
    fn read_lines(&mut self, body: &[u8], listener: &mut Listener) -> Result<(), Fault> {
        for piece in body.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if self.line.len() > MESSAGE_BYTES_MAX {
                return Err(Fault::NoEventStream);
            } else if !piece.ends_with(b"\n") {
                break;
            }
            let line = mem::take(&mut self.line);
            match String::from_utf8_lossy(&line).split_once(':') {
                Some(("id", id)) => self.id = Some(id.trim().into()),
                Some(("data", push)) => {
                    listener.read_push(push.trim())?;
                    self.keep_id(listener);
                }
                Some(_) => {}
                None => self.keep_id(listener),
            }
        }
        Ok(())
    }

    fn keep_id(&mut self, listener: &mut Listener) {
        let id = self.id.take().filter(|id| id.bytes().all(|byte| byte.is_ascii_graphic()));
        if let Some((id, place)) = id.zip(listener.place.as_mut()) {
            place.mark = Some(id);
        }
    }
}

fn length_of(response: &Response) -> Option<usize> {
    let header =
        response.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"))?;
    str::from_utf8(header.value).ok()?.parse().ok()
}

const SIZE_LINE_BYTES_MAX: usize = 256;
