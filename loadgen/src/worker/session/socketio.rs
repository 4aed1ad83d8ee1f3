//! The packets of Socket.IO 4, each of which starts with its Engine.IO type.

use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;
use ws_codec::Opcode;

use super::{Fault, Greeting, Heard, Listener, frame};
use crate::event::Stamp;

impl Listener<'_> {
    pub(super) fn read_packet(&mut self, packet: &str) -> Result<(), Fault> {
        let (kind, json) = packet.split_at(packet.find(['[', '{']).unwrap_or(packet.len()));
        let object = || serde_json::from_str::<Value>(json).unwrap_or_default();
        match (kind, kind.strip_prefix("42")) {
            (_, Some(_)) if self.skim(json) => {}
            (_, Some(id)) => self.read_arguments(id, json),
            ("0", _) => {
                let heartbeat = object()["pingInterval"].as_u64().map(Duration::from_millis);
                self.heard.push(Heard::Opened(heartbeat));
            }
            ("2", _) => self.heard.push(Heard::Ping(frame(Opcode::Text, b"3"))),
            ("40", _) => {
                let session = object()["pid"].as_str().map(String::from);
                let has_resumed = self.place.as_mut().is_some_and(|place| {
                    std::mem::replace(&mut place.session, session.clone()) == session
                });
                let has_resumed = has_resumed && session.is_some();
                self.heard.push(Heard::Connect(Greeting { has_resumed, ..Greeting::default() }));
            }
            ("41", _) => return Err(Fault::SentAway),
            ("44", _) => {
                let error = object();
                let code = error["data"]["code"].as_u64().and_then(|code| code.try_into().ok());
                let reason = error["message"].as_str().unwrap_or_default().into();
                return Err(Fault::Error { code: code.unwrap_or(0), reason, is_temporary: false });
            }
            _ => {}
        }
        Ok(())
    }

    /// `id` is empty unless the event is to be acknowledged.
    fn read_arguments(&mut self, id: &str, json: &str) {
        let arguments: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
        let Some((name, arguments)) = arguments.split_first() else {
            return self.heard.push(Heard::Nonsense);
        };
        let mark = arguments.last().and_then(|last| serde_json::from_str(last.get()).ok());
        if let Some((place, mark)) = self.place.as_mut().zip(mark) {
            place.mark = Some(mark);
        }
        match name.get() {
            r#""resync""# => self.read_resync(arguments.first().map_or("", |it| it.get())),
            r#""doorbell:offset""# => {}
            _ => self.heard.push(Stamp::find(json).map_or(Heard::Nonsense, Heard::Event)),
        }
        if self.sends_receipts && !id.is_empty() {
            self.heard.push(Heard::Receipt(frame(Opcode::Text, format!("43{id}[]").as_bytes())));
        }
    }
}
