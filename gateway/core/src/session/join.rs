//! Joining channels so that what is replayed and what follows live form one unbroken run.
//!
//! The session joins first and holds back what arrives. Then it reads where each history stands,
//! answers the client, and lets the held events through, less those that the reading covered.

use std::sync::Arc;

use super::admit::Greeting;
use super::cursors::{send_with_cursor, take_missed};
use super::permission::{ChannelAccess, Right};
use super::sequence::Pending;
use super::view::View;
use super::{
    Call, ChannelPage, Context, Effect, Expiry, Flags, Flow, Joined, Message, PagesRead,
    PositionRead, Recovery, Resume, Session, SubscribeRequest, Subscribed, Ttl,
};
use crate::hub::{ChannelId, Post};
use crate::options::RecoveryMode;
use crate::{Claims, Error, Override, Page, Payload, Publication, Query, Retention, throttled};

/// A subscription that has been allowed, and is yet to be made.
pub struct NewSubscription {
    pub channel: String,
    pub flags: Flags,
    /// Set where the client may have what it missed.
    pub recovery: Option<RecoveryMode>,
    pub resume: Option<Resume>,
    pub expiry: Option<Expiry>,
    pub info: Payload,
    pub view: Option<View>,
    retention: Option<Retention>,
    data: Payload,
}

/// Subscriptions that are made, and wait to learn their positions.
pub struct Join {
    subscriptions: Vec<(ChannelId, NewSubscription)>,
    purpose: Purpose,
    /// The events that have come meanwhile.
    pub held: Vec<Arc<Post>>,
}

/// Why channels are joined, which decides how the client is told.
pub enum Purpose {
    Admit(Greeting),
    /// The client asked for the one channel.
    Subscribe,
    /// The backend, or a new token, added them.
    Unasked,
}

impl NewSubscription {
    /// Applies the namespace's options, and then what `grant` changes of them.
    pub fn new(cx: &Context, channel: String, grant: Claims) -> Result<Self, Error> {
        let (namespace, overrides) = (cx.options.namespace(&channel)?, &grant.overrides);
        let or =
            |given: Option<Override>, configured| given.map_or(configured, |given| given.value);
        let retention = cx.options.retention(namespace);
        let recovers =
            or(overrides.force_recovery, namespace.force_recovery) || cx.profile.always_recovers;
        let positioned = recovers || or(overrides.force_positioning, namespace.force_positioning);
        let hears_joins = or(overrides.force_push_join_leave, namespace.force_push_join_leave);

        let mut flags = Flags::empty();
        flags.set(Flags::POSITIONED, positioned && retention.is_some());
        flags.set(Flags::PRESENT, or(overrides.presence, namespace.presence));
        flags.set(Flags::ANNOUNCED, or(overrides.join_leave, namespace.join_leave));
        flags.set(Flags::HEARS_JOINS, hears_joins);

        let automatic = namespace.auto_cache_recover
            || (grant.cache_recover && namespace.force_recovery_mode == RecoveryMode::Cache);
        Ok(Self {
            flags,
            recovery: (recovers && retention.is_some()).then_some(namespace.force_recovery_mode),
            resume: automatic.then(Resume::default),
            retention,
            expiry: Expiry::of(&grant, cx.now())?,
            info: grant.info,
            view: None,
            data: grant.data,
            channel,
        })
    }

    /// A subscription that the server makes for a client, with `more` flags.
    pub fn server_side(
        cx: &Context,
        name: String,
        grant: Claims,
        more: Flags,
    ) -> Result<Self, Error> {
        let new = Self::new(cx, name, grant).inspect_err(|error| {
            let client = cx.client_id();
            throttled!(warn, %client, cause = error.cause, "cannot subscribe a client: {}", error.message);
        })?;
        Ok(Self { flags: new.flags | Flags::SERVER_SIDE | more, ..new })
    }

    /// Resumes from the client's position, if it gave one.
    pub fn resuming(self, resume: Option<Resume>) -> Self {
        Self { resume: resume.or(self.resume), ..self }
    }

    /// Turns on what the client asked for, as far as its namespace and its rights allow.
    pub fn allow_choices(&mut self, request: &SubscribeRequest, access: &ChannelAccess) {
        let (namespace, may_read_history) = (access.namespace, access.may(Right::History, true));
        let recovers = request.wants_recovery && (namespace.allow_recovery || may_read_history);
        let positioned =
            request.wants_position && (namespace.allow_positioning || may_read_history);
        if self.retention.is_some() && (recovers || positioned) {
            self.flags.insert(Flags::POSITIONED);
            self.recovery = self.recovery.or(recovers.then_some(namespace.force_recovery_mode));
        }
        if request.wants_joins && access.may(Right::Presence, true) {
            self.flags.insert(Flags::HEARS_JOINS);
        }
    }

    /// Turns deltas on, if the client wants them and the namespace has them.
    pub fn offer_deltas(&mut self, cx: &Context, is_wanted: bool) {
        let namespace = || cx.options.namespace(&self.channel);
        if is_wanted && namespace().is_ok_and(|it| !it.allowed_delta_types.is_empty()) {
            self.view = Some(View::Deltas(None));
        }
    }

    /// What to read of the history, if anything.
    fn read(&self, id: ChannelId, limit: usize) -> Option<PositionRead> {
        let retention = self.retention.filter(|_| self.flags.contains(Flags::POSITIONED))?;
        let (mut query, mut epoch, mut filter) = (Query::default(), None, None);
        match self.recovery.zip(self.resume.as_ref()) {
            Some((RecoveryMode::Stream, Resume { since, .. })) => {
                (query.since, query.limit, epoch) =
                    (Some(since.offset), limit, Some(since.epoch.clone()))
            }
            Some((RecoveryMode::Cache, _)) => {
                (query.limit, query.reverse) = (1, true);
                if let Some(View::Filtered(own)) = &self.view {
                    (query.limit, filter) = (limit, Some(own.clone()));
                }
            }
            None => {}
        }
        Some(PositionRead { id, channel: self.channel.clone(), retention, query, epoch, filter })
    }

    /// What the client is told. `room` is how many bytes may still be replayed.
    fn result(&self, ttl: Ttl, page: Option<Page>, room: &mut usize) -> Result<Subscribed, Error> {
        let result = Subscribed {
            ttl,
            data: self.data.clone(),
            position: page.as_ref().map(|page| page.top),
            is_recoverable: self.recovery.is_some(),
            recovery: if self.resume.is_some() { Recovery::Failed } else { Recovery::NotAsked },
            missed: Vec::new(),
            has_deltas: matches!(self.view, Some(View::Deltas(_))),
        };
        let asked = self.recovery.zip(self.resume.as_ref());
        let Some(((mode, resume), page)) = asked.zip(page) else { return Ok(result) };
        let Page { mut publications, top, .. } = page;
        let read = publications.len() as u64;
        publications.retain(|it| self.view.as_ref().is_none_or(|view| view.shows(it)));

        let (since, bytes) = (&resume.since, publications.iter().map(Publication::size).sum());
        let is_up_to_date =
            || top.offset > 0 && since.offset == top.offset && since.epoch == top.epoch_text();
        let missed = match mode {
            RecoveryMode::Stream => {
                let complete = top.offset.checked_sub(since.offset) == Some(read);
                (top.is_in(&since.epoch) && complete && bytes <= *room).then_some(publications)
            }
            RecoveryMode::Cache if is_up_to_date() => Some(Vec::new()),
            RecoveryMode::Cache => Some(publications).filter(|newest| !newest.is_empty()),
        };
        match missed {
            Some(missed) => {
                *room = room.saturating_sub(bytes);
                let position = Some(crate::Position { offset: since.offset, ..top });
                Ok(Subscribed { recovery: Recovery::Recovered, position, missed, ..result })
            }
            None if mode == RecoveryMode::Stream && resume.is_required => {
                Err(Error::unrecoverable_position())
            }
            None => Ok(result),
        }
    }
}

impl Session {
    /// Makes all of the subscriptions, or none, and tells the client.
    pub(super) fn join(
        &mut self,
        cx: &mut Context,
        all: Vec<NewSubscription>,
        purpose: Purpose,
    ) -> Flow {
        let listening = all.into_iter().map(|new| (self.listen(cx, &new), new));
        let join = Join { subscriptions: listening.collect(), purpose, held: Vec::new() };
        let limit = cx.options.client.recovery_max_publication_limit;
        let reads: Vec<_> =
            join.subscriptions.iter().filter_map(|(id, new)| new.read(*id, limit)).collect();
        if reads.is_empty() {
            return self.finish_join(cx, join, Ok(Default::default()));
        }
        let call = Call::ReadPositions(reads, replay_room(cx));
        self.call(cx, call, Pending::Positions(join.into()))
    }

    pub(super) fn finish_join(
        &mut self,
        cx: &mut Context,
        mut join: Join,
        read: PagesRead,
    ) -> Flow {
        let made = read
            .and_then(|(pages, memory)| Ok((self.take_positions(cx, &mut join, pages)?, memory)));
        let Join { subscriptions, purpose, held } = join;
        let told = match (made, purpose) {
            (Ok((made, reservation)), purpose) => {
                self.tell_of_join(cx, purpose, made);
                cx.hold_until_sent(reservation);
                Ok(())
            }
            (Err(error), Purpose::Admit(_)) => {
                self.leave_all(cx);
                Err(error)
            }
            (Err(error), _) => {
                for (channel, _) in &subscriptions {
                    self.subscription(*channel).map(|subscription| self.leave(cx, subscription));
                }
                Err(error)
            }
        };
        held.iter().try_for_each(|post| self.pass_on(cx, post))?;
        let announced =
            subscriptions.iter().filter(|(_, new)| new.flags.contains(Flags::ANNOUNCED));
        announced.for_each(|(channel, _)| self.announce_join(cx, *channel));
        Ok(told?)
    }

    fn tell_of_join(&mut self, cx: &mut Context, purpose: Purpose, mut made: Joined) {
        match purpose {
            Purpose::Admit(greeting) => self.greet(cx, greeting, made),
            Purpose::Subscribe => {
                let (channel, mut result) = made.remove(0);
                // Where the backend extends the grant, the client has nothing to renew.
                let namespace = cx.options.namespace(&channel);
                result.ttl.take_if(|_| namespace.is_ok_and(|it| it.sub_refresh_proxy_enabled));
                let _ = cx.reply(Message::Subscribed(channel, result.into()));
            }
            Purpose::Unasked => {
                let (mut cursor, missed) = (self.cursor_before(cx, &made), take_missed(&mut made));
                for (channel, result) in made {
                    cx.effects.extend(
                        cursor.clone().filter(|_| cx.profile.has_rooms).map(Effect::Cursor),
                    );
                    cx.push(Message::Subscribed(channel, result.into()));
                }
                send_with_cursor(cx, &mut cursor, missed);
            }
        }
    }

    /// Gives each subscription its position, and returns what the client is to be told.
    fn take_positions(
        &mut self,
        cx: &Context,
        join: &mut Join,
        pages: Vec<ChannelPage>,
    ) -> Result<Joined, Error> {
        let (mut pages, mut room) = (pages.into_iter(), replay_room(cx));
        let result = |(channel, new): &mut (ChannelId, NewSubscription)| {
            let read = new.flags.contains(Flags::POSITIONED).then(|| pages.next()).flatten();
            if let Some(read) = &read {
                self.take_position(*channel, read, &mut join.held);
            }
            let mut result =
                new.result(cx.ttl(new.expiry), read.map(|read| read.page), &mut room)?;
            result.missed.retain(|publication| !self.is_excepted(cx, &publication.except));
            Ok((std::mem::take(&mut new.channel), result))
        };
        join.subscriptions.iter_mut().map(result).collect()
    }

    fn take_position(&mut self, channel: ChannelId, read: &ChannelPage, held: &mut Vec<Arc<Post>>) {
        let Some(mut subscription) = self.subscription(channel) else { return };
        subscription.position = read.page.top;
        // An empty history's first event may be of any epoch. An event from a history that was
        // forgotten before the reading would pass for that first event, so it is left out.
        if read.page.top.offset == 0 {
            held.retain(|post| post.channel != channel || post.sequence >= read.sequence);
            // Events that go by a roster may still arrive after the reading. Direct ones have come.
            if subscription.membership.roster_slot.is_some() {
                subscription.listen_from(read.sequence);
            }
        }
        self.store(subscription);
    }
}

/// How many bytes may be replayed, short of making the client count as slow.
fn replay_room(cx: &Context) -> usize {
    cx.options.client.queue_max_size / 2
}
