//! What was settled for a connection before its first frame.

/// What a [`Decoder`](crate::Decoder) accepts. Kept apart from it, so that all connections can share one.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub(crate) role: Role,
    pub(crate) message_bytes_max: usize,
    /// Present if permessage-deflate was negotiated.
    pub(crate) inflated_bytes_max: Option<usize>,
}

impl Rules {
    /// Rules for our `role`, with a limit on a message's length over all its fragments.
    pub const fn new(role: Role, message_bytes_max: usize) -> Self {
        Self { role, message_bytes_max, inflated_bytes_max: None }
    }

    /// Also accepts compressed messages, for a connection that negotiated permessage-deflate. The
    /// limit given to [`new`](Self::new) holds for such a message as sent, and this one as inflated.
    pub const fn with_deflate(self, inflated_bytes_max: usize) -> Self {
        Self { inflated_bytes_max: Some(inflated_bytes_max), ..self }
    }
}

/// Our end of a connection.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Role {
    /// We accepted the connection, and the peer must mask its frames.
    Server,
    /// We opened the connection, and the peer must not mask its frames.
    Client,
}
