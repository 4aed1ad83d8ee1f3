//! One client, from the credentials that let it in to the reason that it leaves.
//!
//! A session is a state machine with no socket, clock or thread, and it is the same for every
//! protocol. It is told what happened through `handle_*`, and says what should follow by adding
//! [`Effect`]s. For anything costly or slow it makes a [`Call`], and is busy until the result comes.
//! Whatever else it is asked meanwhile waits, so it does one thing at a time, in order.

mod admit;
mod call;
mod commands;
mod connect;
mod context;
mod cursors;
mod describe;
mod events;
mod expiry;
mod join;
mod message;
mod permission;
mod record;
mod requests;
mod sequence;
mod snapshot;
mod subscribe;
mod subscriptions;

use std::collections::{BTreeMap, HashMap, VecDeque};

pub use call::*;
pub use connect::{Opening, SignIn};
pub use context::{Context, CursorUse, Effect, GapPolicy, Profile, Shared};
use events::GapsTold;
pub use events::Verdict;
pub use expiry::Expiry;
pub use message::*;
pub use sequence::Charges;
use sequence::{Input, Pending};
pub use snapshot::{SavedSubscription, Snapshot};
pub use subscriptions::Flags;
use subscriptions::Subscription;

use crate::headers::Headers;
use crate::hub::ChannelId;
use crate::limit::Permit;
use crate::{Cursor, Disconnect, Fault, Payload, Position, journal};

/// All that an idle client costs, unless it uses more than its personal channel.
#[derive(Default)]
pub struct Session {
    extras: Option<Box<Extras>>,
    /// The hub's channel for this user. Its name holds the user's id, which is stored nowhere else.
    /// The next two fields are the subscription to it, where they are enough to describe that.
    own: Option<ChannelId>,
    own_position: Position,
    own_flags: Flags,
    phase: Phase,
    gaps_told: GapsTold,
    expiry: Option<Expiry>,
}
const _: () = assert!(size_of::<Session>() == 32);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    /// The client has not asked to connect yet. It may do so once.
    #[default]
    New,
    /// Its credentials are being checked, or its first channels joined. If that fails with an
    /// error, the session stays here until its connection times out.
    SigningIn,
    Open,
}

enum Extras {
    /// The usual idle SDK client, in one small allocation.
    One(Subscription),
    General(General),
}
const _: () = assert!(size_of::<Extras>() == 40);

#[derive(Default)]
struct General {
    /// Not a `Vec`, whose capacity would make every session's extras larger.
    subscriptions: Box<[Subscription]>,
    /// A digest of the site's id for this device's session, or zero.
    sid: u64,
    rare: Option<Box<Rare>>,
}

/// What only a feature in use, or work under way, needs.
#[derive(Default)]
struct Rare {
    details: Details,
    channel_info: HashMap<ChannelId, Payload>,
    /// Its places under the limits per user and per address.
    permits: Vec<Permit>,
    /// For the request that is under way, or for all that it has sent if it has not signed in.
    /// A call shares them, since it may outlive the session.
    charges: Charges,
    /// What to do with the result of the call that is under way, and the request that this answers.
    pending: Option<(Option<RequestId>, Pending)>,
    /// What it has been asked while busy.
    queue: VecDeque<Input>,
    /// When each grant ends whose refresh webhook is failing, in Unix seconds.
    outages: BTreeMap<expiry::Expiring, u64>,
}

/// What a client's request, token or backend said of it.
#[derive(Clone, Default, PartialEq)]
pub struct Details {
    /// Other clients are shown this.
    pub info: Payload,
    /// Only the backend is shown this.
    pub meta: Payload,
    pub headers: Headers,
    /// From the header that `client.user_id_http_header` names. This and the rest are kept only
    /// until the client connects.
    pub header_user: String,
    pub request: Option<Box<ConnectRequest>>,
    pub cursor: Option<Cursor>,
    /// Its address and its user agent, if there is a journal.
    pub device: Option<Box<journal::Details>>,
}

/// An error ends the session.
pub type Status = Result<(), Disconnect>;
/// An error answers the request that is under way.
type Flow = Result<(), Fault>;

impl Session {
    /// Gives up all that the session holds.
    pub fn handle_close(&mut self, cx: &mut Context) {
        self.leave_all(cx);
        *self = Self::default();
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Keeps `permit` until the session ends.
    pub fn hold(&mut self, permit: Permit) {
        self.rare_mut().permits.push(permit);
    }

    fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    fn details(&self) -> Option<&Details> {
        self.rare().map(|rare| &rare.details)
    }

    fn sid(&self) -> u64 {
        if let Some(Extras::General(general)) = self.extras.as_deref() { general.sid } else { 0 }
    }

    fn rare(&self) -> Option<&Rare> {
        let Extras::General(general) = self.extras.as_deref()? else { return None };
        general.rare.as_deref()
    }

    fn existing_rare_mut(&mut self) -> Option<&mut Rare> {
        let Extras::General(general) = self.extras.as_deref_mut()? else { return None };
        general.rare.as_deref_mut()
    }

    fn rare_mut(&mut self) -> &mut Rare {
        self.general().rare.get_or_insert_default()
    }

    /// The extras in the form that can grow, until [`tidy`](Self::tidy).
    fn general(&mut self) -> &mut General {
        let empty = || Box::new(Extras::General(General::default()));
        let extras = &mut **self.extras.get_or_insert_with(empty);
        if let Extras::One(only) = *extras {
            *extras = Extras::General(General { subscriptions: [only].into(), sid: 0, rare: None });
        }
        let Extras::General(general) = extras else { unreachable!("it was just made so") };
        general
    }

    /// Frees the allocations that are not needed any more.
    fn tidy(&mut self) {
        let Some(extras) = self.extras.as_deref_mut() else { return };
        let Extras::General(General { subscriptions, sid, rare }) = extras else { return };
        rare.take_if(|rare| rare.is_empty());
        match subscriptions[..] {
            _ if rare.is_some() || *sid != 0 => {}
            [] => self.extras = None,
            [only] => *extras = Extras::One(only),
            _ => {}
        }
    }
}

impl Rare {
    fn is_empty(&self) -> bool {
        let Self { details, channel_info, permits, charges, pending, queue, outages } = self;
        let items = channel_info.len() + permits.len() + charges.len() + queue.len();
        pending.is_none() && items + outages.len() == 0 && *details == Details::default()
    }
}
