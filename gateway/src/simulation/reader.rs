//! An SDK that follows one channel with history, across unsubscribes and reconnects.

use serde_json::{Value, json};

use super::client::Client;
use super::world::{World, sign};

pub struct Reader {
    pub client: Client,
    /// The epoch and offset that it would recover from.
    position: Option<(String, u64)>,
    /// The publisher's number of the event at that position, where it has seen that event.
    number: Option<u64>,
    /// It has asked to be in, and not asked or been told to be out since.
    wants_in: bool,
    is_in: bool,
    unanswered: usize,
    pub recovered: u64,
}

impl Reader {
    pub fn new(world: &World) -> Self {
        let client = connect(world);
        Self {
            client,
            position: None,
            number: None,
            wants_in: false,
            is_in: false,
            unanswered: 1,
            recovered: 0,
        }
    }

    pub fn reconnect(&mut self, world: &World) {
        self.client.peer.reset();
        *self = Self {
            position: self.position.take(),
            number: self.number,
            recovered: self.recovered,
            ..Self::new(world)
        };
    }

    /// Subscribes or unsubscribes, unless it is waiting to hear of the last time.
    pub fn toggle(&mut self) {
        if self.unanswered > 0 {
            return;
        }
        (self.unanswered, self.wants_in) = (1, !self.wants_in);
        let mut request = json!({ "channel": CHANNEL });
        if let Some((epoch, offset)) = &self.position {
            request =
                json!({"channel": CHANNEL, "recover": true, "epoch": epoch, "offset": offset});
        }
        self.client.send(
            &json!({"id": 2, if self.wants_in { "subscribe" } else { "unsubscribe" }: request}),
        );
    }

    /// Checks the messages that have been read since the last call.
    pub fn check(&mut self) {
        for message in std::mem::take(&mut self.client.messages) {
            assert!(message["error"].is_null(), "{message}");
            self.unanswered -= usize::from(message["id"].is_u64());
            if message["subscribe"].is_object() {
                self.enter(&message["subscribe"]);
            } else if message["push"]["pub"].is_object() {
                assert!(self.is_in, "an event came before the reply, or after the end");
                self.advance(&message["push"]["pub"]);
            } else if message["unsubscribe"].is_object()
                || message["push"]["unsubscribe"].is_object()
            {
                (self.is_in, self.wants_in) = (false, false);
            }
        }
    }

    /// At rest, a reader that is in has the last event.
    pub fn check_complete(&self, top: u64) {
        if self.is_in && self.client.close_code.is_none() {
            assert_eq!(self.position.as_ref().map(|(_, offset)| *offset), Some(top));
        }
    }

    fn enter(&mut self, result: &Value) {
        let position =
            (result["epoch"].as_str().unwrap().to_owned(), result["offset"].as_u64().unwrap_or(0));
        if result["recovered"] == true {
            assert_eq!(Some(&position), self.position.as_ref());
        } else {
            assert!(result["publications"].is_null(), "a partial replay");
            self.number = None;
        }
        (self.position, self.is_in) = (Some(position), true);
        for publication in result["publications"].as_array().into_iter().flatten() {
            self.advance(publication);
            self.recovered += 1;
        }
    }

    fn advance(&mut self, publication: &Value) {
        let (_, offset) = self.position.as_mut().unwrap();
        *offset += 1;
        assert_eq!(publication["offset"], *offset);
        let number = publication["data"]["n"].as_u64().unwrap();
        assert!(
            self.number.is_none_or(|last| number == last + 1),
            "{number} came after {:?}",
            self.number
        );
        self.number = Some(number);
    }
}

fn connect(world: &World) -> Client {
    let mut client =
        Client::new(world.dial(fastrand::choice([300, 200_000]).unwrap()), "/connection/websocket");
    client.send(&json!({"id": 1, "connect": {"token": sign(&json!({"sub": "reader"}))}}));
    client
}

pub const CHANNEL: &str = "log:a";
