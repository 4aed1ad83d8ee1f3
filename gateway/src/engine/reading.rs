//! Reading history and presence within `limits.reply_bytes`.

use std::ops::Range;

use futures_util::future::try_join_all;

use super::{Answer, Engine, Retention};
use crate::limit::{Replies, Reservation};
use crate::protocol::{
    ClientInfo, Error, HistoryResult, Position, PresenceResult, Publication, StreamPosition,
};

/// Which events to read. The default reads none, and so only the position.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// Start after this offset, or before it in reverse.
    pub since: Option<u64>,
    pub limit: usize,
    pub reverse: bool,
    /// If the events are larger than this, none is wanted.
    pub bytes_max: usize,
}

impl Default for Query {
    fn default() -> Self {
        Self { since: None, limit: 0, reverse: false, bytes_max: usize::MAX }
    }
}

#[derive(Debug)]
pub struct Page {
    pub publications: Vec<Publication>,
    /// The stream's last event.
    pub top: Position,
    /// The events were over the query's `bytes_max`, and none is here.
    pub is_withheld: bool,
}

impl Page {
    pub fn withheld(top: Position) -> Self {
        Self { publications: Vec::new(), top, is_withheld: true }
    }

    fn footprint(&self) -> usize {
        self.publications.iter().map(Publication::footprint).sum()
    }
}

impl Query {
    /// Picks from a stream's events, which are consecutive and end at `top`. Returns the indices,
    /// in ascending order. `read.lua` does the same.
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

/// Reads `count` pages that make one answer, with the memory for them set aside first.
///
/// Their sizes are not known beforehand. So each starts with a small allowance, and the reading is
/// made again with larger ones while a page is withheld that is below its `ceiling`. `read` is
/// given a page's index and allowance, and may return something of its own with the page.
pub async fn read_pages<T, F: Future<Output = Answer<(Page, T)>>>(
    replies: &Replies,
    count: usize,
    read: impl Fn(usize, usize) -> F,
    ceiling: impl Fn(usize, &Page) -> usize,
) -> Answer<(Vec<(Page, T)>, Reservation)> {
    let [first, .., last] = Replies::SIZES;
    let mut allowances = vec![first / count; count];
    loop {
        let mut reservation = replies.reserve(allowances.iter().sum()).await?;
        let reads = allowances.iter().enumerate().map(|(index, &bytes)| read(index, bytes));
        let pages = try_join_all(reads.collect::<Vec<_>>()).await?;
        let mut grew = false;
        for (index, ((page, _), bytes)) in pages.iter().zip(&mut allowances).enumerate() {
            let ceiling = ceiling(index, page);
            if page.is_withheld && *bytes < ceiling {
                (*bytes, grew) = ((*bytes * GROWTH).max(1024).min(ceiling), true);
            }
        }
        if !grew || allowances.iter().sum::<usize>() > last {
            reservation.shrink_to(pages.iter().map(|(page, _)| page.footprint()).sum());
            return Ok((pages, reservation));
        }
    }
}

impl dyn Engine {
    /// Answers a client's or a backend's request for history.
    pub async fn read_history(
        &self,
        replies: &Replies,
        channel: &str,
        retention: Retention,
        since: Option<&StreamPosition>,
        limit: usize,
        reverse: bool,
    ) -> Answer<(HistoryResult, Reservation)> {
        if reverse && since.is_some_and(|since| since.offset == 0) {
            return Err(Error::bad_request().because("nothing comes before offset 0"));
        }
        let read = |_, bytes_max| async move {
            let query = Query { since: since.map(|since| since.offset), limit, reverse, bytes_max };
            Ok((self.history(channel, retention, query).await?, ()))
        };
        let has_epoch = |page: &Page| since.is_none_or(|since| page.top.is_in(&since.epoch));
        let (mut pages, reservation) =
            read_pages(replies, 1, read, |_, page| if has_epoch(page) { usize::MAX } else { 0 })
                .await?;
        let (page, ()) = pages.remove(0);
        if !has_epoch(&page) {
            return Err(Error::unrecoverable_position().because("the history has another epoch"));
        }
        if page.is_withheld {
            return Err(
                Error::limit_exceeded().because("the events are over 32 MiB; ask for fewer")
            );
        }
        let Page { publications, top, .. } = page;
        Ok((
            HistoryResult { publications, epoch: top.epoch_text(), offset: top.offset },
            reservation,
        ))
    }

    /// Answers a client's request for presence. Its size is known only once it is gathered, so it
    /// is gathered again if it turns out to be larger than what was set aside.
    pub async fn read_presence(
        &self,
        replies: &Replies,
        channel: &str,
    ) -> Answer<(PresenceResult, Reservation)> {
        let mut allowance = Replies::SIZES[1];
        loop {
            let mut reservation = replies.reserve(allowance).await?;
            let result = self.presence(channel).await?;
            let bytes = result.presence.values().map(ClientInfo::footprint).sum();
            if bytes <= allowance {
                reservation.shrink_to(bytes);
                return Ok((result, reservation));
            }
            allowance = bytes + bytes / 4;
        }
    }
}

/// From one of [`Replies::SIZES`] to the next.
const GROWTH: usize = Replies::SIZES[1] / Replies::SIZES[0];
