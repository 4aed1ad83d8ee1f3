//! Finding out who a client is.

use http::{HeaderValue, header};
use serde::Deserialize;

use super::admit::Source;
use super::check::check;
use super::flow::{CALL_BYTES, Flow};
use super::tokens::{self, Kind, Verified};
use super::{Context, Session, State, charges};
use crate::auth::{Claims, TokenError};
use crate::limit::Charge;
use crate::ops::throttled;
use crate::protocol::{ConnectRequest, Cursor, Disconnect, Error, Format, from_json_object};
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

    /// The memory that it takes, apart from a token.
    pub fn footprint(&self) -> usize {
        let request = self.request.as_ref().map_or(0, |request| request.footprint());
        let cursor = self.cursor.as_ref().map_or(0, Cursor::footprint);
        request + cursor + self.headers.footprint() + self.user.len()
    }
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

impl Session {
    pub(super) fn open(&mut self, cx: &mut Context, opening: Opening) -> Flow {
        self.charge(cx, opening.footprint())?;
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
                    // A backend that goes by other cookies would turn an outage into a refusal.
                    let is_unchecked = matches!(verified, Err(TokenError::Unavailable));
                    match is_unchecked || verified.as_deref().is_ok_and(stands) {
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
        let (bytes, budget) = (message.len(), self.budget(cx));
        let parse = move || {
            let request: ConnectRequest =
                from_json_object(&message).map_err(|_| Disconnect::bad_request())?;
            Ok((charges::take(&budget, false, request.footprint())?, request))
        };
        self.compute(cx, bytes, parse, |session, cx, parsed: Result<(Charge, _), Disconnect>| {
            let (charge, request) = parsed?;
            session.rare_mut().charges.push(charge.into());
            session.connect(cx, request)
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
            self.charge(cx, CALL_BYTES)?;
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
}
