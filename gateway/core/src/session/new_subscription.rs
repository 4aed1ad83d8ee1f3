//! A subscription that is about to be made: its options, and which missed events it recovers.

use super::permission::{ChannelAccess, Right};
use super::view::View;
use super::{
    Context, Expiry, Flags, PositionRead, Recovery, Resume, SubscribeRequest, Subscribed, Ttl,
};
use crate::hub::ChannelId;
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
    pub fn read(&self, id: ChannelId, limit: usize) -> Option<PositionRead> {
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
    pub fn result(
        &self,
        ttl: Ttl,
        page: Option<Page>,
        room: &mut usize,
    ) -> Result<Subscribed, Error> {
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
