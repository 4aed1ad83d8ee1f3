//! Joining channels so that what is replayed and what follows live form one unbroken run.
//!
//! The session joins first and holds back what arrives. Then it reads where each history stands,
//! answers the client, and lets the held events through, less those that the reading covered.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;

use super::expiry::Lapse;
use super::flow::{Flow, Then};
use super::{Context, Options, Session, State, Subscription};
use crate::auth::Claims;
use crate::config::{ChannelOptions, RecoveryMode};
use crate::engine::{Page, Query, Retention, read_pages};
use crate::hub::{ChannelId, Event, Seat};
use crate::limit::Reservation;
use crate::node::Node;
use crate::ops::throttled;
use crate::protocol::api::{BoolValue, Override};
use crate::protocol::{
    Error, Fault, Format, Payload, Publication, SubscribeRequest, SubscribeResult,
};

/// A subscription that has been allowed, and is yet to be made.
pub struct Joining {
    pub channel: String,
    pub options: Options,
    /// Set where the client may have what it missed.
    pub recovery: Option<RecoveryMode>,
    pub resume: Option<Box<SubscribeRequest>>,
    retention: Option<Retention>,
    lapse: Lapse,
    info: Payload,
    data: Payload,
}

/// Channels, each with what the client is to be told of it.
pub type Attached = Vec<(String, SubscribeResult)>;

/// Where a history stood, after the hub's events that are numbered below `sequence`.
struct Reading {
    page: Page,
    sequence: u64,
}

/// What is to be read of one channel.
struct Read {
    id: ChannelId,
    channel: String,
    retention: Retention,
    query: Query,
    /// The epoch that a replay must be of.
    epoch: Option<String>,
}

impl Read {
    async fn make(&self, node: &Node, bytes_max: usize) -> Result<(Page, u64), Error> {
        let (sequence, query) = (node.hub.sequence(self.id), Query { bytes_max, ..self.query });
        Ok((node.engine.history(&self.channel, self.retention, query).await?, sequence))
    }

    /// The most memory that a page may take and still be replayed.
    fn ceiling(&self, page: &Page, room: usize) -> usize {
        let Some(epoch) = &self.epoch else { return usize::MAX };
        let missed = self.query.since.and_then(|since| page.top.offset.checked_sub(since));
        let reach = self.query.limit.min(self.retention.size) as u64;
        let missed = missed.filter(|&missed| missed <= reach && page.top.is_in(epoch));
        missed.map_or(0, |missed| room + missed as usize * EVENT_OVERHEAD_BYTES)
    }
}

impl Joining {
    /// Applies the namespace's options, and then what `grant` changes of them.
    pub fn new(
        cx: &Context,
        channel: String,
        grant: Claims,
        request: Option<Box<SubscribeRequest>>,
    ) -> Result<Self, Error> {
        let namespace = cx.settings.options(&channel)?;
        let overridden = |pick: fn(&Override) -> &Option<Box<BoolValue>>, configured: bool| {
            grant
                .r#override
                .as_deref()
                .and_then(|all| pick(all).as_ref())
                .map_or(configured, |found| found.value)
        };
        let retention = Retention::of(namespace, &cx.settings.config);
        // A plain client has no way to ask for recovery, so it has it wherever there is history.
        let recovers = overridden(|all| &all.force_recovery, namespace.force_recovery)
            || cx.format == Format::Notify;
        let positioned =
            recovers || overridden(|all| &all.force_positioning, namespace.force_positioning);

        let mut options = Options::empty();
        options.set(Options::POSITIONED, positioned && retention.is_some());
        options.set(Options::PRESENT, overridden(|all| &all.presence, namespace.presence));
        options.set(Options::ANNOUNCED, overridden(|all| &all.join_leave, namespace.join_leave));
        options.set(
            Options::HEARS_VISITS,
            overridden(|all| &all.force_push_join_leave, namespace.force_push_join_leave),
        );

        let automatic = namespace.auto_cache_recover
            || (grant.cache_recover && namespace.force_recovery_mode == RecoveryMode::Cache);
        Ok(Self {
            options,
            recovery: (recovers && retention.is_some()).then_some(namespace.force_recovery_mode),
            resume: request
                .filter(|request| request.recover)
                .or_else(|| automatic.then(Box::default)),
            retention,
            lapse: Lapse::of(grant.expiry(), cx.now())?,
            info: grant.info,
            data: grant.data,
            channel,
        })
    }

    /// A subscription that the server makes for a client, with `more` options.
    pub fn server_side(
        cx: &Context,
        channel: String,
        grant: Claims,
        request: Option<Box<SubscribeRequest>>,
        more: Options,
    ) -> Result<Self, Error> {
        let joining = Self::new(cx, channel, grant, request).inspect_err(|error| {
            throttled!(warn, cause = ?error.cause, "cannot subscribe a client: {}", error.message);
        })?;
        Ok(Self { options: joining.options | Options::SERVER_SIDE | more, ..joining })
    }

    /// Grants those of a client's wishes that the namespace lets it choose.
    pub fn allow_wishes(
        &mut self,
        wishes: &SubscribeRequest,
        namespace: &ChannelOptions,
        history: bool,
        presence: bool,
    ) {
        let recovers = wishes.recoverable && (namespace.allow_recovery || history);
        if self.retention.is_some()
            && (recovers || (wishes.positioned && (namespace.allow_positioning || history)))
        {
            self.options.insert(Options::POSITIONED);
            self.recovery = self.recovery.or(recovers.then_some(namespace.force_recovery_mode));
        }
        if wishes.join_leave && presence {
            self.options.insert(Options::HEARS_VISITS);
        }
    }

    /// What to read of the history, if anything.
    fn read(&self, id: ChannelId, limit: usize) -> Option<Read> {
        let (query, epoch) = match self.recovery.zip(self.resume.as_ref()) {
            Some((RecoveryMode::Stream, resume)) => (
                Query { since: Some(resume.offset), limit, ..Query::default() },
                Some(resume.epoch.clone()),
            ),
            Some((RecoveryMode::Cache, _)) => {
                (Query { limit: 1, reverse: true, ..Query::default() }, None)
            }
            None => (Query::default(), None),
        };
        let retention = self.retention.filter(|_| self.options.contains(Options::POSITIONED))?;
        Some(Read { id, channel: self.channel.clone(), retention, query, epoch })
    }

    /// `room` is how many bytes may still be replayed, short of making the client count as slow.
    fn result(&self, page: Option<Page>, room: &mut usize) -> Result<SubscribeResult, Error> {
        let mut result = SubscribeResult {
            expires: self.lapse.ttl > 0,
            ttl: self.lapse.ttl,
            recoverable: self.recovery.is_some(),
            data: self.data.clone(),
            was_recovering: self.resume.is_some(),
            ..SubscribeResult::default()
        };
        let Some(Page { publications, top, .. }) = page else { return Ok(result) };
        (result.positioned, result.epoch, result.offset) = (true, top.epoch_text(), top.offset);
        let Some((mode, resume)) = self.recovery.zip(self.resume.as_ref()) else {
            return Ok(result);
        };

        let bytes = publications.iter().map(Publication::size).sum();
        let replay = match mode {
            RecoveryMode::Stream => {
                let complete =
                    top.offset.checked_sub(resume.offset) == Some(publications.len() as u64);
                (top.is_in(&resume.epoch) && complete && bytes <= *room).then_some(publications)
            }
            RecoveryMode::Cache
                if resume.offset == top.offset
                    && top.offset > 0
                    && resume.epoch == result.epoch =>
            {
                Some(Vec::new())
            }
            RecoveryMode::Cache => Some(publications).filter(|newest| !newest.is_empty()),
        };
        match replay {
            // A client counts on from this offset, through the publications.
            Some(publications) => {
                *room = room.saturating_sub(bytes);
                (result.recovered, result.offset, result.publications) =
                    (true, resume.offset, publications);
            }
            None if mode == RecoveryMode::Stream && resume.rejects_unrecovered() => {
                return Err(Error::unrecoverable_position());
            }
            None => {}
        }
        Ok(result)
    }
}

impl Session {
    /// Makes all of the subscriptions, or none. `then` answers the client.
    pub(super) fn attach(
        &mut self,
        cx: &mut Context,
        joinings: Vec<Joining>,
        then: impl Then<Result<Attached, Error>>,
    ) -> Flow {
        let join = |joining: &Joining| {
            self.join(cx, &joining.channel, joining.options, joining.lapse.at, joining.info.clone())
        };
        let channels: Vec<_> = joinings.iter().map(join).collect();
        let limit = cx.settings.config.client.recovery_max_publication_limit;
        let read = |(joining, &id): (&Joining, _)| joining.read(id, limit);
        let reads: Vec<_> = joinings.iter().zip(&channels).filter_map(read).collect();
        if reads.is_empty() {
            return self.finish_attach(cx, joinings, &channels, Ok(Default::default()), then);
        }

        // A replay may be large, so only bare positions are read on the reactor.
        let is_bare = reads.iter().all(|read| read.query.limit == 0);
        let at_once = is_bare && cx.node.engine.reads_at_once();
        let (node, room) = (cx.node.clone(), replay_room(cx));
        let mut reading = Box::pin(async move {
            let (pages, reservation) = if is_bare {
                (try_join_all(reads.iter().map(|read| read.make(&node, 0))).await?, None)
            } else {
                let make = |index: usize, bytes| reads[index].make(&node, bytes);
                let ceiling = |index: usize, page: &Page| reads[index].ceiling(page, room);
                let (pages, reservation) =
                    read_pages(&node.limits.replies, reads.len(), make, ceiling).await?;
                (pages, Some(reservation))
            };
            Ok((
                pages.into_iter().map(|(page, sequence)| Reading { page, sequence }).collect(),
                reservation,
            ))
        });
        if at_once && let Some(pages) = (&mut reading).now_or_never() {
            return self.finish_attach(cx, joinings, &channels, pages, then);
        }
        self.state.insert(State::HOLDING);
        self.after(cx, reading, move |session, cx, pages| {
            session.finish_attach(cx, joinings, &channels, pages, then)
        })
    }

    fn finish_attach(
        &mut self,
        cx: &mut Context,
        joinings: Vec<Joining>,
        channels: &[ChannelId],
        pages: Result<(Vec<Reading>, Option<Reservation>), Error>,
        then: impl Then<Result<Attached, Error>>,
    ) -> Flow {
        let mut reservation = None;
        let results = pages.and_then(|(pages, reserved)| {
            reservation = reserved;
            self.take_positions(cx, &joinings, channels, pages)
        });
        if results.is_err() {
            for &channel in channels {
                self.subscription(channel).map(|subscription| self.leave(cx, subscription));
            }
        }
        let announced = joinings
            .iter()
            .zip(channels)
            .filter(|(joining, _)| joining.options.contains(Options::ANNOUNCED));
        let announced: Vec<_> = announced.map(|(_, &channel)| channel).collect();
        let names = joinings.into_iter().map(|joining| joining.channel);

        let answered = then(self, cx, results.map(|results| names.zip(results).collect()));
        if let Some(reservation) = reservation.filter(|_| answered.is_ok()) {
            cx.hold_until_sent(reservation);
        }
        if !matches!(answered, Err(Fault::Disconnect(_))) {
            self.release_held(cx)?;
            announced.into_iter().for_each(|channel| self.announce_join(cx, channel));
        }
        answered
    }

    fn take_positions(
        &mut self,
        cx: &Context,
        joinings: &[Joining],
        channels: &[ChannelId],
        pages: Vec<Reading>,
    ) -> Result<Vec<SubscribeResult>, Error> {
        let mut pages = pages.into_iter();
        let mut room = replay_room(cx);
        let result = |(joining, &channel): (&Joining, &ChannelId)| {
            let reading =
                joining.options.contains(Options::POSITIONED).then(|| pages.next()).flatten();
            if let Some((reading, subscription)) = reading.as_ref().zip(self.subscription(channel))
            {
                self.take_position(subscription, reading);
            }
            joining.result(reading.map(|reading| reading.page), &mut room)
        };
        joinings.iter().zip(channels).map(result).collect()
    }

    fn take_position(&mut self, mut subscription: Subscription, reading: &Reading) {
        subscription.position = reading.page.top;
        // An empty history's first event may be of any epoch. One from a history that was forgotten
        // before the reading would pass for that, and give the client an offset that it has not had.
        if reading.page.top.offset == 0 {
            let is_stale = |event: &Arc<Event>| {
                event.channel == subscription.channel() && event.sequence < reading.sequence
            };
            self.existing_rare_mut()
                .into_iter()
                .for_each(|rare| rare.held.retain(|event| !is_stale(event)));
            // A roster's may still be on their way, while direct ones came ahead of the reading.
            if subscription.membership.seat != Seat::DIRECT {
                subscription.listen_from(reading.sequence);
            }
        }
        self.store(subscription);
    }
}

/// How many bytes may be replayed, short of making the client count as slow.
fn replay_room(cx: &Context) -> usize {
    cx.settings.config.client.queue_max_size / 2
}

/// What an event with a few tags takes beyond its own bytes.
const EVENT_OVERHEAD_BYTES: usize = 2048;
