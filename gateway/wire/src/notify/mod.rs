//! `/notify`: one user's events over WebSocket, SSE or long polls, for a page with no SDK.
//!
//! Its messages have the shape of Centrifugo's pushes. A client can send a token, and receipts.

pub(crate) mod opening;

use doorbell_core::options::KIB;
use doorbell_core::session::{
    CursorUse, Form, GapPolicy, Message, Phase, Profile, Request, RequestId, Requests,
};
use doorbell_core::{Disconnect, Event, EventId, json};
use serde::{Deserialize, Serialize};

use crate::centrifugo::{Encoding, Unidirectional, pushes};
use crate::http::{Arrival, Head, Refusal};
use crate::options::WebSocket;
use crate::schema::api;
use crate::{Endpoint, Format, Framing, Protocol, Receipts, WebSocketEnding};

pub struct Notify;

pub(crate) fn endpoint(request: &ws_codec::Request, path: &str) -> Option<Endpoint> {
    let wants_events = || request.list("accept").any(|kind| kind.starts_with(b"text/event-stream"));
    let framing = match path {
        "/notify" if request.has_token("upgrade", "websocket") => Framing::WebSocket,
        "/notify" if wants_events() || request.method() == "OPTIONS" => Framing::Sse,
        "/notify" => Framing::WebSocket,
        "/notify/poll" => Framing::Poll,
        "/notify/ack" => {
            let endpoint = Endpoint::new(Format::Notify, Framing::Receipts, "POST, OPTIONS");
            return Some(Endpoint { body_bytes_max: RECEIPTS_BYTES_MAX, ..endpoint });
        }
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
            protocol_title: "/notify",
            transport_title: framing.title(),
            ..Unidirectional.profile(framing)
        }
    }

    fn open(&self, head: Head, arrival: &mut Arrival) -> Result<(), Refusal> {
        opening::read(head, arrival)
    }

    fn open_with_body(&self, body: Vec<u8>, arrival: &mut Arrival) -> Result<(), Refusal> {
        let Some(Request::Acknowledge(events)) = read_message(&body) else {
            let most = EventId::PER_MESSAGE_MAX;
            return Err(Refusal::bad_request(format!(
                r#"send {{"ack":["ID",…]}}, with at most {most} ids"#
            )));
        };
        arrival.opening.details.request.get_or_insert_default().receipts = Some(events);
        Ok(())
    }

    fn receipts(&self) -> Receipts {
        Receipts::ById
    }

    fn read_receipt(&self, message: &[u8]) -> Option<Vec<EventId>> {
        let is_usual =
            message.len() <= USUAL_RECEIPT_BYTES_MAX && message.starts_with(br#"{"ack""#);
        let Request::Acknowledge(events) = is_usual.then(|| read_message(message))?? else {
            return None;
        };
        Some(events)
    }

    fn decode(&self, message: &[u8]) -> Option<Requests> {
        Some(vec![(None, read_message(message)?)])
    }

    fn encode(&self, _: Option<RequestId>, message: Message) -> Option<Vec<u8>> {
        pushes::to_json(&pushes::of(message, true, Encoding::Json)?, 0)
    }

    fn encode_event(&self, event: &Event, _: u32, form: Form) -> Option<Vec<u8>> {
        /// The API's form of a publication has `b64data` where the data is not JSON.
        #[derive(Serialize)]
        struct Binary<'a> {
            channel: &'a str,
            r#pub: api::Publication,
        }
        Unidirectional.encode_event(event, 0, form).or_else(|| {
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

    fn encode_disconnect(&self, disconnect: &Disconnect, phase: Phase) -> Option<Vec<u8>> {
        Unidirectional.encode_disconnect(disconnect, phase)
    }

    fn ends_websocket_with(&self, _: &WebSocket) -> WebSocketEnding {
        WebSocketEnding { by_message: true, by_frame: true }
    }

    fn heartbeat(&self, framing: Framing) -> &'static [u8] {
        Unidirectional.heartbeat(framing)
    }
}

fn read_message(message: &[u8]) -> Option<Request> {
    #[derive(Deserialize)]
    struct ClientMessage {
        token: Option<String>,
        ack: Option<Vec<Id>>,
    }
    /// Text that is no id is passed over, like an id that is unknown.
    #[derive(Deserialize)]
    #[serde(from = "String")]
    struct Id(Option<EventId>);
    impl From<String> for Id {
        fn from(text: String) -> Self {
            Self(EventId::parse(&text))
        }
    }

    match json::from_object(message).ok()? {
        ClientMessage { token: Some(token), .. } => Some(Request::Token(token)),
        ClientMessage { ack: Some(ids), .. } if ids.len() <= EventId::PER_MESSAGE_MAX => {
            Some(Request::Acknowledge(ids.into_iter().filter_map(|id| id.0).collect()))
        }
        _ => None,
    }
}

const RECEIPTS_BYTES_MAX: usize = 64 * KIB;
/// About a hundred ids.
const USUAL_RECEIPT_BYTES_MAX: usize = 4 * KIB;
