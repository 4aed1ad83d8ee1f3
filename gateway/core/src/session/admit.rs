//! Letting in a client whose identity is known: its first subscriptions, and its greeting.

use super::cursors::{apply_cursor, send_with_cursor, take_missed};
use super::gaps::GapsTold;
use super::join::Purpose;
use super::new_subscription::NewSubscription;
use super::permission::ChannelAccess;
use super::sequence::Pending;
use super::{
    Call, ConnectRequest, Connected, Context, CursorUse, Effect, Expiry, Flags, Flow, GapCause,
    Joined, Message, Phase, Recovery, Session,
};
use crate::journal::{Details, Entry, Kind};
use crate::{
    Claims, Disconnect, Error, Fault, Logout, Payload, Receipt, UserCommand, channel_digest,
    shortened, throttled,
};

/// What established the client's identity.
#[derive(Clone, Copy, PartialEq)]
pub enum Authority {
    Token,
    /// The connect webhook.
    Backend,
    /// The session check.
    Site,
    Nobody,
}

/// What is left to do for a client that may come in.
pub struct Admission {
    subscriptions: Vec<NewSubscription>,
    greeting: Greeting,
}

pub struct Greeting {
    user: String,
    data: Payload,
    device: Option<Box<Details>>,
    /// A poll that goes on from its cursor is not a new connection, as its client sees it.
    is_continued_poll: bool,
    /// What the client calls its earlier session.
    earlier: Option<String>,
    /// Its earlier session had other channels.
    has_other_channels: bool,
}

impl Session {
    pub(super) fn admit(
        &mut self,
        cx: &mut Context,
        mut claims: Claims,
        mut request: ConnectRequest,
        authority: Authority,
    ) -> Flow {
        let (client, shared, user) = (&cx.options.client, cx.shared, claims.user.clone());
        let expiry = Expiry::of(&claims, cx.now())
            .map_err(|error| cx.refuse(&user, error, "its grant has expired"))?;
        // A client's first message is read before its user is known, and may hold any amount of
        // work. So a user who is far over the rate is refused here, since pausing would be too
        // late.
        if cx.usage.is_far_behind(&shared.hub.hash(&claims.user)) {
            let cause = "the user is far over limits.user_message_rate";
            return Err(cx.refuse(&user, Disconnect::too_many_requests(), cause));
        }
        let personal = cx.options.personal_channel(&claims.user);
        if let Some(events) = request.receipts.take() {
            self.check_revocation(cx, &claims, authority == Authority::Token)?;
            let granted = claims.take_channels().into_keys().map(|name| channel_digest(&name));
            let channels = granted.chain([channel_digest(&personal)]).collect();
            let receipt = Receipt { events, channels, user, client: None };
            cx.effects.extend([Effect::Acknowledge(receipt.into()), Effect::Finish]);
            return Ok(());
        }
        let has_personal = client.subscribe_to_user_personal_channel.enabled || cx.profile.is_inbox;
        let automatic = (has_personal && !claims.user.is_empty()).then_some(personal.as_str());
        let (earlier, cursor) = request.earlier.take().unzip();
        let cursor = cursor.or(self.rare_mut().details.cursor.take());
        let mut subscriptions = first_subscriptions(cx, &mut claims, request, automatic, authority)
            .map_err(|fault| cx.refuse(&user, fault.clone(), fault.cause()))?;
        let has_whole_cursor = apply_cursor(cx, cursor, &mut subscriptions)?;
        if client.user_connection_limit > 0 && !claims.user.is_empty() {
            let permit =
                shared.limits.tally.take_for_user(&claims.user, client.user_connection_limit);
            let cause = "the user is at client.user_connection_limit";
            self.hold(
                permit.ok_or_else(|| cx.refuse(&user, Disconnect::connection_limit(), cause))?,
            );
        }

        let details = &mut self.rare_mut().details;
        details.header_user = String::new();
        let mut device = details.device.take();
        if let Some(device) = device.as_mut().filter(|_| !claims.is_sid_secret) {
            device.sid = shortened(&claims.sid).into();
        }
        details.headers.keep_for_later(cx.options);
        self.extend(cx, &claims, expiry);
        self.gaps_told = GapsTold::all(shared.hub.gaps());
        self.identify(cx, &personal, subscriptions.iter().any(|new| new.channel == personal));
        self.check_revocation(cx, &claims, authority == Authority::Token)?;

        let is_continued_poll = has_whole_cursor && cx.profile.cursor == CursorUse::BetweenPolls;
        let has_other_channels = earlier.is_some() && !has_whole_cursor;
        let greeting = Greeting {
            user: claims.user.into(),
            data: claims.data,
            device,
            is_continued_poll,
            earlier,
            has_other_channels,
        };
        let admission = Admission { subscriptions, greeting };
        if automatic.is_none() || !client.subscribe_to_user_personal_channel.single_connection {
            return self.join_first_channels(cx, admission);
        }
        // The user's other connections are closed before the greeting. Sent later, the command
        // could also close a connection that the user opens next.
        let (reason, except) = (Disconnect::connection_limit(), vec![cx.client_id()]);
        let logout = Logout { reason, except, ..Logout::default() };
        let command = UserCommand::disconnect(admission.greeting.user.clone(), logout);
        let pending =
            Pending::OthersClosed { admission: admission.into(), has_seen_own_command: false };
        self.call(cx, Call::Command(command.into()), pending)
    }

    pub(super) fn join_first_channels(&mut self, cx: &mut Context, admission: Admission) -> Flow {
        self.join(cx, admission.subscriptions, Purpose::Admit(admission.greeting))
    }

    /// Tells the client that it is in.
    pub(super) fn greet(
        &mut self,
        cx: &mut Context,
        greeting: Greeting,
        mut subscriptions: Joined,
    ) {
        self.phase = Phase::Open;
        cx.effects.push(Effect::Admit);
        cx.shared.online.greet(&greeting.user);
        let (client, ids, as_events) =
            (&cx.options.client, &cx.shared.ids, cx.profile.always_recovers);
        let has_gap = greeting.has_other_channels
            || subscriptions.iter().any(|(_, made)| made.recovery == Recovery::Failed);
        let mut cursor = self.cursor_before(cx, &subscriptions);
        let missed = if as_events { take_missed(&mut subscriptions) } else { Vec::new() };
        if !greeting.is_continued_poll {
            if cx.is_recording() {
                let mut details = greeting.device.unwrap_or_default();
                details.transport = cx.profile.transport_title.into();
                cx.note(
                    &greeting.user,
                    Entry { details: Some(details), ..Entry::new(Kind::Connected) },
                );
            }
            let session = cx.profile.has_session_id.then(|| ids.session(cx.id));
            let connected = Connected {
                client: cx.client_id(),
                user: greeting.user,
                data: greeting.data,
                // Where the backend is asked about expiry, the client has nothing to do about it.
                ttl: cx.ttl(self.expiry).filter(|_| cx.options.refresh_proxy().is_none()),
                ping_interval: client.ping_interval,
                wants_pongs: client.wants_pongs(),
                server_time: client.connect_include_server_time.then_some(cx.unix_now),
                session: session.map(|session| (session.clone(), ids.ticket(&session))),
                subscriptions,
                cursor: cursor.clone(),
                recovered: greeting.earlier.filter(|_| !has_gap),
            };
            cx.effects.extend(cursor.clone().map(Effect::Cursor));
            let _ = cx.reply(Message::Connected(connected.into()));
        }
        if as_events && has_gap {
            self.resync(cx, GapCause::History);
        }
        send_with_cursor(cx, &mut cursor, missed);
    }
}

/// `personal` is the user's personal channel, if every connection is to be in it.
fn first_subscriptions(
    cx: &Context,
    claims: &mut Claims,
    mut request: ConnectRequest,
    personal: Option<&str>,
    authority: Authority,
) -> Result<Vec<NewSubscription>, Fault> {
    let is_renewed = matches!(authority, Authority::Token | Authority::Site);
    let flags = if is_renewed { Flags::GRANTED } else { Flags::empty() };
    let is_from_backend = matches!(authority, Authority::Backend | Authority::Site);
    // The grants are boxed, so that the list is small enough for the allocator's cache. Otherwise the
    // session's lasting allocations are cut from it once it is freed, and each client leaves a hole.
    let granted = claims.take_channels().into_iter();
    let mut wanted: Vec<_> = granted.map(|(name, grant)| (name, Box::new(grant), flags)).collect();
    if let Some(personal) = personal {
        if request.personal.is_some() {
            request.channels.insert(personal.into(), request.personal);
        }
        match wanted.iter_mut().find(|(name, ..)| name == personal) {
            // It does not depend on the token, even if the token names it.
            Some((_, _, flags)) => *flags = Flags::empty(),
            None => wanted.push((personal.into(), Box::default(), Flags::empty())),
        }
    }
    let limit = cx.options.client.channel_limit;
    if !is_from_backend && !cx.profile.is_inbox {
        for name in request.channels.keys() {
            cx.options.namespace(name).map_err(|_| Disconnect::bad_request())?;
            let access = ChannelAccess::new(cx.options, name, claims.user.clone());
            let open = access.is_ok_and(|access| access.may_join_on_connect());
            if open && wanted.len() <= limit && wanted.iter().all(|(other, ..)| other != name) {
                wanted.push((name.clone(), Box::default(), Flags::empty()));
            }
        }
    }
    if wanted.len() > limit && is_from_backend {
        let (user, client) = (&*claims.user, cx.client_id());
        throttled!(warn, user, %client, "the backend gave more channels than client.channel_limit");
        return Err(Error::internal().into());
    }
    if wanted.len() > limit {
        return Err(Disconnect::channel_limit().into());
    }
    let subscription = |(name, grant, flags): (String, Box<Claims>, Flags)| {
        let resume = request.channels.remove(&name).flatten();
        let wants_deltas = request.deltas.contains(&name) && !cx.profile.is_inbox;
        let mut new = NewSubscription::server_side(cx, name, *grant, flags)?;
        new.offer_deltas(cx, wants_deltas);
        Ok(new.resuming(resume))
    };
    Ok(wanted.into_iter().map(subscription).collect::<Result<_, Error>>()?)
}
