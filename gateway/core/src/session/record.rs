//! What a session leaves behind for others: entries in the journal, lines in the log, and receipts.

use tracing::Level;

use super::{Context, Effect, Session, SubscribeRequest};
use crate::journal::{Entry, Kind};
use crate::{EventId, Fault, Publication, Receipt, channel_digest, throttled};

impl Session {
    /// The client says that it has had these events.
    pub fn acknowledge(&self, cx: &mut Context, events: Vec<EventId>) {
        cx.spend((events.len() / IDS_PER_WORK) as u32);
        let names = self.subscriptions().map(|found| cx.shared.hub.name(found.channel()));
        let own_room = cx.profile.has_rooms.then(|| cx.client_id().into());
        let channels = names.chain(own_room).map(|name| channel_digest(&name)).collect();
        let client = Some(cx.shared.ids.client_id(cx.id));
        let receipt = Receipt { events, channels, user: self.user(cx), client };
        cx.effects.push(Effect::Acknowledge(receipt.into()));
    }

    /// An event has been queued on the client's socket.
    pub fn record_written(&self, cx: &Context, channel: &str, publication: &Publication) {
        let (user, event, offset) = (self.user(cx), publication.id, publication.offset);
        let client = Some(cx.shared.ids.client_id(cx.id));
        let entry = Entry { client, event, offset, ..Entry::new(Kind::Written) };
        let is_own = cx.options.owner(channel) == Some(&user);
        cx.shared.journal.add(&user, if is_own { entry } else { entry.in_channel(channel) });
    }

    /// The connection ends. `code` is zero unless the client is given one.
    pub fn record_close(&self, cx: &Context, code: u32, reason: &str) {
        if self.is_open() || tracing::enabled!(Level::DEBUG) {
            self.note(cx, || Entry::new(Kind::Closed).because(code, reason));
        }
    }

    pub(super) fn note(&self, cx: &Context, entry: impl FnOnce() -> Entry) {
        if cx.is_recording() {
            cx.note(&if self.is_open() { self.user(cx) } else { Default::default() }, entry());
        }
    }
}

/// Returns what adds a subscribe's channel to the cause of its error, if anyone will read that.
pub fn naming_channel(
    cx: &Context,
    request: &SubscribeRequest,
) -> impl FnOnce(Fault) -> Fault + use<> {
    let channel = cx.is_recording().then(|| request.channel.clone());
    move |fault| match (channel, &fault) {
        (Some(channel), Fault::Error(error)) => {
            error.clone().because(format!("{}, for a subscribe to {channel}", fault.cause())).into()
        }
        _ => fault,
    }
}

impl Context<'_> {
    pub(super) fn is_recording(&self) -> bool {
        self.shared.journal.is_on() || tracing::enabled!(Level::DEBUG)
    }

    /// Puts an entry in the journal, and in the log at the debug level.
    pub(super) fn note(&self, user: &str, entry: Entry) {
        let (client, code, reason) =
            (self.shared.ids.client_id(self.id), entry.code, entry.reason());
        let what = match entry.kind {
            Kind::Connected => "a client has connected",
            Kind::Closed => "a client is gone",
            Kind::Resync => "told a client of a gap",
            _ => "refused a client's request",
        };
        let (code, reason) = ((code > 0).then_some(code), if_any(reason));
        tracing::debug!(user = if_any(user), %client, code, reason, "{what}");
        self.shared.journal.add(user, Entry { client: Some(client), ..entry });
    }

    /// Records that a client's credentials will not do, and returns `fault`. `user` is empty unless
    /// something that we trust has named her, so that nobody can write in another's journal.
    pub(super) fn refuse(&self, user: &str, fault: impl Into<Fault>, cause: &str) -> Fault {
        let (client, fault) = (self.shared.ids.client_id(self.id), fault.into());
        let code = self.code_of(&fault);
        throttled!(info, user = if_any(user), %client, code, "refused a client: {cause}");
        let entry = Entry { client: Some(client), ..Entry::new(Kind::Refused) };
        self.shared.journal.add(user, entry.because(code, cause));
        fault
    }
}

/// A log line leaves out a field that is `None`.
fn if_any(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// Looking up so many ids costs about as much as a plain request.
const IDS_PER_WORK: usize = 10;
