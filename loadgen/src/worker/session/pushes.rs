//! The JSON messages of `/notify` and of Centrifugo's protocol, which wraps the same ones in `push`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use serde_json::json;
use serde_json::value::RawValue;
use ws_codec::Opcode;

use super::{Fault, Greeting, Heard, Listener, Position, frame};
use crate::event::Stamp;
use crate::protocol::Protocol;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message<'a> {
    #[serde(borrow)]
    push: Option<Box<Message<'a>>>,
    channel: String,
    r#pub: Option<Publication<'a>>,
    connect: Option<Connect<'a>>,
    resync: Option<&'a RawValue>,
    disconnect: Option<Refusal>,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Publication<'a> {
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    offset: Option<u64>,
    /// Only an event that needs a receipt has one.
    id: Option<String>,
}

#[derive(Deserialize)]
struct Connect<'a> {
    #[serde(borrow)]
    subs: Option<BTreeMap<String, Subscription<'a>>>,
    ping: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subscription<'a> {
    epoch: Option<String>,
    offset: u64,
    recovered: bool,
    #[serde(borrow)]
    publications: Vec<Publication<'a>>,
}

#[derive(Deserialize)]
struct Refusal {
    code: u16,
    #[serde(default, alias = "message")]
    reason: String,
    #[serde(default)]
    temporary: bool,
}

impl Listener<'_> {
    pub(super) fn read_push(&mut self, text: &str) -> Result<(), Fault> {
        if text == "{}" {
            if self.protocol == Protocol::Centrifugo {
                self.heard.push(Heard::Ping(frame(Opcode::Text, b"{}")));
            }
            return Ok(());
        } else if self.skim(text) {
            return Ok(());
        }
        let message = match serde_json::from_str(text) {
            Ok(Message { push: Some(inner), .. }) => *inner,
            Ok(message) => message,
            Err(_) => {
                self.heard.push(Heard::Nonsense);
                return Ok(());
            }
        };
        match message {
            Message { r#pub: Some(event), channel, .. } => self.read_event(&channel, event),
            Message { connect: Some(connect), .. } => self.read_greeting(connect),
            Message { resync: Some(resync), .. } => self.read_resync(resync.get()),
            Message { disconnect: Some(Refusal { code, reason, .. }), .. } => {
                return Err(Fault::Closed { code, reason });
            }
            Message { error: Some(Refusal { code, reason, temporary }), .. } => {
                return Err(Fault::Error { code, reason, is_temporary: temporary });
            }
            _ => {}
        }
        Ok(())
    }

    fn read_event(&mut self, channel: &str, Publication { data, offset, id }: Publication) {
        let stamp = data.and_then(|data| Stamp::find(data.get()));
        self.heard.push(stamp.map_or(Heard::Nonsense, Heard::Event));
        let position = self.place.as_mut().and_then(|place| place.positions.get_mut(channel));
        if let Some((position, offset)) = position.zip(offset) {
            position.offset = offset;
        }
        match id.filter(|_| self.sends_receipts).map(|id| (id, self.protocol)) {
            Some((id, Protocol::Sse)) => self.heard.push(Heard::ReceiptToPost(id)),
            Some((id, Protocol::Notify)) => {
                let receipt = json!({"ack": [id]}).to_string();
                self.heard.push(Heard::Receipt(frame(Opcode::Text, receipt.as_bytes())));
            }
            // An SDK's receipt is its answer to the next ping.
            _ => {}
        }
    }

    fn read_greeting(&mut self, Connect { subs, ping }: Connect) {
        let is_sdk = self.protocol == Protocol::Centrifugo;
        let subs = subs.or(is_sdk.then(BTreeMap::new));
        let channels = subs.as_ref().map(|subs| subs.keys().cloned().collect());
        let subs = subs.unwrap_or_default();
        let has_resumed = self.place.as_ref().is_some_and(|place| {
            subs.iter().all(|(channel, subscription)| match is_sdk {
                true => subscription.recovered,
                false => place.positions.contains_key(channel),
            })
        });
        let heartbeat = ping.map(Duration::from_secs);
        self.heard.push(Heard::Connect(Greeting { channels, heartbeat, has_resumed }));
        for (channel, Subscription { epoch, offset, publications, .. }) in subs {
            if let Some((place, epoch)) = self.place.as_mut().zip(epoch) {
                place.positions.insert(channel.clone(), Position { recover: true, epoch, offset });
            }
            publications.into_iter().for_each(|event| self.read_event(&channel, event));
        }
    }
}
