//! Plain requests and responses on the public port, which has no HTTP server.

use std::io::Write;

use bytes::Bytes;
use http::{Response, StatusCode, header};
use ws_codec::Request;

use super::body::{Body, BodyError};
use crate::settings::Settings;

/// A request for the router, whose body is still arriving.
pub struct Unfinished {
    head: http::Request<()>,
    head_bytes: usize,
    body: Body,
    pub keep_alive: bool,
    /// The client waits for leave to send the body.
    pub expects_continue: bool,
}

impl Unfinished {
    pub(super) fn new(request: &Request, settings: &Settings) -> Result<Self, Refusal> {
        let start = http::Request::builder().method(request.method()).uri(request.target());
        let head = request.headers().fold(start, |head, (name, value)| head.header(name, value));
        let head = head.body(()).map_err(Refusal::bad_request)?;

        // Memory for large bodies is for those who have shown the key.
        let limit = match settings.api_key.admits(head.uri(), head.headers()) {
            true => settings.config.limits.request_body_size,
            false => settings.config.limits.request_body_size.min(KEYLESS_BODY_BYTES_MAX),
        };
        Ok(Self {
            head,
            head_bytes: request.head_len(),
            body: Body::of(request, limit)?,
            keep_alive: request.minor_version() > 0 && !request.has_token("connection", "close"),
            expects_continue: request.minor_version() > 0
                && request.has_token("expect", "100-continue"),
        })
    }

    /// Takes what it can from the start of `input`, and returns how much.
    pub fn feed(&mut self, input: &[u8]) -> Result<usize, Refusal> {
        Ok(self.body.feed(input)?)
    }

    pub fn is_complete(&self) -> bool {
        self.body.is_complete()
    }

    pub fn held_bytes(&self) -> usize {
        self.head_bytes + self.body.held_bytes()
    }

    pub fn finish(self) -> http::Request<Bytes> {
        self.head.map(|()| self.body.into_bytes().into())
    }
}

/// Whether `bytes` hold the blank line that ends a head. Asking this of each new piece, rather than
/// parsing from the start, keeps a head that trickles in from costing the square of its length.
pub fn may_hold_head(bytes: &[u8]) -> bool {
    bytes.windows(2).any(|pair| pair == b"\n\n") || bytes.windows(3).any(|three| three == b"\n\r\n")
}

pub fn encode_response(response: &Response<Bytes>, keep_alive: bool) -> Bytes {
    let (status, body) = (response.status(), response.body());
    let mut out = Vec::with_capacity(body.len() + 256);
    let _ = write!(out, "HTTP/1.1 {status}\r\n");
    for (name, value) in response.headers() {
        [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]
            .iter()
            .for_each(|part| out.extend_from_slice(part));
    }
    // The answer to HEAD has its own length and no body.
    if !response.headers().contains_key(header::CONTENT_LENGTH) && status != StatusCode::NO_CONTENT
    {
        let _ = write!(out, "content-length: {}\r\n", body.len());
    }
    out.extend_from_slice(if keep_alive { b"\r\n" } else { b"connection: close\r\n\r\n" });
    out.extend_from_slice(body);
    out.into()
}

/// A request that is answered with an error, after which its connection closes.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// The metric label.
    pub reason: &'static str,
    pub cause: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: &'static str, cause: impl ToString) -> Self {
        Self { status, reason, cause: cause.to_string() }
    }

    pub fn bad_request(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", cause)
    }

    /// Tells a client, or its balancer, to try elsewhere or later.
    pub fn unavailable(reason: &'static str, cause: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason, cause)
    }

    pub fn head_too_large(cause: impl ToString) -> Self {
        Self::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "header_size", cause)
    }

    pub fn encode(&self) -> Bytes {
        let response = Response::builder()
            .status(self.status)
            .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        let response = match self.status {
            // Spread, so that those turned away together do not come back together.
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                response.header(header::RETRY_AFTER, fastrand::u16(1..=5))
            }
            StatusCode::METHOD_NOT_ALLOWED => response.header(header::ALLOW, "GET"),
            // RFC 6455, section 4.4: a refused upgrade names the version that would do.
            StatusCode::BAD_REQUEST => response.header(header::SEC_WEBSOCKET_VERSION, 13),
            _ => response,
        };
        let response = response.body(format!("{}\n", self.cause).into());
        encode_response(&response.expect("the headers are our own"), false)
    }
}

impl From<BodyError> for Refusal {
    fn from(error: BodyError) -> Self {
        match error {
            BodyError::Ambiguous => {
                Self::bad_request("Content-Length or Transfer-Encoding is ambiguous")
            }
            BodyError::BadChunk => Self::bad_request("a chunk of the body is malformed"),
            BodyError::TooLarge => Self::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "body_size",
                "the body is larger than limits.request_body_size, or than 1 MiB without the API key",
            ),
        }
    }
}

const KEYLESS_BODY_BYTES_MAX: usize = 1 << 20;
