//! The memory that a session has beyond its own 32 bytes, in the smallest form that will do.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::concurrent::ConcurrentCalls;
use super::expiry::Expiring;
use super::sequence::{Input, Pending};
use super::{Charges, Details, RequestId, Session, SiteSession, Subscription, View};
use crate::Payload;
use crate::hub::ChannelId;
use crate::limit::Permit;

pub enum Extras {
    /// The usual idle SDK client, in one small allocation.
    One(Subscription),
    Grown(Grown),
}
const _: () = assert!(size_of::<Extras>() == 40);

/// The extras of a session that needs more than one listed subscription, or anything else. These
/// are not variants of [`Extras`] itself, because they would make that enum larger.
pub enum Grown {
    Plain(General),
    WithSite(Box<(General, SiteSession)>),
}

#[derive(Default)]
pub struct General {
    /// Not a `Vec`, whose capacity would make every session's extras larger.
    pub subscriptions: Box<[Subscription]>,
    /// A digest of the site's id for this device's session, or zero.
    pub sid: u64,
    rare: Option<Box<Rare>>,
}

/// What only a feature in use, or work under way, needs.
#[derive(Default)]
pub struct Rare {
    pub details: Details,
    pub channel_info: HashMap<ChannelId, Payload>,
    pub views: hashbrown::HashMap<ChannelId, View>,
    /// Its places under the limits per user and per address.
    pub permits: Vec<Permit>,
    /// The memory charged for the request that is under way or, before the client has signed in,
    /// for all that it has sent. A call shares these charges, since it may outlive the session.
    pub charges: Charges,
    /// What to do with the result of the call that is under way, and the request that this answers.
    pub pending: Option<(Option<RequestId>, Pending)>,
    pub concurrent: ConcurrentCalls,
    /// What it has been asked while busy.
    pub queue: VecDeque<Input>,
    /// When each grant ends whose refresh webhook is failing, in Unix seconds.
    pub outages: BTreeMap<Expiring, u64>,
}

impl Session {
    pub(super) fn sid(&self) -> u64 {
        self.grown().map_or(0, |grown| grown.general().sid)
    }

    pub(super) fn site(&self) -> Option<&SiteSession> {
        if let Grown::WithSite(both) = self.grown()? { Some(&both.1) } else { None }
    }

    pub(super) fn site_mut(&mut self) -> Option<&mut SiteSession> {
        if let Grown::WithSite(both) = self.existing_grown_mut()? {
            Some(&mut both.1)
        } else {
            None
        }
    }

    pub(super) fn set_site(&mut self, site: Option<SiteSession>) {
        if site.is_some() || self.site().is_some() {
            let general = std::mem::take(self.general());
            *self.grown_mut() = match site {
                Some(site) => Grown::WithSite((general, site).into()),
                None => Grown::Plain(general),
            };
        }
    }

    pub(super) fn rare(&self) -> Option<&Rare> {
        self.grown()?.general().rare.as_deref()
    }

    pub(super) fn existing_rare_mut(&mut self) -> Option<&mut Rare> {
        self.existing_grown_mut()?.general_mut().rare.as_deref_mut()
    }

    pub(super) fn rare_mut(&mut self) -> &mut Rare {
        self.general().rare.get_or_insert_default()
    }

    /// The extras in the form that can grow, until [`tidy`](Self::tidy).
    pub(super) fn general(&mut self) -> &mut General {
        self.grown_mut().general_mut()
    }

    /// Frees the allocations that are not needed any more.
    pub(super) fn tidy(&mut self) {
        let Some(extras) = self.extras.as_deref_mut() else { return };
        let Extras::Grown(grown) = extras else { return };
        let rare = &mut grown.general_mut().rare;
        rare.take_if(|rare| rare.is_empty());
        // A `Rare` that stays allocated must not keep the buffer of its last burst of requests.
        if let Some(rare) = rare.as_mut().filter(|rare| rare.queue.is_empty()) {
            rare.queue = VecDeque::new();
        }
        let Grown::Plain(General { subscriptions, sid: 0, rare: None }) = grown else { return };
        match subscriptions[..] {
            [] => self.extras = None,
            [only] => *extras = Extras::One(only),
            _ => {}
        }
    }

    fn grown(&self) -> Option<&Grown> {
        if let Extras::Grown(grown) = self.extras.as_deref()? { Some(grown) } else { None }
    }

    fn existing_grown_mut(&mut self) -> Option<&mut Grown> {
        if let Extras::Grown(grown) = self.extras.as_deref_mut()? { Some(grown) } else { None }
    }

    fn grown_mut(&mut self) -> &mut Grown {
        let plain = |subscriptions| {
            Extras::Grown(Grown::Plain(General { subscriptions, ..General::default() }))
        };
        let extras = &mut **self.extras.get_or_insert_with(|| plain(Box::default()).into());
        if let Extras::One(only) = *extras {
            *extras = plain([only].into());
        }
        let Extras::Grown(grown) = extras else { unreachable!("it was just made so") };
        grown
    }
}

impl Grown {
    pub fn general(&self) -> &General {
        match self {
            Self::Plain(general) => general,
            Self::WithSite(both) => &both.0,
        }
    }

    fn general_mut(&mut self) -> &mut General {
        match self {
            Self::Plain(general) => general,
            Self::WithSite(both) => &mut both.0,
        }
    }
}

impl Rare {
    fn is_empty(&self) -> bool {
        let Self {
            details,
            channel_info,
            views,
            permits,
            charges,
            pending,
            concurrent,
            queue,
            outages,
        } = self;
        let work = charges.len() + concurrent.len() + queue.len();
        let items = channel_info.len() + views.len() + permits.len() + work;
        pending.is_none() && items + outages.len() == 0 && *details == Details::default()
    }
}
