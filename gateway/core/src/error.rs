//! Why a request fails, and why a connection ends. The codes are public.

use serde::Deserialize;

use crate::json::nullable;

/// The failure of one request. The connection stays open.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "nullable")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Error {
    pub code: u32,
    pub message: String,
    pub temporary: bool,
    /// What was wrong, in words. It is for backends and logs: clients are not told.
    #[serde(skip)]
    pub cause: String,
    /// The command is on its way, and will be carried out even if its caller does not try again.
    #[serde(skip)]
    pub is_under_way: bool,
}

/// Why the server ends a connection. Clients come back after 3000-3499 and 4000-4499.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "nullable")])]
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Disconnect {
    pub code: u32,
    pub reason: String,
}

macro_rules! errors {
    ($($name:ident $code:literal $message:literal,)*) => {
        impl Error {
            $(pub fn $name() -> Self {
                let temporary = matches!($code, 100 | 111);
                Self { code: $code, message: $message.into(), temporary, ..Self::default() }
            })*
        }
    };
}

errors! {
    internal 100 "internal server error",
    unknown_channel 102 "unknown channel",
    permission_denied 103 "permission denied",
    method_not_found 104 "method not found",
    not_found 104 "not found",
    already_subscribed 105 "already subscribed",
    limit_exceeded 106 "limit exceeded",
    bad_request 107 "bad request",
    not_available 108 "not available",
    token_expired 109 "token expired",
    expired 110 "expired",
    too_many_requests 111 "too many requests",
    unrecoverable_position 112 "unrecoverable position",
}

impl Disconnect {
    /// The codes that a close frame leaves to libraries and applications.
    pub const CODES: std::ops::RangeInclusive<u32> = 3000..=4999;

    /// Whether the client is to stay away.
    pub fn is_final(&self) -> bool {
        matches!(self.code, 3500..4000 | 4500..)
    }
}

impl Error {
    pub fn invalid(cause: impl ToString) -> Self {
        Self::bad_request().because(cause)
    }

    /// A node has the command, or will fetch it, but has not carried it out yet.
    pub fn unconfirmed(cause: impl ToString) -> Self {
        Self { is_under_way: true, ..Self::internal().because(cause) }
    }

    pub fn because(self, cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), ..self }
    }

    /// Whether the fault was ours, so that the same request may work later.
    pub fn is_internal(&self) -> bool {
        self.code == 100
    }
}

macro_rules! disconnects {
    ($($name:ident $code:literal $reason:literal,)*) => {
        impl Disconnect {
            $(pub fn $name() -> Self {
                Self { code: $code, reason: $reason.into() }
            })*

            /// The metric label. There is a fixed set, whatever codes applications choose.
            pub fn label(&self) -> &'static str {
                match self.code {
                    $($code => stringify!($name),)*
                    _ => "application",
                }
            }
        }
    };
}

disconnects! {
    shutdown 3001 "shutdown",
    internal_error 3004 "internal server error",
    expired 3005 "connection expired",
    subscription_expired 3006 "subscription expired",
    slow 3008 "slow",
    insufficient_state 3010 "insufficient state",
    reconnect 3011 "force reconnect",
    no_pong 3012 "no pong",
    too_many_requests 3013 "too many requests",
    invalid_token 3500 "invalid token",
    bad_request 3501 "bad request",
    stale 3502 "stale",
    forced 3503 "force disconnect",
    connection_limit 3504 "connection limit",
    channel_limit 3505 "channel limit",
    inappropriate_protocol 3506 "inappropriate protocol",
    permission_denied 3507 "permission denied",
    not_available 3508 "not available",
}

/// Either way in which a client's request can fail.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Error(Error),
    Disconnect(Disconnect),
}

impl Fault {
    /// What is known of why, in words.
    pub fn cause(&self) -> &str {
        match self {
            Self::Error(error) if error.cause.is_empty() => &error.message,
            Self::Error(error) => &error.cause,
            Self::Disconnect(disconnect) => &disconnect.reason,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Disconnect> for Fault {
    fn from(disconnect: Disconnect) -> Self {
        Self::Disconnect(disconnect)
    }
}
