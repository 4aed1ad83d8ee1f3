//! A place in a channel's history.

/// The last event that someone has had. Packed, because every connection has room for one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(Rust, packed(4))]
pub struct Position {
    /// Counts a stream's events from one.
    pub offset: u64,
    /// Tells one life of a stream from the next. Zero is unknown, and no stream has it.
    pub epoch: u32,
}

impl Position {
    pub fn new_epoch() -> u32 {
        fastrand::u32(1..)
    }

    /// The epoch as clients see it.
    pub fn epoch_text(self) -> String {
        format!("{:08x}", { self.epoch })
    }

    /// Whether a client that names `epoch` means this stream. Naming none means whichever it is.
    pub fn is_in(self, epoch: &str) -> bool {
        epoch.is_empty() || epoch == self.epoch_text()
    }
}
