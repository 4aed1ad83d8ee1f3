//! Letting in a client whose identity is known: its first subscriptions, and its greeting.

use super::attach::{Attached, Joining};
use super::events::resync;
use super::expiry::Lapse;
use super::flow::Flow;
use super::resume::push_marked;
use super::{Context, Effect, Opening, Options, Session, State};
use crate::auth::Claims;
use crate::ops::throttled;
use crate::protocol::api::{Control, DisconnectUser};
use crate::protocol::{
    ChannelName, ConnectPush, ConnectRequest, ConnectResult, Disconnect, Error, Fault, Format,
    Framing, Push, PushBody, ReplyBody,
};

/// Who vouches for a client.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Token,
    Backend,
    Nobody,
}

impl Session {
    pub(super) fn admit(
        &mut self,
        cx: &mut Context,
        mut claims: Box<Claims>,
        request: ConnectRequest,
        source: Source,
    ) -> Flow {
        let client = &cx.settings.config.client;
        let lapse = Lapse::of(claims.expiry(), cx.now())?;
        // Its first message may hold any amount of work, and has been read already.
        if cx.debts.is_far_behind(&cx.node.hub.hash(&claims.user)) {
            return Err(Disconnect::too_many_requests().into());
        }
        let personal = cx.settings.personal_channel(&claims.user);
        let has_personal =
            client.subscribe_to_user_personal_channel.enabled || cx.format == Format::Notify;
        let has_personal = has_personal && !claims.user.is_empty();
        let mut joinings =
            gather(cx, &mut claims, request, has_personal.then_some(&personal), source)?;
        // A poll that goes on from its cursor is not a new connection, as its client sees it.
        let is_sequel = self.apply_cursor(cx, &mut joinings)? && cx.framing == Framing::Poll;
        if client.user_connection_limit > 0 && !claims.user.is_empty() {
            let permit =
                cx.node.limits.tally.take_for_user(&claims.user, client.user_connection_limit);
            self.hold(permit.ok_or_else(Disconnect::connection_limit)?);
        }

        if let Some(rare) = self.existing_rare_mut() {
            rare.header_user = String::new();
            rare.headers.keep_for(cx.settings.config.later_proxies());
        }
        self.extend(cx, &claims, lapse);
        self.gaps_known = cx.node.hub.gaps() as u16;
        self.identify(cx, &personal, joinings.iter().any(|joining| joining.channel == personal));
        self.take_identity(cx, &claims, source == Source::Token)?;
        let single = has_personal && client.subscribe_to_user_personal_channel.single_connection;

        let enter = move |session: &mut Self, cx: &mut Context| {
            session.attach(cx, joinings, move |session, cx, attached: Result<Attached, Error>| {
                let attached = attached.inspect_err(|_| session.leave_all(cx))?;
                session.state.insert(State::ADMITTED);
                cx.effects.push(Effect::Admit);
                session.greet(cx, attached, *claims, lapse, is_sequel);
                Ok(())
            })
        };
        if !single {
            return enter(self, cx);
        }
        // Before the greeting, or the command could reach a connection that the user opens next.
        let closing = self.close_others(cx, personal.into());
        self.after(cx, closing, |session, cx, ()| enter(session, cx))
    }

    /// Tells the client that it is in.
    fn greet(
        &mut self,
        cx: &mut Context,
        mut attached: Attached,
        claims: Claims,
        lapse: Lapse,
        is_sequel: bool,
    ) {
        let config = &cx.settings.config;
        let (client, version) = (cx.client_id(), env!("CARGO_PKG_VERSION").to_owned());
        // Where the backend is asked about expiry, the client has nothing to do about it.
        let ttl = if config.refresh_proxy().is_some() { 0 } else { lapse.ttl };
        let ping = config.client.ping_interval.as_secs_f64().ceil() as u32;
        let time = if config.client.connect_include_server_time {
            cx.unix_now.as_millis() as i64
        } else {
            0
        };
        let (data, expires) = (claims.data, ttl > 0);
        if cx.format.has_replies() {
            let (subs, pong) = (attached.into_iter().collect(), !self.has_frame_pings());
            let ping = if pong { ping } else { 0 };
            let result = ConnectResult {
                client,
                version,
                expires,
                ttl,
                data,
                subs,
                ping,
                pong,
                time,
                ..ConnectResult::default()
            };
            // Commands that come apart from the stream name it by these two.
            let result = match cx.framing.is_websocket() {
                true => result,
                false => {
                    let session = cx.session_id();
                    ConnectResult { node: cx.node.tickets.issue(&session), session, ..result }
                }
            };
            let _ = cx.reply(ReplyBody::Connect(Box::new(result)));
            return;
        }

        let plain = cx.format == Format::Notify;
        let unrecovered =
            attached.iter().any(|(_, result)| result.was_recovering && !result.recovered);
        let mut cursor = self.cursor_before(cx, &attached);
        let replay = if plain { take_replay(&mut attached) } else { Vec::new() };
        let (subs, session) =
            (attached.into_iter().collect(), if plain { String::new() } else { cx.session_id() });
        if !is_sequel {
            let user = if plain { self.user(cx).into() } else { String::new() };
            let connect = ConnectPush {
                client,
                version,
                data,
                subs,
                expires,
                ttl,
                ping,
                session,
                time,
                user,
            };
            push_marked(cx, &mut cursor, PushBody::Connect(Box::new(connect)).into());
        }
        if plain && unrecovered {
            resync(cx, "history");
        }
        replay.into_iter().for_each(|push| push_marked(cx, &mut cursor, push));
    }

    fn close_others(&self, cx: &Context, personal: String) -> impl Future<Output = ()> + use<> {
        let control = Control::Disconnect(DisconnectUser {
            user: self.user(cx).into(),
            disconnect: Some(Box::new(Disconnect::connection_limit())),
            whitelist: vec![cx.client_id()],
            ..DisconnectUser::default()
        });
        let engine = cx.node.engine.clone();
        async move { _ = engine.control(&personal, control).await }
    }
}

/// Takes the recovered publications out of the results, as ordinary pushes.
pub(super) fn take_replay(attached: &mut Attached) -> Vec<Push> {
    let pushes = attached.iter_mut().flat_map(|(channel, result)| {
        result
            .publications
            .drain(..)
            .map(|publication| Push::new(channel.as_str(), PushBody::Pub(publication)))
    });
    pushes.collect()
}

/// The subscriptions that a connection starts with.
fn gather(
    cx: &Context,
    claims: &mut Claims,
    mut request: ConnectRequest,
    personal: Option<&ChannelName>,
    source: Source,
) -> Result<Vec<Joining>, Fault> {
    let from_token = if source == Source::Token { Options::FROM_TOKEN } else { Options::empty() };
    let mut wanted: Vec<_> =
        claims.take_channels().into_iter().map(|(name, grant)| (name, grant, from_token)).collect();
    if let Some(personal) = personal {
        if let Some(position) = request.subs.remove(Opening::PERSONAL) {
            request.subs.insert(personal.to_string(), position);
        }
        match wanted.iter_mut().find(|(name, ..)| name == personal) {
            // It does not depend on the token, even if the token names it.
            Some((_, _, options)) => *options = Options::empty(),
            None => wanted.push((personal.to_string(), Claims::default(), Options::empty())),
        }
    }
    let limit = cx.settings.config.client.channel_limit;
    if source != Source::Backend && cx.format != Format::Notify {
        for name in request.subs.keys() {
            let open = super::permission::is_open(cx.settings, name, &claims.user)
                .map_err(|_| Disconnect::bad_request())?;
            if open && wanted.len() <= limit && wanted.iter().all(|(other, ..)| other != name) {
                wanted.push((name.clone(), Claims::default(), Options::empty()));
            }
        }
    }
    if wanted.len() > limit && source == Source::Backend {
        throttled!(warn, "the connect webhook gave more channels than client.channel_limit");
        return Err(Error::internal().into());
    }
    if wanted.len() > limit {
        return Err(Disconnect::channel_limit().into());
    }
    let joining = |(name, grant, options): (String, Claims, Options)| {
        let resume = request.subs.remove(&name).map(Box::new);
        Joining::server_side(cx, name, grant, resume, options)
    };
    Ok(wanted.into_iter().map(joining).collect::<Result<_, Error>>()?)
}
