//! A request that is answered with an error, after which its connection closes.

use bytes::Bytes;
use doorbell_core::limit::Budget;
use http::{HeaderValue, Response, StatusCode, header};

use super::body::BodyError;

use super::{allow_origin, response_pieces};
use crate::Framing;

const EVENTS: &str = "text/event-stream";

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// The metric label.
    pub reason: &'static str,
    pub cause: String,
    allowed_methods: &'static str,
    origin: Option<HeaderValue>,
    /// It answers a request for server-sent events.
    is_for_events: bool,
    /// What the client is sent in place of the cause, where its protocol has an error of its own.
    json: Option<Box<str>>,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: &'static str, cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self {
            status,
            reason,
            cause,
            allowed_methods: "GET",
            origin: None,
            is_for_events: false,
            json: None,
        }
    }

    pub fn bad_request(cause: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", cause)
    }

    pub fn poll_needs_history() -> Self {
        Self::bad_request("polling needs history_size and history_ttl on all the client's channels")
    }

    /// Tells a client, or its balancer, to try elsewhere or later.
    pub fn unavailable(reason: &'static str, cause: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason, cause)
    }

    /// `limit` names the limit that has been reached.
    pub fn at_limit(reason: &'static str, limit: &str) -> Self {
        Self::unavailable(reason, &format!("this node is at {limit}"))
    }

    pub fn over(budget: &Budget) -> Self {
        Self::at_limit("partial_input", budget.key)
    }

    pub fn over_framing(self, framing: Framing) -> Self {
        Self { is_for_events: framing == Framing::Sse, ..self }
    }

    pub fn in_json(self, json: String) -> Self {
        Self { json: Some(json.into()), ..self }
    }

    pub fn head_too_large(cause: impl ToString) -> Self {
        Self::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "header_size", cause)
    }

    pub fn wrong_method(allowed_methods: &'static str) -> Self {
        let cause = format!("the method must be one of {allowed_methods}");
        Self { allowed_methods, ..Self::new(StatusCode::METHOD_NOT_ALLOWED, "bad_request", cause) }
    }

    /// Lets a page whose origin has been checked see why it was refused.
    pub fn readable_by(self, origin: Option<impl AsRef<[u8]>>) -> Self {
        Self { origin: origin.and_then(|origin| origin.as_ref().try_into().ok()), ..self }
    }

    pub fn encode(&self) -> Bytes {
        let is_temporary = matches!(self.status.as_u16(), 429 | 503);
        // Spread, so that those turned away together do not come back together.
        let wait_ms = fastrand::u16(1000..=5000);
        // Any status but 200 ends a browser's `EventSource` for good, while an empty stream does not.
        let cause = &self.cause;
        let (status, kind, body) = match is_temporary && self.is_for_events {
            true => (StatusCode::OK, EVENTS, format!(": {cause}\nretry: {wait_ms}\n\n")),
            false if let Some(json) = &self.json => {
                (self.status, "application/json", json.to_string())
            }
            false => (self.status, "text/plain; charset=utf-8", format!("{cause}\n")),
        };
        let response = Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, kind)
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff");
        let response = match self.status {
            _ if is_temporary => response
                .header(header::RETRY_AFTER, wait_ms.div_ceil(1000))
                .header(header::CACHE_CONTROL, "no-store"),
            StatusCode::METHOD_NOT_ALLOWED => response.header(header::ALLOW, self.allowed_methods),
            // RFC 6455, section 4.4: a refused upgrade names the version that would do.
            StatusCode::BAD_REQUEST => response.header(header::SEC_WEBSOCKET_VERSION, 13),
            _ => response,
        };
        let mut response = response.body(body.into()).expect("the headers are our own");
        allow_origin(response.headers_mut(), self.origin.as_ref());
        response_pieces(&response, false).concat().into()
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
                "the body is larger than the endpoint's max_request_body_size, than \
                 limits.request_body_size, or than 1 MiB without the API key",
            ),
        }
    }
}
