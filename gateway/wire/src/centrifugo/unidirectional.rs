//! The unidirectional protocol: one connect request from the client, and then only pushes.

use doorbell_core::session::{
    CursorUse, Form, GapPolicy, Message, Phase, Profile, Request, RequestId, Requests, SignIn,
};
use doorbell_core::{Disconnect, Event};

use super::{Encoding, connect_parameter, connect_request, pushes};
use crate::http::{Arrival, Head, Refusal};
use crate::options::WebSocket;
use crate::{Framing, Protocol, WebSocketEnding};

pub struct Unidirectional;

impl Protocol for Unidirectional {
    fn profile(&self, framing: Framing) -> Profile {
        Profile {
            is_inbox: false,
            always_recovers: false,
            has_rooms: false,
            reconnects_after_second_connect: false,
            shows_backend_refusal: false,
            on_gap: GapPolicy::ResubscribeOrResync,
            cursor: CursorUse::Never,
            has_session_id: true,
            transport: match framing {
                Framing::WebSocket | Framing::Deflated => "uni_websocket",
                Framing::Sse => "uni_sse",
                _ => "uni_http_stream",
            },
            encoding: "json",
            protocol_title: "unidirectional",
            transport_title: framing.title(),
        }
    }

    fn open(&self, Head { request, .. }: Head, arrival: &mut Arrival) -> Result<(), Refusal> {
        super::start_stream(arrival);
        arrival.opening.details.request = connect_parameter(request)?;
        if arrival.opening.details.request.is_some() || !arrival.wire.framing.is_websocket() {
            arrival.opening.sign_in = SignIn::Now;
        }
        Ok(())
    }

    fn open_with_body(&self, body: Vec<u8>, arrival: &mut Arrival) -> Result<(), Refusal> {
        arrival.opening.details.request = Some(connect_request(&body, "the body")?);
        Ok(())
    }

    fn count_requests(&self, _: &[u8], phase: Phase) -> usize {
        (phase == Phase::New).into()
    }

    fn decode(&self, message: &[u8]) -> Option<Requests> {
        Some(vec![(None, Request::Connect(connect_request(message, "").ok()?))])
    }

    fn encode(&self, _: Option<RequestId>, message: Message) -> Option<Vec<u8>> {
        pushes::to_json(&pushes::of(message, false, Encoding::Json)?, 0)
    }

    fn encode_event(&self, event: &Event, epoch: u32, form: Form) -> Option<Vec<u8>> {
        pushes::to_json(&pushes::of_event(event, epoch, form, Encoding::Json), event.size())
    }

    fn encode_disconnect(&self, disconnect: &Disconnect, _: Phase) -> Option<Vec<u8>> {
        pushes::to_json(&pushes::of_disconnect(disconnect), 0)
    }

    fn ends_websocket_with(&self, options: &WebSocket) -> WebSocketEnding {
        WebSocketEnding {
            by_message: !options.disable_disconnect_push,
            by_frame: !options.disable_closing_handshake,
        }
    }

    /// An empty message, which a script can see. A WebSocket gets a ping frame too, which a browser
    /// answers even while a background tab's scripts are frozen.
    fn heartbeat(&self, framing: Framing) -> &'static [u8] {
        match framing {
            Framing::WebSocket | Framing::Deflated => b"\x81\x02{}\x89\x00",
            Framing::Sse => b"data: {}\n\n",
            _ => b"{}\n",
        }
    }
}
