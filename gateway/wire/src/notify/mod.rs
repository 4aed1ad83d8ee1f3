//! `/notify`: one user's events over WebSocket, SSE or long polls, for a page with no SDK.
//!
//! Its messages have the shape of Centrifugo's pushes. All that a client can send is a token.

mod opening;

use doorbell_core::session::{
    CursorUse, GapPolicy, Message, Profile, Request, RequestId, Requests,
};
use doorbell_core::{Disconnect, Event, json};
use serde::{Deserialize, Serialize};

use crate::centrifugo::{Unidirectional, pushes};
use crate::http::{Arrival, Head, Refusal};
use crate::options::WebSocket;
use crate::schema::api;
use crate::{Endpoint, Format, Framing, Protocol};

pub struct Notify;

pub(crate) fn endpoint(request: &ws_codec::Request, path: &str) -> Option<Endpoint> {
    let wants_events = || request.list("accept").any(|kind| kind.starts_with(b"text/event-stream"));
    let framing = match path {
        "/notify" if request.header("upgrade").is_some() => Framing::WebSocket,
        "/notify" if wants_events() || request.method() == "OPTIONS" => Framing::Sse,
        "/notify" => Framing::WebSocket,
        "/notify/poll" => Framing::Poll,
        _ => return None,
    };
    Some(Endpoint::new(Format::Notify, framing, "GET, OPTIONS"))
}

impl Protocol for Notify {
    fn profile(&self, framing: Framing) -> Profile {
        Profile {
            is_inbox: true,
            // The client has no way to ask for recovery.
            always_recovers: true,
            on_gap: GapPolicy::Resync,
            cursor: match framing {
                Framing::Sse => CursorUse::WithEachEvent,
                Framing::Poll => CursorUse::BetweenPolls,
                _ => CursorUse::Never,
            },
            has_session_id: false,
            titles: ["/notify", framing.title()],
            ..Unidirectional.profile(framing)
        }
    }

    fn open(&self, head: Head, arrival: &mut Arrival) -> Result<(), Refusal> {
        opening::read(head, arrival)
    }

    fn decode(&self, message: &[u8]) -> Option<Requests> {
        #[derive(Deserialize)]
        struct TokenMessage {
            token: String,
        }
        let TokenMessage { token } = json::from_object(message).ok()?;
        Some(vec![(None, Request::Token(token))])
    }

    fn encode(&self, _: Option<RequestId>, message: Message) -> Option<Vec<u8>> {
        pushes::to_json(&pushes::of(message, true)?, 0)
    }

    fn encode_event(&self, event: &Event) -> Option<Vec<u8>> {
        /// The API's form of a publication has `b64data` where the data is not JSON.
        #[derive(Serialize)]
        struct Binary<'a> {
            channel: &'a str,
            r#pub: api::Publication,
        }
        Unidirectional.encode_event(event).or_else(|| {
            let mut r#pub = api::Publication::from(event.publication()?.clone());
            // A client has no say in who else is in its channels, so it gets the rest of the event.
            for info in r#pub.info.iter_mut().flat_map(|it| [&mut it.conn_info, &mut it.chan_info])
            {
                if doorbell_core::json::payload::is_not_json(info) {
                    info.clear();
                }
            }
            serde_json::to_vec(&Binary { channel: &event.channel, r#pub }).ok()
        })
    }

    fn encode_disconnect(&self, disconnect: &Disconnect) -> Option<Vec<u8>> {
        Unidirectional.encode_disconnect(disconnect)
    }

    fn ends_websocket_with(&self, _: &WebSocket) -> (bool, bool) {
        (true, true)
    }

    fn heartbeat(&self, framing: Framing) -> &'static [u8] {
        Unidirectional.heartbeat(framing)
    }
}
