//! Request bodies, by length or in chunks (RFC 9112, section 6), resumable at any byte.

use httparse::Status::Complete;
use ws_codec::Request;

pub struct Body {
    state: State,
    bytes: Vec<u8>,
    bytes_max: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Sized { left: usize },
    ChunkSize,
    Chunk { left: usize },
    ChunkEnd,
    Trailers,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyError {
    /// Two parties could disagree on where this request ends, which is how requests are smuggled.
    Ambiguous,
    BadChunk,
    TooLarge,
}

impl Body {
    pub fn of(request: &Request, bytes_max: usize) -> Result<Self, BodyError> {
        let values = |name: &'static str| {
            request.headers().filter(move |it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1)
        };
        let (mut lengths, mut codings) = (values("content-length"), values("transfer-encoding"));
        let state = match (lengths.next(), codings.next()) {
            _ if lengths.next().is_some() || codings.next().is_some() => {
                return Err(BodyError::Ambiguous);
            }
            (None, None) => State::Done,
            (Some(digits), None) if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) => {
                match String::from_utf8_lossy(digits).parse() {
                    Ok(0) => State::Done,
                    Ok(left) => State::Sized { left },
                    Err(_) => return Err(BodyError::TooLarge),
                }
            }
            (None, Some(_)) if request.minor_version() == 0 => return Err(BodyError::Ambiguous),
            (None, Some(coding)) if coding.eq_ignore_ascii_case(b"chunked") => State::ChunkSize,
            _ => return Err(BodyError::Ambiguous),
        };
        if matches!(state, State::Sized { left } if left > bytes_max) {
            return Err(BodyError::TooLarge);
        }
        Ok(Self { state, bytes: Vec::new(), bytes_max })
    }

    /// Takes what it can from the start of `input`, and returns how much. A line that is not
    /// whole yet is left, to be offered again with more behind it.
    pub fn feed(&mut self, input: &[u8]) -> Result<usize, BodyError> {
        let mut rest = input;
        loop {
            self.state = match self.state {
                State::Done => break,
                State::Sized { left } | State::Chunk { left } => {
                    let data;
                    (data, rest) = rest.split_at(left.min(rest.len()));
                    self.bytes.extend_from_slice(data);
                    match (self.state, left - data.len()) {
                        _ if data.is_empty() => break,
                        (State::Sized { .. }, 0) => State::Done,
                        (State::Sized { .. }, left) => State::Sized { left },
                        (_, 0) => State::ChunkEnd,
                        (_, left) => State::Chunk { left },
                    }
                }
                state => match take_line(&mut rest)? {
                    None => break,
                    Some(line) => self.after_line(state, line)?,
                },
            };
        }
        Ok(input.len() - rest.len())
    }

    pub fn is_complete(&self) -> bool {
        self.state == State::Done
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    fn after_line(&self, state: State, line: &[u8]) -> Result<State, BodyError> {
        match (state, line) {
            (State::ChunkEnd, b"\r\n") => Ok(State::ChunkSize),
            (State::Trailers, b"\r\n") => Ok(State::Done),
            (State::Trailers, _) => Ok(State::Trailers),
            (State::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
                let room = (self.bytes_max - self.bytes.len()) as u64;
                match httparse::parse_chunk_size(line) {
                    Ok(Complete((_, 0))) => Ok(State::Trailers),
                    Ok(Complete((_, size))) if size > room => Err(BodyError::TooLarge),
                    Ok(Complete((_, size))) => Ok(State::Chunk { left: size as usize }),
                    _ => Err(BodyError::BadChunk),
                }
            }
            _ => Err(BodyError::BadChunk),
        }
    }
}

/// The next line with its CRLF, if it is all there.
fn take_line<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BodyError> {
    match input.iter().take(LINE_BYTES_MAX).position(|&byte| byte == b'\n') {
        Some(end) if input[..end].ends_with(b"\r") => Ok(input.split_off(..=end)),
        None if input.len() < LINE_BYTES_MAX => Ok(None),
        _ => Err(BodyError::BadChunk),
    }
}

/// For a chunk's size line or a trailer.
const LINE_BYTES_MAX: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    fn body(headers: &str) -> Result<Body, BodyError> {
        let head = format!("POST / HTTP/1.1\r\n{headers}\r\n\r\n");
        Body::of(&Request::parse(head.as_bytes()).unwrap().unwrap(), 16)
    }

    #[test]
    fn chunks_read_alike_wherever_they_are_split() {
        let wire = b"4;note=x\r\nding\r\n5\r\n dong\r\n0\r\nTrailer: 1\r\n\r\nNEXT";
        for split in 0..wire.len() {
            let mut body = body("Transfer-Encoding: Chunked").unwrap();
            let first = body.feed(&wire[..split]).unwrap();
            let second = body.feed(&wire[first..]).unwrap();
            assert!(body.is_complete());
            assert_eq!(
                (&wire[first + second..], &body.into_bytes()[..]),
                (&b"NEXT"[..], &b"ding dong"[..])
            );
        }
    }

    #[test]
    fn a_length_that_could_be_read_two_ways_is_refused() {
        for headers in [
            "Content-Length: 4\r\nTransfer-Encoding: chunked",
            "Content-Length: 4\r\nContent-Length: 5",
            "Content-Length: +4",
            "Content-Length: 4, 4",
            "Transfer-Encoding: gzip, chunked",
        ] {
            assert_eq!(body(headers).err(), Some(BodyError::Ambiguous), "{headers}");
        }
    }

    #[test]
    fn the_limit_counts_all_chunks() {
        let mut body = body("Transfer-Encoding: chunked").unwrap();
        assert_eq!(body.feed(b"9\r\n123456789\r\n8\r\n"), Err(BodyError::TooLarge));
    }
}
