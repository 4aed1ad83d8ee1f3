//! Plain requests and responses on the public port, which has no HTTP server.

use std::io::Write;

use bytes::Bytes;
use doorbell_core::limit::ITEM_BYTES;
use http::{Response, StatusCode, header};
use ws_codec::Request;

use super::body::Body;
use super::route::Routed;
use super::{Arrival, Refusal, Route};
use crate::options::{Caller, Options};

/// A request whose body is still arriving.
pub struct Unfinished {
    purpose: Purpose,
    /// What the head takes in its parsed form.
    head_bytes: usize,
    pub has_key: bool,
    body: Body,
    /// The client waits for `100 Continue` before it sends the body.
    pub expects_continue: bool,
}

enum Purpose {
    Router { head: http::Request<()>, keep_alive: bool },
    Client(Arrival),
}

pub enum Finished {
    Router { request: http::Request<Bytes>, keep_alive: bool, has_key: bool, bytes: usize },
    Client(Arrival),
}

impl Unfinished {
    pub(crate) fn for_router(request: &Request, target: &str, options: &Options) -> Routed {
        let start = http::Request::builder().method(request.method()).uri(target);
        let head = request.headers().fold(start, |head, (name, value)| head.header(name, value));
        let head = head.body(()).map_err(Refusal::bad_request)?;

        // Only a caller with a key may send a large body. A signer may too, but its body is charged
        // as a stranger's, since the signature cannot be checked until the body is whole.
        let caller = (options.recognize)(head.uri(), head.headers());
        let limit = match caller {
            Caller::Backend | Caller::Signer => options.core.limits.request_body_size,
            Caller::Stranger => options.core.limits.request_body_size.min(KEYLESS_BODY_BYTES_MAX),
        };
        let keep_alive = keeps_alive(request);
        let has_key = caller == Caller::Backend;
        Self::route(request, Purpose::Router { head, keep_alive }, has_key, limit)
    }

    pub(super) fn for_client(request: &Request, arrival: Arrival, body_bytes_max: usize) -> Routed {
        Self::route(request, Purpose::Client(arrival), false, body_bytes_max)
    }

    fn route(request: &Request, purpose: Purpose, has_key: bool, body_bytes_max: usize) -> Routed {
        let parsed = match &purpose {
            Purpose::Router { head, .. } => head.headers().len() * ITEM_BYTES,
            Purpose::Client(arrival) => arrival.opening.footprint(),
        };
        let head_bytes = size_of::<Self>() + request.head_len() + parsed;
        let body = Body::of(request, body_bytes_max)?;
        let expects_continue =
            request.minor_version() > 0 && request.has_token("expect", "100-continue");
        Ok(Route::Unfinished(Self { purpose, head_bytes, has_key, body, expects_continue }.into()))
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

    pub fn finish(self) -> Result<Finished, Refusal> {
        let (bytes, has_key) = (self.held_bytes(), self.has_key);
        let body = self.body.into_bytes();
        match self.purpose {
            Purpose::Router { head, keep_alive } => {
                let request = head.map(|()| body.into());
                Ok(Finished::Router { request, keep_alive, has_key, bytes })
            }
            Purpose::Client(mut arrival) => {
                let opened = arrival.wire.protocol().open_with_body(body, &mut arrival);
                opened.map_err(|refusal| refusal.readable_by(arrival.origin.as_ref()))?;
                Ok(Finished::Client(arrival))
            }
        }
    }
}

pub fn keeps_alive(request: &Request) -> bool {
    request.minor_version() > 0 && !request.has_token("connection", "close")
}

/// Whether `bytes` hold the blank line that ends a head. Asking this of each new piece, rather than
/// parsing from the start, keeps a head that trickles in from costing the square of its length.
pub fn may_hold_head(bytes: &[u8]) -> bool {
    bytes.windows(2).any(|pair| pair == b"\n\n") || bytes.windows(3).any(|three| three == b"\n\r\n")
}

/// The head, and the body, which is shared rather than copied.
pub fn response_pieces(response: &Response<Bytes>, keep_alive: bool) -> [Bytes; 2] {
    // The answer to HEAD has its own length and no body.
    let has_length = response.headers().contains_key(header::CONTENT_LENGTH)
        || response.status() == StatusCode::NO_CONTENT;
    let head = encode_head(response, (!has_length).then_some(response.body().len()), keep_alive);
    [head.into(), response.body().clone()]
}

pub fn encode_head<B>(response: &Response<B>, length: Option<usize>, keep_alive: bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    let _ = write!(out, "HTTP/1.1 {}\r\n", response.status());
    for (name, value) in response.headers() {
        let parts = [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"];
        parts.iter().for_each(|part| out.extend_from_slice(part));
    }
    if let Some(length) = length {
        let _ = write!(out, "content-length: {length}\r\n");
    }
    out.extend_from_slice(if keep_alive { b"\r\n" } else { b"connection: close\r\n\r\n" });
    out
}

const KEYLESS_BODY_BYTES_MAX: usize = 1 << 20;
