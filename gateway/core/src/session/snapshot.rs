//! A session as plain data, for the process that takes its connection over.

use super::gaps::GapsTold;
use super::{Context, Details, Expiry, Flags, Phase, Session, SiteSession, Subscription, View};
use crate::{ChannelName, Payload, Position};

#[derive(Default)]
pub struct Snapshot {
    pub phase: Phase,
    /// The first is the one that holds the user's id.
    pub subscriptions: Vec<SavedSubscription>,
    pub expiry: Option<Expiry>,
    /// The client has yet to be told of a gap, or that a fan-out gave up on it.
    pub has_untold_gap: bool,
    pub was_skipped: bool,
    pub sid: u64,
    pub site: Option<SiteSession>,
    pub permits: Vec<u64>,
    pub details: Details,
}

pub struct SavedSubscription {
    pub channel: ChannelName,
    pub flags: Flags,
    pub position: Position,
    pub expiry: Option<Expiry>,
    pub info: Payload,
    pub view: Option<View>,
}

impl Session {
    /// A call that is under way is left out, so a busy session's snapshot is fit only for closing.
    pub fn save(&self, cx: &Context) -> Snapshot {
        let (hub, rare) = (&cx.shared.hub, self.rare());
        let subscription = |found: Subscription| {
            let Subscription { flags, position, expiry, .. } = found;
            let (channel, info) = (hub.name(found.channel()), self.channel_info(found.channel()));
            let view = self.view(found.channel()).cloned();
            SavedSubscription { channel, flags, position, expiry, info, view }
        };
        Snapshot {
            phase: self.phase,
            subscriptions: self.records().map(subscription).collect(),
            expiry: self.expiry,
            has_untold_gap: self.gaps_told.lacks_one_of(hub.gaps()),
            was_skipped: self.gaps_told.was_skipped(),
            sid: self.sid(),
            site: self.site().cloned(),
            permits: rare.iter().flat_map(|rare| &rare.permits).map(|it| it.key()).collect(),
            details: self.details().cloned().unwrap_or_default(),
        }
    }

    /// Joins all that the session was in, and tells nobody. No event may be under way.
    pub fn restore(&mut self, cx: &mut Context, saved: Snapshot) {
        let (hub, tally) = (&cx.shared.hub, &cx.shared.limits.tally);
        let gaps_told = GapsTold::all(hub.gaps().wrapping_sub(saved.has_untold_gap.into()));
        (self.phase, self.expiry) = (saved.phase, saved.expiry);
        self.gaps_told = gaps_told.with_skip(saved.was_skipped);
        saved.permits.iter().filter_map(|&key| tally.take_over(key)).for_each(|it| self.hold(it));
        if saved.sid != 0 || saved.details != Details::default() {
            (self.general().sid, self.rare_mut().details) = (saved.sid, saved.details);
        }
        self.set_site(saved.site);
        for SavedSubscription { channel, flags, position, expiry, info, view } in
            saved.subscriptions
        {
            let is_guest = self.own.is_some() && cx.options.owner(&channel).is_some();
            let membership = hub.join(&channel, cx.id, is_guest, cx.rosters);
            self.own.get_or_insert(membership.channel);
            self.set_view(membership.channel, view);
            let before_listening = 0;
            self.add(
                cx,
                Subscription { membership, before_listening, position, expiry, flags },
                info,
            );
        }
        self.tidy();
    }
}
