//! Reading history and presence within `limits.reply_bytes`.

use std::pin::pin;
use std::time::Duration;

use doorbell_core::limit::{Replies, Reservation};
use doorbell_core::session::{ChannelPage, PagesRead, PositionRead};
use doorbell_core::{
    ClientInfo, Error, Gathered, HistoryRequest, Page, Presence, Query, Retention, TagFilter,
};
use futures_util::future::{poll_immediate, try_join_all};
use tokio::time::timeout;

use super::Executor;

/// What was read, and the memory that is set aside for it.
type Reserved<T> = Result<(T, Reservation), Error>;

impl Executor {
    /// Answers a client's or a backend's request for history.
    pub(super) async fn read_history(&self, request: &HistoryRequest) -> Reserved<Page> {
        let &HistoryRequest { ref channel, ref since, limit, reverse } = request;
        let (retention, since) = (self.options.get().required_retention(channel)?, since.as_ref());
        if reverse && since.is_some_and(|since| since.offset == 0) {
            return Err(Error::invalid("nothing comes before offset 0"));
        }
        let read = |_, bytes_max| async move {
            let query = Query { since: since.map(|since| since.offset), limit, reverse, bytes_max };
            Ok(ChannelPage { page: self.log.read(channel, retention, query).await?, sequence: 0 })
        };
        let has_epoch = |page: &Page| since.is_none_or(|since| page.top.is_in(&since.epoch));
        let ceiling = |_, page: &Page| if has_epoch(page) { usize::MAX } else { 0 };
        let (mut pages, reservation) = self.read_pages(1, read, ceiling).await?;
        match pages.remove(0).page {
            page if !has_epoch(&page) => {
                Err(Error::unrecoverable_position().because("the history has another epoch"))
            }
            page if page.is_too_large => {
                Err(Error::limit_exceeded().because("the events are over 32 MiB; ask for fewer"))
            }
            page => Ok((page, reservation)),
        }
    }

    /// Reads where the channels stand that a session has joined, and up to `room` bytes of what it
    /// has missed in each.
    pub(super) async fn read_positions(&self, reads: &[PositionRead], room: usize) -> PagesRead {
        let read = |index: usize, bytes_max| async move {
            let PositionRead { id, channel, retention, query, filter, .. } = &reads[index];
            let (sequence, query) = (self.shared.hub.sequence(*id), Query { bytes_max, ..*query });
            let page = match filter {
                Some(filter) => self.find_newest(channel, *retention, query, filter).await?,
                None => self.log.read(channel, *retention, query).await?,
            };
            Ok(ChannelPage { page, sequence })
        };
        if reads.iter().all(|read| read.query.limit == 0) {
            return Ok((try_join_all((0..reads.len()).map(|index| read(index, 0))).await?, None));
        }
        // A replay that could not be whole is not worth more memory.
        let ceiling = |index: usize, page: &Page| {
            let PositionRead { retention, query, epoch, .. } = &reads[index];
            let Some(epoch) = epoch else { return usize::MAX };
            let missed = query.since.and_then(|since| page.top.offset.checked_sub(since));
            let reach = query.limit.min(retention.size) as u64;
            let missed = missed.filter(|&missed| missed <= reach && page.top.is_in(epoch));
            missed.map_or(0, |missed| room + missed as usize * EVENT_OVERHEAD_BYTES)
        };
        let (pages, reservation) = self.read_pages(reads.len(), read, ceiling).await?;
        Ok((pages, Some(reservation)))
    }

    /// Looks through what `query` reaches, in reverse and in parts that fit its bytes, for the first
    /// event that matches. The page is too large only if a single event is.
    async fn find_newest(
        &self,
        channel: &str,
        retention: Retention,
        mut query: Query,
        filter: &TagFilter,
    ) -> Result<Page, Error> {
        let (mut left, mut part, mut first_top) = (query.limit, FIRST_PART, None);
        loop {
            let limit = part.min(left);
            let mut page = self.log.read(channel, retention, Query { limit, ..query }).await?;
            if page.is_too_large && limit > 1 {
                part = limit.div_ceil(4);
                continue;
            }
            let top = *first_top.get_or_insert(page.top);
            let is_same_history = page.top.is_in(&top.epoch_text());
            (left, query.since) = (left - limit, page.publications.last().map(|it| it.offset));
            let is_last = left == 0 || page.publications.len() < limit || !is_same_history;
            let found = page.publications.drain(..).find(|it| filter.matches(&it.tags));
            if found.is_some() || is_last {
                let publications = found.filter(|_| is_same_history).into_iter().collect();
                return Ok(Page { publications, top, ..page });
            }
        }
    }

    /// Answers a client's request for presence. Its size is known only once it is gathered, so it
    /// is gathered again if it turns out to be larger than what was set aside.
    pub(super) async fn read_presence(&self, channel: &str) -> Reserved<Gathered<Presence>> {
        let mut allowance = Replies::SIZES[1];
        loop {
            let mut reservation = self.reserve(allowance).await?;
            let presence = self.presence(channel).await?;
            let bytes = presence.found.values().map(ClientInfo::footprint).sum();
            if bytes <= allowance {
                reservation.shrink_to(bytes);
                return Ok((presence, reservation));
            }
            allowance = bytes + bytes / 4;
        }
    }

    /// Reads `count` pages that make one answer, with the memory for them set aside first.
    ///
    /// Their sizes are not known beforehand. So each starts with a small allowance, and the reading
    /// is made again with larger ones while a page is too large and below its `ceiling`. `read` is
    /// given a page's index and allowance.
    async fn read_pages<F: Future<Output = Result<ChannelPage, Error>>>(
        &self,
        count: usize,
        read: impl Fn(usize, usize) -> F,
        ceiling: impl Fn(usize, &Page) -> usize,
    ) -> Reserved<Vec<ChannelPage>> {
        let [first, .., last] = Replies::SIZES;
        let mut allowances = vec![first / count; count];
        loop {
            let mut reservation = self.reserve(allowances.iter().sum()).await?;
            let reads = allowances.iter().enumerate().map(|(index, &bytes)| read(index, bytes));
            let pages = try_join_all(reads.collect::<Vec<_>>()).await?;
            let mut grew = false;
            for (index, (read, bytes)) in pages.iter().zip(&mut allowances).enumerate() {
                let ceiling = ceiling(index, &read.page);
                if read.page.is_too_large && *bytes < ceiling {
                    (*bytes, grew) = ((*bytes * GROWTH).max(1024).min(ceiling), true);
                }
            }
            if !grew || allowances.iter().sum::<usize>() > last {
                reservation.shrink_to(pages.iter().map(|read| read.page.footprint()).sum());
                return Ok((pages, reservation));
            }
        }
    }

    async fn reserve(&self, bytes: usize) -> Result<Reservation, Error> {
        let mut reserving = pin!(self.shared.limits.replies.reserve(bytes));
        // Most need no timer.
        if let Some(reservation) = poll_immediate(&mut reserving).await {
            return Ok(reservation);
        }
        let full = |_| Error::too_many_requests().because("this node is at limits.reply_bytes");
        timeout(WAIT_MAX, reserving).await.map_err(full)
    }
}

/// From one of [`Replies::SIZES`] to the next.
const GROWTH: usize = Replies::SIZES[1] / Replies::SIZES[0];
/// What an event with a few tags takes beyond its own bytes.
const EVENT_OVERHEAD_BYTES: usize = 2048;
/// How many events a search reads at a time, while they are small.
const FIRST_PART: usize = 32;
const WAIT_MAX: Duration = Duration::from_secs(3);
