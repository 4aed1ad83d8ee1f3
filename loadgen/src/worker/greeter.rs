//! What a client says first: who it is, and where it left off.

use std::collections::HashMap;

use serde_json::json;
use url::{Position, form_urlencoded};
use ws_codec::{ClientHandshake, Opcode};

use super::dial::{Destination, Directions};
use super::session::{Place, frame};
use crate::protocol::Protocol;

pub struct Greeter {
    pub directions: Directions,
    /// By user. A private key takes about a millisecond to sign, which would slow a storm down.
    kept_tokens: HashMap<u32, String>,
}

/// One user's.
pub struct Credentials {
    /// Empty if it is in a cookie, or there is none.
    pub token: String,
    pub headers: Vec<(String, String)>,
}

impl Greeter {
    pub fn new(directions: Directions) -> Self {
        Self { directions, kept_tokens: HashMap::new() }
    }

    pub fn credentials(&mut self, user: u32) -> Credentials {
        let token = self.token(user);
        let Directions { sign_in, names, .. } = &self.directions;
        let mut headers = sign_in.headers.clone();
        let cookie = sign_in.cookie(user, &names.accounts.id(user), &token);
        let token = if cookie.is_some() { String::new() } else { token };
        headers.extend(cookie.map(|cookie| ("Cookie".into(), cookie)));
        Credentials { token, headers }
    }

    /// The HTTP request that opens the connection.
    pub fn request(
        &mut self,
        user: u32,
        destination: &Destination,
        place: Option<&Place>,
        handshake: &ClientHandshake,
    ) -> Vec<u8> {
        let Credentials { token, mut headers } = self.credentials(user);
        let Directions { names, conduct, .. } = &self.directions;
        let id: String =
            form_urlencoded::byte_serialize(names.accounts.id(user).as_bytes()).collect();
        let given = destination.url.query().unwrap_or_default().replace("{user}", &id);
        let mut query = form_urlencoded::Serializer::for_suffix(given, 0);
        match conduct.protocol {
            Protocol::Centrifugo => {}
            Protocol::SocketIo => {
                _ = query.extend_pairs([("EIO", "4"), ("transport", "websocket")])
            }
            _ => _ = query.extend_pairs((!token.is_empty()).then_some(("token", token))),
        }
        match place.map(|place| (place, conduct.protocol)) {
            Some((Place { mark: Some(id), .. }, Protocol::Sse)) => {
                headers.push(("Last-Event-ID".into(), id.clone()));
            }
            Some((Place { positions, .. }, Protocol::Notify)) if !positions.is_empty() => {
                query.append_pair("cf_connect", &json!({"subs": positions}).to_string());
            }
            _ => {}
        }
        let (path, query) =
            (&destination.url[Position::BeforePath..Position::AfterPath], query.finish());
        let target = if query.is_empty() { path.into() } else { format!("{path}?{query}") };
        let headers: Vec<_> = headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        if conduct.protocol == Protocol::Sse {
            let usual = [("Host", destination.host()), ("Accept", "text/event-stream")];
            let lines =
                usual.iter().chain(&headers).map(|(name, value)| format!("{name}: {value}\r\n"));
            return format!("GET {target} HTTP/1.1\r\n{}\r\n", lines.collect::<String>()).into();
        }
        let mut request = Vec::with_capacity(512);
        handshake.write_request(destination.host(), &target, &headers, &mut request);
        request
    }

    /// The first frame, in a protocol that signs in by a message.
    pub fn hello(&mut self, user: u32, place: Option<&Place>) -> Vec<u8> {
        let (token, place) = (self.credentials(user).token, place.cloned().unwrap_or_default());
        let mut hello = if token.is_empty() { json!({}) } else { json!({"token": token}) };
        let message = if self.directions.conduct.protocol == Protocol::SocketIo {
            if let Some(session) = place.session {
                (hello["pid"], hello["offset"]) = (session.into(), place.mark.into());
            }
            format!("40{hello}")
        } else {
            if !place.positions.is_empty() {
                hello["subs"] = json!(place.positions);
            }
            json!({"id": 1, "connect": hello}).to_string()
        };
        frame(Opcode::Text, message.as_bytes())
    }

    fn token(&mut self, user: u32) -> String {
        let Directions { sign_in, names, conduct, .. } = &self.directions;
        let kept = self.kept_tokens.get(&user).map(String::as_str).or(names.accounts.token(user));
        let (None, Some(signer)) = (kept, &sign_in.signer) else {
            return kept.unwrap_or_default().into();
        };
        let mut channels = self.directions.channels(user);
        // In the other protocols, every client is put in its personal channel.
        if conduct.protocol != Protocol::Centrifugo {
            channels.remove(0);
        }
        let token = signer.sign(&names.accounts.id(user), channels);
        let token = token.expect("the plan's check has signed with it");
        if signer.has_private_key() {
            self.kept_tokens.insert(user, token.clone());
        }
        token
    }
}
