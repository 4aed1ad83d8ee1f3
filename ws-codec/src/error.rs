//! The ways in which a peer can break the framing rules.

/// A violation by the peer. Send a close frame with its code, and read no more frames.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[error("{}", self.reason())]
#[non_exhaustive]
pub enum ProtocolError {
    /// An RSV bit is set, where no negotiated extension gives it a meaning.
    ReservedBits,
    /// The opcode is not one that RFC 6455 defines.
    ReservedOpcode,
    /// A client sent a frame without a mask.
    UnmaskedFrame,
    /// A server sent a frame with a mask.
    MaskedFrame,
    /// The length is not in its shortest form, or has its top bit set.
    MalformedLength,
    /// A control frame lacks the FIN bit.
    FragmentedControl,
    /// A control frame carries more than 125 bytes.
    ControlTooLong,
    /// A continuation frame came with no message to continue.
    UnexpectedContinuation,
    /// A message began before the previous one ended.
    UnfinishedMessage,
    /// A close frame carries half a status code.
    TruncatedClose,
    /// A close frame carries a code that may not be sent.
    InvalidCloseCode,
    /// A text message or a close reason is not UTF-8.
    InvalidUtf8,
    /// A message, over all its fragments or once inflated, is longer than the rules allow.
    MessageTooLong,
    /// A compressed message cannot be inflated.
    InvalidDeflate,
}

impl ProtocolError {
    /// The status code to close with (RFC 6455, section 7.4.1).
    pub fn close_code(&self) -> u16 {
        match self {
            Self::InvalidUtf8 | Self::InvalidDeflate => 1007,
            Self::MessageTooLong => 1009,
            _ => 1002,
        }
    }

    /// The cause, short enough for a close frame.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::ReservedBits => "reserved bits set without an extension",
            Self::ReservedOpcode => "reserved opcode",
            Self::UnmaskedFrame => "client frame is not masked",
            Self::MaskedFrame => "server frame is masked",
            Self::MalformedLength => "malformed frame length",
            Self::FragmentedControl => "control frame is fragmented",
            Self::ControlTooLong => "control frame is longer than 125 bytes",
            Self::UnexpectedContinuation => "continuation frame without a message",
            Self::UnfinishedMessage => "new message inside a fragmented one",
            Self::TruncatedClose => "close payload of one byte",
            Self::InvalidCloseCode => "invalid close code",
            Self::InvalidUtf8 => "text is not valid UTF-8",
            Self::MessageTooLong => "message too long",
            Self::InvalidDeflate => "compressed message is corrupt",
        }
    }
}
