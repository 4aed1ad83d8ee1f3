//! Finding out who a client is.

use super::admit::Authority;
use super::sequence::Pending;
use super::{
    BackendResult, Call, ConnectRequest, Context, Details, Flow, Phase, Session, Status, TokenKind,
    Verified, WebhookCall,
};
use crate::{Claims, Cursor, Disconnect, Error, Fault, TokenError, headers, throttled};

/// What an HTTP request offers to start a session with.
#[derive(Default)]
pub struct Opening {
    pub sign_in: SignIn,
    pub details: Details,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum SignIn {
    /// By a message that the client has yet to send.
    #[default]
    Later,
    /// By the connect request in the details.
    Now,
    /// The client has no credentials, and no way to send any.
    Impossible,
}

impl Opening {
    /// The memory that it holds, apart from a token.
    pub fn footprint(&self) -> usize {
        let Details { request, cursor, headers, header_user, device, .. } = &self.details;
        let device = device.as_ref().map_or(0, |device| device.footprint());
        let request = request.as_ref().map_or(0, |request| request.footprint());
        let cursor = cursor.as_ref().map_or(0, Cursor::footprint);
        request + cursor + device + headers.footprint() + header_user.len()
    }
}

impl Session {
    pub fn handle_open(&mut self, cx: &mut Context, opening: Opening) -> Status {
        self.charge(cx, opening.footprint())?;
        let rare = self.rare_mut();
        rare.details = opening.details;
        let flow = match opening.sign_in {
            SignIn::Later => Ok(()),
            SignIn::Now => {
                let request = rare.details.request.take().unwrap_or_default();
                self.connect(cx, request)
            }
            SignIn::Impossible => Err(invalid_token(cx, "", "there is none")),
        };
        self.conclude(cx, flow)
    }

    /// Takes on the credentials with which the client began on another socket.
    pub fn handle_switch(&mut self, cx: &mut Context, details: Details) -> Status {
        let opening = Opening { details, ..Opening::default() };
        self.charge(cx, opening.footprint())?;
        let own = &mut self.rare_mut().details;
        *own = Details { device: own.device.take(), ..opening.details };
        Ok(())
    }

    pub(super) fn connect(&mut self, cx: &mut Context, mut request: Box<ConnectRequest>) -> Flow {
        if self.phase != Phase::New {
            let disconnect = match cx.profile.reconnects_after_second_connect {
                true => Disconnect::reconnect(),
                false => Disconnect::bad_request(),
            };
            return Err(disconnect.into());
        }
        self.phase = Phase::SigningIn;
        // The HTTP request may have had a token, for a client that connects by a message without one.
        if let Some(opened) = self.rare_mut().details.request.take() {
            request.backend_overrules_token = match request.token.is_empty() {
                true => opened.backend_overrules_token,
                // It may be a token of the site's own, which only the webhook can read.
                false => cx.options.connect_proxy().is_some(),
            };
            if request.token.is_empty() {
                request.token = opened.token;
            }
        }
        let emulated = request.headers.iter();
        let emulated = emulated.filter_map(|(name, value)| headers::pair(name, value.as_bytes()));
        self.rare_mut().details.headers.emulated = emulated.collect();
        match std::mem::take(&mut request.token) {
            token if token.is_empty() => self.ask_backend_who(cx, request),
            token => self.verify(cx, token, Pending::ConnectToken(request)),
        }
    }

    /// A token that comes as a message of its own.
    pub(super) fn take_token(&mut self, cx: &mut Context, token: String) -> Flow {
        if self.is_open() {
            return self.verify(cx, token, Pending::RenewalToken);
        }
        self.phase = Phase::SigningIn;
        let request = self.rare_mut().details.request.take().unwrap_or_default();
        self.verify(cx, token, Pending::ConnectToken(request))
    }

    pub(super) fn verify(&mut self, cx: &mut Context, token: String, pending: Pending) -> Flow {
        self.call(cx, Call::VerifyToken(TokenKind::Connection, token), pending)
    }

    pub(super) fn connect_by_token(
        &mut self,
        cx: &mut Context,
        verified: Verified,
        request: Box<ConnectRequest>,
    ) -> Flow {
        let is_refused = || match &verified {
            Ok(claims) => cx.shared.revocations.bars(claims, true, cx.now()),
            // If the token's keys cannot be fetched, the backend is not asked instead. It may know
            // nothing of this token, and its refusal would keep the client away for good.
            Err(error) => *error != TokenError::Unavailable,
        };
        if request.backend_overrules_token && is_refused() {
            return self.ask_backend_who(cx, request);
        }
        let mut claims =
            self.accept_token(cx, verified, Disconnect::invalid_token, Error::token_expired)?;
        let client = &cx.options.client;
        if claims.user.is_empty() && cx.profile.is_inbox {
            return Err(invalid_token(cx, "", "its sub is empty"));
        }
        if claims.user.is_empty() && client.disallow_anonymous_connection_tokens {
            return Err(Disconnect::permission_denied().into());
        }
        if client.insecure && !cx.profile.is_inbox {
            (claims.exp, claims.expire_at) = (None, None);
        }
        self.admit(cx, *claims, *request, Authority::Token)
    }

    pub(super) fn connect_by_backend(
        &mut self,
        cx: &mut Context,
        answer: BackendResult,
        request: ConnectRequest,
    ) -> Flow {
        let Some(answer) = answer? else { return self.connect_unverified(cx, request) };
        if !answer.claims.has_valid_names() {
            let client = cx.client_id();
            throttled!(warn, %client, "the connect webhook gave a user or a channel of an invalid length");
            return Err(Error::internal().into());
        }
        if answer.claims.user.is_empty() && cx.profile.is_inbox {
            return Err(Disconnect::invalid_token().into());
        }
        self.admit(cx, answer.claims, request, Authority::Backend)
    }

    /// Asks the backend who the client is, if there is one to ask.
    fn ask_backend_who(&mut self, cx: &mut Context, request: Box<ConnectRequest>) -> Flow {
        if self.rare_mut().details.headers.has_cookies_to_check(cx.options) {
            return self.ask_site(cx, request);
        }
        let Some(proxy) = cx.options.connect_proxy() else {
            return self.connect_unverified(cx, *request);
        };
        let call = WebhookCall {
            name: request.name.clone(),
            version: request.version.clone(),
            data: request.data.clone(),
            channels: request.channels.keys().cloned().collect(),
            ..WebhookCall::default()
        };
        self.call_webhook(cx, proxy, call, Pending::ConnectBackend(request))
    }

    /// Neither a token nor a backend has said who the client is.
    fn connect_unverified(&mut self, cx: &mut Context, request: ConnectRequest) -> Flow {
        let client = &cx.options.client;
        let user = match self.rare_mut().details.header_user.as_str() {
            _ if cx.profile.is_inbox => return Err(Disconnect::invalid_token().into()),
            _ if client.insecure || client.allow_anonymous_connect_without_token => "",
            "" => return Err(Disconnect::bad_request().into()),
            user => user,
        };
        let claims = Claims { user: user.into(), ..Claims::default() };
        self.admit(cx, claims, request, Authority::Nobody)
    }

    /// A token's claims, or else what the client is told.
    pub(super) fn accept_token<I: Into<Fault>, E: Into<Fault>>(
        &self,
        cx: &Context,
        verified: Verified,
        if_invalid: fn() -> I,
        if_expired: fn() -> E,
    ) -> Result<Box<Claims>, Fault> {
        verified.map_err(|error| {
            let (user, cause) = (self.user(cx), &error.to_string());
            match error {
                TokenError::Invalid(_) | TokenError::WrongType(_) => {
                    cx.refuse(&user, if_invalid(), cause)
                }
                TokenError::Expired(named) if user.is_empty() => {
                    cx.refuse(&named, if_expired(), cause)
                }
                TokenError::Expired(_) => cx.refuse(&user, if_expired(), cause),
                TokenError::Unavailable => cx.refuse(&user, Error::internal(), cause),
            }
        })
    }
}

/// Refuses a client whose token is missing, or verifies but is not for this client.
pub fn invalid_token(cx: &Context, user: &str, cause: &'static str) -> Fault {
    cx.refuse(user, Disconnect::invalid_token(), &TokenError::Invalid(cause).to_string())
}
