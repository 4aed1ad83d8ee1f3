//! One client, from the credentials that let it in to the reason that it leaves.
//!
//! A session is a state machine with no socket, clock or thread, and it is the same for every
//! protocol. It is told what happened through `handle_*`, and says what should follow by adding
//! [`Effect`]s. For anything costly or slow it makes a [`Call`], and is busy until the result comes.
//! Whatever else it is asked meanwhile waits, so it does one thing at a time, in order. With
//! `client.concurrency`, some calls do not make it busy.

mod admit;
mod call;
mod commands;
mod concurrent;
mod connect;
mod context;
mod cursors;
mod describe;
mod events;
mod expiry;
mod extras;
mod faults;
mod gaps;
mod join;
mod message;
mod new_subscription;
mod permission;
mod record;
mod renewal;
mod requests;
mod sequence;
mod site;
mod snapshot;
mod subscribe;
mod subscriptions;
mod view;

pub use call::*;
pub use concurrent::Continuation;
pub use connect::{Opening, SignIn};
pub use context::{Context, CursorUse, Effect, GapPolicy, Profile, Shared};
pub use events::Verdict;
pub use expiry::Expiry;
use extras::Extras;
use gaps::GapsTold;
pub use message::*;
pub use sequence::Charges;
pub use site::{Outage, SiteSession};
pub use snapshot::{SavedSubscription, Snapshot};
pub use subscriptions::Flags;
use subscriptions::Subscription;
pub use view::{Form, SharedDelta, View};

use crate::headers::Headers;
use crate::hub::ChannelId;
use crate::limit::Permit;
use crate::{Cursor, Disconnect, Fault, Payload, Position, journal};

/// All that an idle client costs, unless it uses more than its personal channel.
#[derive(Default)]
pub struct Session {
    extras: Option<Box<Extras>>,
    /// The channel in which commands find this session: the user's personal channel, or the hidden
    /// one beside it. Its name holds the user's id, which is stored nowhere else. The next two
    /// fields describe the subscription to it, unless that needs more and so is in `extras`.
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

/// The result of a `handle_*` method. An error ends the session.
pub type Status = Result<(), Disconnect>;
/// The result of one step of a session. [`Session::report`] turns a failure into an error reply or
/// a disconnect.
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
}
