//! Finding out who a client is, and letting it in.

use http::{HeaderValue, header};
use serde::Deserialize;

use super::attach::{Attached, Joining};
use super::check::check;
use super::events::resync;
use super::expiry::Lapse;
use super::flow::Flow;
use super::resume::push_marked;
use super::tokens::{self, Kind, Verified};
use super::{Context, Effect, Options, Session, State};
use crate::auth::Claims;
use crate::ops::throttled;
use crate::protocol::api::{Control, DisconnectUser};
use crate::protocol::{
    ChannelName, ConnectPush, ConnectRequest, ConnectResult, Cursor, Disconnect, Error, Fault,
    Format, Framing, Push, PushBody, ReplyBody, from_json_object,
};
use crate::webhook::{self, Headers, Question};

/// What an HTTP request offers to start a session with.
#[derive(Default)]
pub struct Opening {
    /// A unidirectional client's request, where it came in the URL or the body.
    pub request: Option<Box<ConnectRequest>>,
    pub credentials: Credentials,
    pub cursor: Option<Cursor>,
    /// Those that some webhook lists.
    pub headers: Headers,
    /// From the header that `client.user_id_http_header` names.
    pub user: String,
    pub frame_pings: bool,
}

impl Opening {
    /// Stands for the personal channel in a request's `subs`, before the user is known.
    pub const PERSONAL: &str = "";
}

/// How a `/notify` request says who it is from.
#[derive(Default)]
pub enum Credentials {
    Token(String),
    /// A token that the backend may overrule, since the cookie may be a stale one.
    Cookie(String),
    /// The backend may know, if there is one to ask.
    #[default]
    None,
    FirstMessage,
}

/// Who vouches for a client.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Token,
    Backend,
    Nobody,
}

impl Session {
    pub(super) fn open(&mut self, cx: &mut Context, opening: Opening) -> Flow {
        let Opening { request, credentials, cursor, headers, user, frame_pings } = opening;
        self.state.set(State::FRAME_PINGS, frame_pings);
        if !headers.is_empty() || !user.is_empty() {
            (self.rare_mut().headers, self.rare_mut().header_user) = (headers, user);
        }
        if cursor.is_some() {
            self.rare_mut().cursor = cursor;
        }
        if cx.format != Format::Notify {
            return request.map_or(Ok(()), |request| self.connect(cx, *request));
        }

        let has_backend =
            cx.settings.config.connect_proxy().is_some() || !self.cookies_to_check(cx).is_empty();
        let mut request = request.map(|request| *request).unwrap_or_default();
        match credentials {
            Credentials::Cookie(token) if has_backend => {
                self.state.insert(State::GREETED);
                return self.verify(cx, token, Kind::Connection, move |session, cx, verified| {
                    let stands =
                        |claims: &Claims| !cx.node.revocations.bars(claims, true, cx.now());
                    match verified.as_deref().is_ok_and(stands) {
                        true => session.connect_by_token(cx, verified, request),
                        false => session.connect_by_backend(cx, request),
                    }
                });
            }
            Credentials::Token(token) | Credentials::Cookie(token) => request.token = token,
            Credentials::None if has_backend || !request.token.is_empty() => {}
            _ if !cx.framing.is_websocket() => return Err(tokens::misdirected("there is none")),
            Credentials::None | Credentials::FirstMessage => {
                // The positions to resume from wait with the session for the token.
                if !request.subs.is_empty() {
                    self.rare_mut().request = Some(Box::new(request));
                }
                return Ok(());
            }
        }
        self.connect(cx, request)
    }

    /// The one message that a `/notify` client may send.
    pub(super) fn read_token_message(&mut self, cx: &mut Context, message: Vec<u8>) -> Flow {
        #[derive(Deserialize)]
        struct Message {
            token: String,
        }
        let (bytes, parse) = (message.len(), move || from_json_object::<Message>(&message).ok());
        self.compute(cx, bytes, parse, |session, cx, message: Option<Message>| {
            let Message { token } = message.ok_or_else(Disconnect::bad_request)?;
            if session.is_admitted() {
                return session.verify(cx, token, Kind::Connection, Self::renew);
            }
            let request = session
                .existing_rare_mut()
                .and_then(|rare| rare.request.take())
                .unwrap_or_default();
            session.verify(cx, token, Kind::Connection, |session, cx, verified| {
                session.connect_by_token(cx, verified, *request)
            })
        })
    }

    /// A unidirectional client's first message. Any later one is discarded.
    pub(super) fn read_connect_request(&mut self, cx: &mut Context, message: Vec<u8>) -> Flow {
        if self.state.contains(State::GREETED) {
            return Ok(());
        }
        let (bytes, parse) = (message.len(), move || from_json_object(&message).ok());
        self.compute(cx, bytes, parse, |session, cx, request: Option<ConnectRequest>| {
            session.connect(cx, request.ok_or_else(Disconnect::bad_request)?)
        })
    }

    pub(super) fn connect(&mut self, cx: &mut Context, mut request: ConnectRequest) -> Flow {
        if self.state.contains(State::GREETED) {
            return Err(Disconnect::bad_request().into());
        }
        self.state.insert(State::GREETED);
        let emulated = request
            .headers
            .iter()
            .filter_map(|(name, value)| webhook::pair(name, value.as_bytes()));
        let emulated: Vec<_> = emulated.collect();
        if !emulated.is_empty() {
            self.rare_mut().headers.emulated = emulated;
        }
        match std::mem::take(&mut request.token) {
            token if token.is_empty() => self.connect_by_backend(cx, request),
            token => self.verify(cx, token, Kind::Connection, |session, cx, verified| {
                session.connect_by_token(cx, verified, request)
            }),
        }
    }

    fn connect_by_token(
        &mut self,
        cx: &mut Context,
        verified: Verified,
        request: ConnectRequest,
    ) -> Flow {
        let mut claims =
            verified.map_err(|error| tokens::on_first_use(error, Disconnect::invalid_token()))?;
        let client = &cx.settings.config.client;
        match cx.format {
            Format::Notify if claims.user.is_empty() => {
                return Err(tokens::misdirected("its sub is empty"));
            }
            _ if claims.user.is_empty() && client.disallow_anonymous_connection_tokens => {
                return Err(Disconnect::permission_denied().into());
            }
            Format::Notify => {}
            _ if client.insecure => (claims.exp, claims.expire_at) = (None, None),
            _ => {}
        }
        self.admit(cx, claims, request, Source::Token)
    }

    fn connect_by_backend(&mut self, cx: &mut Context, request: ConnectRequest) -> Flow {
        if let cookies @ [_, ..] = &self.cookies_to_check(cx)[..] {
            let checked = check(cx.node.clone(), cx.settings.clone(), cookies.to_vec());
            return self.after(cx, checked, |session, cx, claims: Result<_, Disconnect>| {
                session.admit(cx, claims?, request, Source::Backend)
            });
        }
        let Some(proxy) = cx.settings.config.connect_proxy() else {
            return self.connect_unvouched(cx, request);
        };
        let question = Question {
            name: request.name.clone(),
            version: request.version.clone(),
            data: request.data.clone(),
            channels: request
                .subs
                .keys()
                .filter(|name| *name != Opening::PERSONAL)
                .cloned()
                .collect(),
            ..Question::default()
        };
        self.ask(cx, proxy, question, |session, cx, outcome: Result<webhook::Outcome, Error>| {
            let Some(answer) = outcome?? else { return session.connect_unvouched(cx, request) };
            if !tokens::has_sound_names(&answer.claims) {
                throttled!(
                    warn,
                    "the connect webhook gave a user or a channel of a length that is not allowed"
                );
                return Err(Error::internal().into());
            }
            if cx.format == Format::Notify && answer.claims.user.is_empty() {
                return Err(Disconnect::invalid_token().into());
            }
            session.admit(cx, Box::new(answer.claims), request, Source::Backend)
        })
    }

    /// The request's cookies, if there is a session check to show them to.
    fn cookies_to_check(&self, cx: &Context) -> Vec<HeaderValue> {
        let is_on = !cx.settings.config.client.session_check.url.is_empty();
        let headers = self.rare().filter(|_| is_on).into_iter().flat_map(|rare| &rare.headers.real);
        headers.filter(|(name, _)| name == header::COOKIE).map(|(_, value)| value.clone()).collect()
    }

    fn connect_unvouched(&mut self, cx: &mut Context, request: ConnectRequest) -> Flow {
        let client = &cx.settings.config.client;
        let user =
            match self.rare().map(|rare| rare.header_user.as_str()).filter(|user| !user.is_empty())
            {
                _ if cx.format == Format::Notify => return Err(Disconnect::invalid_token().into()),
                _ if client.insecure || client.allow_anonymous_connect_without_token => "",
                Some(user) => user,
                None => return Err(Disconnect::bad_request().into()),
            };
        self.admit(
            cx,
            Box::new(Claims { user: user.into(), ..Claims::default() }),
            request,
            Source::Nobody,
        )
    }

    fn admit(
        &mut self,
        cx: &mut Context,
        mut claims: Box<Claims>,
        request: ConnectRequest,
        source: Source,
    ) -> Flow {
        let client = &cx.settings.config.client;
        let lapse = Lapse::of(claims.expiry(), cx.now())?;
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

        self.attach(cx, joinings, move |session, cx, attached: Result<Attached, Error>| {
            let attached = attached.inspect_err(|_| session.leave_all(cx))?;
            session.state.insert(State::ADMITTED);
            cx.effects.push(Effect::Admit);
            session.greet(cx, attached, *claims, lapse, is_sequel);
            if single { session.close_others(cx, personal.into()) } else { Ok(()) }
        })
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
                    ConnectResult { session: cx.session_id(), node: cx.node.uid.clone(), ..result }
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
            let connect =
                ConnectPush { client, version, data, subs, expires, ttl, ping, session, time };
            push_marked(cx, &mut cursor, PushBody::Connect(Box::new(connect)).into());
        }
        if plain && unrecovered {
            resync(cx, "history");
        }
        replay.into_iter().for_each(|push| push_marked(cx, &mut cursor, push));
    }

    fn close_others(&mut self, cx: &mut Context, personal: String) -> Flow {
        let control = Control::Disconnect(DisconnectUser {
            user: self.user(cx).into(),
            disconnect: Some(Box::new(Disconnect::connection_limit())),
            whitelist: vec![cx.client_id()],
            ..DisconnectUser::default()
        });
        let engine = cx.node.engine.clone();
        self.after(cx, async move { engine.control(&personal, control).await }, |_, _, _| Ok(()))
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
    if wanted.len() > limit {
        return Err(Disconnect::channel_limit().into());
    }
    let joining = |(name, grant, options): (String, Claims, Options)| {
        let resume = request.subs.remove(&name).map(Box::new);
        Joining::server_side(cx, name, grant, resume, options)
    };
    Ok(wanted.into_iter().map(joining).collect::<Result<_, Error>>()?)
}
