//! Telling a client that it may have missed events.

use super::sequence::Input;
use super::{
    Context, Ending, Flags, Flow, GapCause, GapPolicy, Message, Session, Status, Subscription,
};
use crate::hub::Post;
use crate::journal::{Entry, Kind};

/// The gaps that a client knows of, in two bytes. The lower 15 bits are the hub's count of gaps when
/// the client was last told. The top bit says that a fan-out has given up on the client since.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct GapsTold(u16);

impl GapsTold {
    const SKIPPED: u16 = 1 << 15;

    pub fn all(gaps: u32) -> Self {
        Self(gaps as u16 & !Self::SKIPPED)
    }

    pub fn with_skip(self, was_skipped: bool) -> Self {
        Self(self.0 | if was_skipped { Self::SKIPPED } else { 0 })
    }

    pub fn was_skipped(self) -> bool {
        self.0 & Self::SKIPPED != 0
    }

    pub fn lacks_one_of(self, gaps: u32) -> bool {
        self.0 & !Self::SKIPPED != Self::all(gaps).0
    }
}

impl Session {
    /// A fan-out has given up on getting `post` here. Returns whether the client must be told.
    pub fn handle_skipped(&mut self, post: &Post) -> bool {
        let missed = self.subscription_for(post).is_some();
        self.gaps_told = self.gaps_told.with_skip(missed);
        missed
    }

    /// Whether there has been a gap that this client lived through and has not been told of.
    pub fn needs_resync(&self, gaps: u32) -> bool {
        self.own.is_some() && self.gaps_told != GapsTold::all(gaps)
    }

    pub fn handle_gap(&mut self, cx: &mut Context) -> Status {
        let cause =
            if self.gaps_told.was_skipped() { GapCause::Overload } else { GapCause::Broker };
        self.gaps_told = GapsTold::all(cx.shared.hub.gaps());
        self.run_in_turn(cx, Input::Gap(cause))
    }

    pub(super) fn tell_of_gap(&mut self, cx: &mut Context, cause: GapCause) -> Flow {
        let affected = |found: &Subscription| match cause {
            // A subscription without a position never expected more of a broker than at most once.
            GapCause::Broker => found.has(Flags::POSITIONED),
            GapCause::SessionCheck => self.is_private(cx, &cx.shared.hub.name(found.channel())),
            GapCause::History | GapCause::Overload => true,
        };
        let affected: Vec<_> = self.subscriptions().filter(affected).collect();
        let is_unaffected =
            cx.profile.on_gap == GapPolicy::ResubscribeOrResync && affected.is_empty();
        if cx.profile.on_gap == GapPolicy::Resync || is_unaffected {
            self.resync(cx, cause);
            self.expect_new_epochs();
            return Ok(());
        }
        cx.shared.metrics.resyncs.inc_by(u64::from(!affected.is_empty()));
        affected.into_iter().try_for_each(|found| self.interrupt(cx, found, Ending::Gap))
    }

    pub(super) fn resync(&self, cx: &mut Context, cause: GapCause) {
        cx.shared.metrics.resyncs.inc();
        self.note(cx, || Entry::new(Kind::Resync).because(0, cause.words()));
        cx.push(Message::Resync(cause));
    }

    /// A client that has been told to read its state again need not be told again for a new epoch.
    /// It is told of any offset that is skipped, since that event may have been lost afterwards.
    pub(super) fn expect_new_epochs(&mut self) {
        for mut subscription in self.subscriptions().collect::<Vec<_>>() {
            subscription.flags.set(Flags::TOLD_OF_GAP, subscription.has(Flags::POSITIONED));
            self.store(subscription);
        }
    }
}
