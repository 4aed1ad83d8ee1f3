//! Places in a channel's history, and requests to read it.

use std::ops::Range;
use std::time::Duration;

use crate::{ChannelName, Publication};

/// The last event that someone has had. Packed, because every connection has room for one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(Rust, packed(4))]
pub struct Position {
    /// Counts a history's events from one.
    pub offset: u64,
    /// Changes whenever a history starts again. Zero is unknown, and no history has it.
    pub epoch: u32,
}

/// A position as a client or a backend gives it back. Its epoch may be any text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GivenPosition {
    pub offset: u64,
    pub epoch: String,
}

/// How much of a channel's history is kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub size: usize,
    /// How long the events are kept, counted from the newest one.
    pub ttl: Duration,
    /// How long the offset and the epoch are kept, counted from their last use.
    pub meta_ttl: Duration,
}

/// A client's or a backend's request for history.
#[derive(Clone)]
pub struct HistoryRequest {
    pub channel: ChannelName,
    pub since: Option<GivenPosition>,
    pub limit: usize,
    pub reverse: bool,
}

/// Which events to read. The default reads none, and so only the position.
#[derive(Clone, Copy, Debug, Default)]
pub struct Query {
    /// Start after this offset, or before it in reverse.
    pub since: Option<u64>,
    pub limit: usize,
    pub reverse: bool,
    /// If the events take more memory than this, the page has none of them.
    pub bytes_max: usize,
}

/// The result of a [`Query`].
#[derive(Debug, Default)]
pub struct Page {
    pub publications: Vec<Publication>,
    /// The history's last event.
    pub top: Position,
    pub is_too_large: bool,
}

impl Position {
    pub fn new_epoch() -> u32 {
        fastrand::u32(1..)
    }

    /// The epoch as clients see it.
    pub fn epoch_text(self) -> String {
        format!("{:08x}", { self.epoch })
    }

    /// Whether a client that names `epoch` means this history. An empty epoch matches any.
    pub fn is_in(self, epoch: &str) -> bool {
        epoch.is_empty() || epoch == self.epoch_text()
    }
}

impl Query {
    /// Picks from `kept` events, which are consecutive and end at `top`. Returns the indices, in
    /// ascending order. The Redis script `read.lua` does the same.
    pub fn select(self, kept: usize, top: u64) -> Range<usize> {
        let before_first = top - kept as u64;
        let count_through =
            |offset: u64| offset.saturating_sub(before_first).min(kept as u64) as usize;
        match (self.reverse, self.since) {
            (false, since) => {
                let start = since.map_or(0, count_through);
                start..kept.min(start.saturating_add(self.limit))
            }
            (true, Some(since)) if since > top.saturating_add(1) => 0..0,
            (true, since) => {
                let end = since.map_or(kept, |since| count_through(since.saturating_sub(1)));
                end.saturating_sub(self.limit)..end
            }
        }
    }
}

impl Page {
    pub fn too_large(top: Position) -> Self {
        Self { publications: Vec::new(), top, is_too_large: true }
    }

    pub fn footprint(&self) -> usize {
        self.publications.iter().map(Publication::footprint).sum()
    }
}
