//! One client, from the credentials that let it in to the reason that it leaves.
//!
//! There is one model for every endpoint. The [`Format`] changes only how things are asked and told.
//!
//! A session has no socket, clock or thread. It is told what happened through `handle_*`, and says
//! what should follow by adding [`Effect`]s. Whatever is costly or slow is sent away together with
//! the rest of its work, which returns as a [`Step`]. Until then the session is busy, and whatever
//! else it is asked waits, so it has one thing under way and does things in order.

mod admit;
mod attach;
mod charges;
mod check;
mod commands;
mod connect;
mod context;
mod control;
mod describe;
mod events;
mod expiry;
mod flow;
mod handover;
mod permission;
mod requests;
mod resume;
mod subscribe;
mod subscriptions;
mod tokens;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use crate::hub::{ChannelId, Event};
use crate::limit::{Charge, Permit};
use crate::protocol::{ConnectRequest, Cursor, Disconnect, Format, Payload, Position};
use crate::webhook::Headers;
use subscriptions::{Options, Subscription};

pub use connect::{Credentials, Opening};
pub use context::{Context, Effect, Job, Step, Task};
pub use events::Verdict;
pub use resume::POLL_NEEDS_HISTORY;

/// All that an idle client costs, unless it uses more than its personal channel.
#[derive(Default)]
pub struct Session {
    extras: Option<Box<Extras>>,
    /// The hub's channel for this user. Its name holds the user's id, which is stored nowhere else.
    /// The next two fields are the subscription to it, where they are enough to describe that.
    own: Option<ChannelId>,
    own_position: Position,
    own_options: Options,
    state: State,
    /// The hub's count of gaps when this client last had a full picture.
    gaps_known: u16,
    /// When its identity lapses, in Unix seconds. Zero is never.
    expires: u32,
}
const _: () = assert!(size_of::<Session>() == 32);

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
    /// Its places under the limits per user and per address.
    permits: Vec<Permit>,
    /// For the request that is under way, or for all that it has sent if it has not signed in.
    /// Work that is sent away shares them, since it may outlive the session.
    charges: Vec<Arc<Charge>>,
    info: Payload,
    meta: Payload,
    channel_info: HashMap<ChannelId, Payload>,
    headers: Headers,
    /// These are kept from the HTTP request until the client asks to connect.
    header_user: String,
    request: Option<Box<ConnectRequest>>,
    cursor: Option<Cursor>,
    /// What it has been asked while busy.
    waiting: VecDeque<Step>,
    /// Events that came while a history was being read.
    held: Vec<Arc<Event>>,
    /// When each grant ends whose refresh webhook is failing, by channel, in Unix seconds.
    reprieves: BTreeMap<String, u64>,
}

bitflags::bitflags! {
    /// The values are part of the handover format.
    #[derive(Clone, Copy, Default)]
    struct State: u8 {
        /// It has asked to connect, which it may do once.
        const GREETED = 1;
        const ADMITTED = 1 << 1;
        const BUSY = 1 << 2;
        /// Its events are being held back.
        const HOLDING = 1 << 3;
        /// A fan-out gave up before it got here.
        const SKIPPED = 1 << 4;
        /// Its heartbeats are answered by pong frames, and not by a command.
        const FRAME_PINGS = 1 << 5;
    }
}

/// An error ends the session.
pub type Outcome = Result<(), Disconnect>;

impl Session {
    /// Starts the session with what the request offered.
    pub fn handle_open(&mut self, cx: &mut Context, opening: Opening) -> Outcome {
        self.run(cx, |session, cx| session.open(cx, opening))
    }

    pub fn handle_message(&mut self, cx: &mut Context, message: Vec<u8>) -> Outcome {
        let charge = self.budget(cx).charge(message.capacity());
        self.run_in_turn(cx, move |session, cx| {
            drop(charge);
            match cx.format {
                Format::Notify => session.read_token_message(cx, message),
                Format::Unidirectional => session.read_connect_request(cx, message),
                Format::Json | Format::Protobuf => session.read_commands(cx, message),
            }
        })
    }

    /// Goes on with the work that was sent away.
    pub fn handle_step(&mut self, cx: &mut Context, step: Step) -> Outcome {
        self.state.remove(State::BUSY);
        self.run(cx, step)
    }

    /// Gives up all that the session holds.
    pub fn handle_close(&mut self, cx: &mut Context) {
        self.leave_all(cx);
        *self = Self::default();
    }

    pub fn is_busy(&self) -> bool {
        self.state.contains(State::BUSY)
    }

    pub fn has_frame_pings(&self) -> bool {
        self.state.contains(State::FRAME_PINGS)
    }

    /// Keeps `permit` until the session ends.
    pub fn hold(&mut self, permit: Permit) {
        self.rare_mut().permits.push(permit);
    }

    fn is_admitted(&self) -> bool {
        self.state.contains(State::ADMITTED)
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
            *extras =
                Extras::General(General { subscriptions: [only].into(), ..General::default() });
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
        let Self {
            permits,
            charges,
            info,
            meta,
            channel_info,
            headers,
            header_user,
            request,
            cursor,
            waiting,
            held,
            reprieves,
        } = self;
        [
            permits.len(),
            charges.len(),
            info.len(),
            meta.len(),
            channel_info.len(),
            header_user.len(),
            waiting.len(),
            held.len(),
            reprieves.len(),
        ]
        .iter()
        .all(|&length| length == 0)
            && headers.is_empty()
            && request.is_none()
            && cursor.is_none()
    }
}
