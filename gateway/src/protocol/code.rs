//! Error and disconnect codes. They are Centrifugo's, so that its clients react as they should.

use std::borrow::Cow;

use serde::Serialize;

/// The failure of one request. The connection stays open.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Error {
    pub code: u32,
    pub message: Cow<'static, str>,
    /// What was wrong, in words, for the backends that call the API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl Error {
    pub const INTERNAL: Self = Self::new(100, "internal server error");
    pub const UNKNOWN_CHANNEL: Self = Self::new(102, "unknown channel");
    pub const NOT_FOUND: Self = Self::new(104, "not found");
    pub const BAD_REQUEST: Self = Self::new(107, "bad request");

    const fn new(code: u32, message: &'static str) -> Self {
        Self { code, message: Cow::Borrowed(message), cause: None }
    }

    pub fn because(mut self, cause: impl ToString) -> Self {
        self.cause = Some(cause.to_string());
        self
    }
}

/// Why the server ends a connection. Clients come back after a code below 3500.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Disconnect {
    pub code: u16,
    pub reason: Cow<'static, str>,
}

impl Disconnect {
    pub const SHUTDOWN: Self = Self::new(3001, "shutdown");
    pub const INTERNAL: Self = Self::new(3004, "internal server error");
    pub const EXPIRED: Self = Self::new(3005, "connection expired");
    pub const SLOW: Self = Self::new(3008, "slow");
    pub const NO_PONG: Self = Self::new(3012, "no pong");
    pub const TOO_MANY_REQUESTS: Self = Self::new(3013, "too many requests");
    pub const INVALID_TOKEN: Self = Self::new(3500, "invalid token");
    pub const BAD_REQUEST: Self = Self::new(3501, "bad request");
    pub const STALE: Self = Self::new(3502, "stale");
    pub const CONNECTION_LIMIT: Self = Self::new(3504, "connection limit");
    pub const CHANNEL_LIMIT: Self = Self::new(3505, "channel limit");

    const fn new(code: u16, reason: &'static str) -> Self {
        Self { code, reason: Cow::Borrowed(reason) }
    }

    /// The metric label. There is a fixed set, whatever codes applications choose.
    pub fn label(&self) -> &'static str {
        match self.code {
            3001 => "shutdown",
            3004 => "internal_error",
            3005 => "expired",
            3008 => "slow",
            3012 => "no_pong",
            3013 => "too_many_requests",
            3500 => "invalid_token",
            3501 => "bad_request",
            3502 => "stale",
            3504 => "connection_limit",
            3505 => "channel_limit",
            _ => "application",
        }
    }
}
