//! The channels that one session is in, and what it does on joining and leaving them.

use compact_str::CompactString;
use smallvec::SmallVec;

use super::new_subscription::NewSubscription;
use super::{Context, Effect, Expiry, Extras, Session, Shared};
use crate::hub::{ChannelId, Hub, Membership, Post};
use crate::limit::work;
use crate::{ChannelName, ClientInfo, Event, EventKind, Payload, Position};

#[derive(Clone, Copy)]
pub struct Subscription {
    pub membership: Membership,
    /// How many of the hub's events went by between the join and the start of listening. Commands
    /// among them are still for this session, but publications are not.
    pub before_listening: u32,
    /// The last event that it was given, if it is positioned.
    pub position: Position,
    pub expiry: Option<Expiry>,
    pub flags: Flags,
}

bitflags::bitflags! {
    /// The values are part of the handover format.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub struct Flags: u8 {
        /// Without this, the session is in the channel only so that the API can find its user.
        const LISTENING = 1;
        const POSITIONED = 1 << 1;
        /// The server made it, so an SDK would not make it again.
        const SERVER_SIDE = 1 << 2;
        /// The connection's token or session check named it, so the next one may end it.
        const GRANTED = 1 << 3;
        const PRESENT = 1 << 4;
        /// Others are told of its join and its leave.
        const ANNOUNCED = 1 << 5;
        const HEARS_JOINS = 1 << 6;
        /// The client knows of a gap, so the next event may be of another epoch.
        const TOLD_OF_GAP = 1 << 7;
    }
}

impl Subscription {
    /// A subscription that does not listen yet.
    pub fn new(membership: Membership) -> Self {
        let (before_listening, position, expiry, flags) = Default::default();
        Self { membership, before_listening, position, expiry, flags }
    }

    /// Whether `post` came after the join. If not, its channel's id may have been another's.
    pub fn was_member_for(&self, post: &Post) -> bool {
        post.sequence >= self.membership.since
    }

    pub fn was_listening_for(&self, post: &Post) -> bool {
        post.sequence >= self.membership.since + u64::from(self.before_listening)
    }

    /// Passes over the publications that are numbered below `sequence`.
    pub fn listen_from(&mut self, sequence: u64) {
        self.before_listening = (sequence - self.membership.since).try_into().unwrap_or(u32::MAX);
        self.membership.since = sequence - u64::from(self.before_listening);
    }

    pub fn channel(&self) -> ChannelId {
        self.membership.channel
    }

    pub fn has(&self, flags: Flags) -> bool {
        self.flags.contains(flags)
    }
}

impl Session {
    /// Puts the session where the API can find it: in its personal channel if it is to hear that,
    /// which then costs nothing more, and otherwise in a hidden channel beside it.
    pub(super) fn identify(&mut self, cx: &mut Context, personal: &str, listening: bool) {
        let name = if listening { personal.into() } else { Hub::unlisted(personal) };
        let (Shared { hub, online, .. }, user) = (cx.shared, cx.options.owner(personal));
        let join = || hub.join(&name, cx.id, false, cx.rosters);
        let mut membership = online.join(hub, user.unwrap_or_default(), join);
        // Direct deliveries carry the socket's generation, so none can be from before its first join.
        if membership.roster_slot.is_none() {
            membership.since = 0;
        }
        self.own = Some(membership.channel);
        self.store(Subscription::new(membership));
    }

    /// Joins the hidden channels of these aliases, and leaves those of any others.
    pub(super) fn set_aliases(&mut self, cx: &mut Context, aliases: &[ChannelName]) {
        let hub = &cx.shared.hub;
        let old: SmallVec<[_; 2]> = self.records().filter(|found| self.is_alias(found)).collect();
        for gone in old.iter().filter(|it| !aliases.contains(&hub.name(it.channel()))) {
            hub.leave(gone.membership, cx.id, false, cx.rosters);
            self.unlist(gone.channel());
        }
        for alias in aliases {
            if hub.find(alias).and_then(|channel| self.record(channel)).is_none() {
                self.store(Subscription::new(hub.join(alias, cx.id, false, cx.rosters)));
            }
        }
    }

    pub(super) fn is_alias(&self, record: &Subscription) -> bool {
        !record.has(Flags::LISTENING) && self.own != Some(record.channel())
    }

    /// Stands for the user in tallies. Anonymous clients have nothing to do with one another.
    pub fn user_key(&self, cx: &Context) -> Option<u64> {
        let user = self.own.map(|_| self.user(cx)).filter(|user| !user.is_empty())?;
        Some(cx.shared.hub.hash(&user))
    }

    /// Empty for an anonymous client.
    pub(super) fn user(&self, cx: &Context) -> CompactString {
        let name = self.own.map(|own| cx.shared.hub.name(own)).unwrap_or_default();
        cx.options.owner(Hub::unlisted_owner(&name).unwrap_or(&name)).unwrap_or_default().into()
    }

    /// The subscription to a channel that the session listens to.
    pub(super) fn subscription(&self, channel: ChannelId) -> Option<Subscription> {
        self.record(channel).filter(|found| found.has(Flags::LISTENING))
    }

    pub(super) fn subscription_named(&self, cx: &Context, name: &str) -> Option<Subscription> {
        self.subscription(cx.shared.hub.find(name)?)
    }

    pub(super) fn subscriptions(&self) -> impl Iterator<Item = Subscription> {
        self.records().filter(|found| found.has(Flags::LISTENING))
    }

    /// Its places on the rosters of large channels.
    pub fn roster_slots(&self) -> impl Iterator<Item = (ChannelId, u32)> {
        self.subscriptions()
            .filter_map(|it| Some((it.channel(), it.membership.roster_slot?.index())))
    }

    /// Every channel that the session is in, listening or not. The user's own comes first.
    pub(super) fn records(&self) -> impl Iterator<Item = Subscription> {
        let others =
            self.listed().iter().copied().filter(|listed| Some(listed.channel()) != self.own);
        self.own.and_then(|own| self.record(own)).into_iter().chain(others)
    }

    /// Saves a subscription that is new or has changed.
    pub(super) fn store(&mut self, subscription: Subscription) {
        let Subscription { membership, before_listening, position, expiry, flags } = subscription;
        let index = self.listed().iter().position(|listed| listed.channel() == membership.channel);
        match index {
            None if self.is_plain_own(membership) && expiry.is_none() && before_listening == 0 => {
                (self.own_position, self.own_flags) = (position, flags);
            }
            None => self.general().subscriptions = [self.listed(), &[subscription]].concat().into(),
            Some(index) => match self.extras.as_deref_mut() {
                Some(Extras::One(only)) => *only = subscription,
                _ => self.general().subscriptions[index] = subscription,
            },
        }
    }

    /// Starts to listen. The join is announced apart, once the client has been answered.
    pub(super) fn listen(&mut self, cx: &mut Context, new: &NewSubscription) -> ChannelId {
        let hub = &cx.shared.hub;
        let own =
            self.own.filter(|&own| hub.name(own) == new.channel).and_then(|own| self.record(own));
        let is_guest = cx.options.owner(&new.channel).is_some();
        let join = || hub.join(&new.channel, cx.id, is_guest, cx.rosters);
        let membership = own.map_or_else(join, |own| own.membership);
        let (flags, expiry) = ((new.flags | Flags::LISTENING) - Flags::ANNOUNCED, new.expiry);
        let mut subscription = Subscription { expiry, flags, ..Subscription::new(membership) };
        if own.is_some() && self.is_open() {
            subscription.listen_from(hub.sequence(membership.channel));
        }
        self.add(cx, subscription, new.info.clone());
        self.set_view(membership.channel, new.view.clone());
        membership.channel
    }

    pub(super) fn add(&mut self, cx: &Context, subscription: Subscription, info: Payload) {
        self.store(subscription);
        if !info.is_empty() {
            self.rare_mut().channel_info.insert(subscription.channel(), info);
        }
        self.update_presence(cx, subscription);
    }

    pub(super) fn announce_join(&mut self, cx: &mut Context, channel: ChannelId) {
        let Some(mut subscription) = self.subscription(channel) else { return };
        subscription.flags.insert(Flags::ANNOUNCED);
        self.store(subscription);
        self.announce(cx, channel, EventKind::Join);
    }

    /// Stops listening, and returns the channel's name.
    pub(super) fn leave(&mut self, cx: &mut Context, subscription: Subscription) -> ChannelName {
        let channel = subscription.channel();
        let name = cx.shared.hub.name(channel);
        if subscription.has(Flags::PRESENT) {
            cx.shared.hub.remove_presence(&name, &cx.client_id());
        }
        if subscription.has(Flags::ANNOUNCED) {
            self.announce(cx, channel, EventKind::Leave);
        }
        if let Some(rare) = self.existing_rare_mut() {
            rare.channel_info.remove(&channel);
            rare.views.remove(&channel);
        }
        if Some(channel) == self.own {
            self.store(Subscription { flags: Flags::empty(), expiry: None, ..subscription });
        } else {
            let is_guest = cx.options.owner(&name).is_some();
            cx.shared.hub.leave(subscription.membership, cx.id, is_guest, cx.rosters);
            self.unlist(channel);
        }
        name
    }

    fn unlist(&mut self, channel: ChannelId) {
        let others = self.listed().iter().filter(|listed| listed.channel() != channel);
        self.general().subscriptions = others.copied().collect();
    }

    pub(super) fn leave_all(&mut self, cx: &mut Context) {
        for subscription in self.subscriptions().collect::<SmallVec<[_; 2]>>() {
            self.leave(cx, subscription);
        }
        self.set_aliases(cx, &[]);
        if let Some(own) = self.own.and_then(|own| self.record(own)) {
            let Shared { hub, online, .. } = cx.shared;
            let user = if online.is_on() { self.user(cx) } else { Default::default() };
            online.leave(hub, &user, || hub.leave(own.membership, cx.id, false, cx.rosters));
            self.own = None;
        }
        if self.extras.is_some() {
            self.general().subscriptions = Box::default();
        }
    }

    /// Rewrites its entry in a channel's presence, after its info has changed.
    pub(super) fn update_presence(&self, cx: &Context, subscription: Subscription) {
        if subscription.has(Flags::PRESENT) {
            let channel = subscription.channel();
            let info = self.client_info(cx, Some(channel));
            cx.shared.hub.add_presence(&cx.shared.hub.name(channel), info);
        }
    }

    /// What other clients are shown of this one.
    pub(super) fn client_info(&self, cx: &Context, channel: Option<ChannelId>) -> ClientInfo {
        ClientInfo {
            user: self.user(cx).into(),
            client: cx.client_id(),
            conn_info: self.details().map(|details| details.info.clone()).unwrap_or_default(),
            chan_info: channel.map(|channel| self.channel_info(channel)).unwrap_or_default(),
        }
    }

    pub(super) fn channel_info(&self, channel: ChannelId) -> Payload {
        self.rare().and_then(|rare| rare.channel_info.get(&channel)).cloned().unwrap_or_default()
    }

    /// The session's entry for a channel that it is in, whether or not it listens there.
    pub(super) fn record(&self, channel: ChannelId) -> Option<Subscription> {
        let listed = self.listed().iter().find(|listed| listed.channel() == channel).copied();
        let own = Subscription::new(Membership { channel, roster_slot: None, since: 0 });
        let own = Subscription { position: self.own_position, flags: self.own_flags, ..own };
        listed.or((self.own == Some(channel)).then_some(own))
    }

    /// Whether the session's own few fields are enough to describe this membership.
    fn is_plain_own(&self, membership: Membership) -> bool {
        self.own.is_some_and(|channel| {
            membership == Membership { channel, roster_slot: None, since: 0 }
        })
    }

    /// The entries that are kept in `extras`: all but one that fits in the session's `own_*`
    /// fields.
    pub(super) fn listed(&self) -> &[Subscription] {
        match self.extras.as_deref() {
            None => &[],
            Some(Extras::One(only)) => std::slice::from_ref(only),
            Some(Extras::Grown(grown)) => &grown.general().subscriptions,
        }
    }

    /// Joins and leaves cannot be refused or made to wait, so they get only half of the room for events.
    fn announce(&self, cx: &mut Context, id: ChannelId, kind: fn(Box<ClientInfo>) -> EventKind) {
        let (hub, kind) = (&cx.shared.hub, kind(self.client_info(cx, Some(id)).into()));
        let channel = hub.name(id);
        cx.spend(work::of_fanout(hub.members(&channel)));
        match hub.pending_bytes() < cx.options.limits.pending_event_bytes / 2 {
            true => cx.effects.push(Effect::Announce(Event { channel, kind }.into())),
            false => _ = cx.shared.metrics.announcements_dropped.inc(),
        }
    }
}
