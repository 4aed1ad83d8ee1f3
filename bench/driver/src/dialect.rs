//! The same events, as each kind of server wants them published.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Dialect {
    /// Doorbell's `/api/batch`.
    Batch,
    /// The same, with clients that speak Socket.IO.
    SocketIo,
    /// A request for each event, pipelined. Clients get no greeting.
    Nchan,
    /// The floor's lines.
    Lines,
}

impl Dialect {
    /// The HTTP requests that publish `events`.
    pub fn requests(self, events: &[Event], key: &str) -> Vec<String> {
        match self {
            Self::Batch | Self::SocketIo => {
                let command = |event: &Event| {
                    let (channel, data) = (event.channel(), event.data());
                    format!(r#"{{"publish":{{"channel":"{channel}","data":{data}}}}}"#)
                };
                let commands = events.iter().map(command).collect::<Vec<_>>().join(",");
                vec![post("/api/batch", key, &format!(r#"{{"commands":[{commands}]}}"#))]
            }
            Self::Nchan => {
                let request = |event: &Event| {
                    let channel = event.to.map_or(SHARED_CHANNEL.into(), user_id);
                    post(&format!("/publish?channel={channel}"), key, &event.push())
                };
                events.iter().map(request).collect()
            }
            Self::Lines => {
                let line = |event: &Event| {
                    format!("{} {}\n", event.to.map_or("*".into(), user_id), event.push())
                };
                vec![post("/publish", key, &events.iter().map(line).collect::<String>())]
            }
        }
    }
}

/// An event's data, less its padding.
#[derive(Debug, Deserialize, Serialize)]
pub struct Event {
    /// The user, or `None` for the shared channel.
    pub to: Option<usize>,
    /// How many events its audience had before this one.
    pub seq: usize,
    /// When it was meant to be sent, on the load's clock.
    pub due_ns: u64,
}

impl Event {
    fn channel(&self) -> String {
        self.to.map_or(SHARED_CHANNEL.into(), |user| format!("#{}", user_id(user)))
    }

    fn data(&self) -> String {
        let fields = serde_json::to_string(self).expect("an event is plain data");
        let head = format!(r#"{},"pad":""#, fields.trim_end_matches('}'));
        format!(r#"{head:x<width$}"}}"#, width = DATA_BYTES - 2)
    }

    /// What a client receives. Servers that read no JSON are handed it ready made.
    fn push(&self) -> String {
        format!(r#"{{"channel":"{}","pub":{{"data":{}}}}}"#, self.channel(), self.data())
    }
}

/// Twenty bytes, and still a number to the floor.
pub fn user_id(user: usize) -> String {
    format!("{user:020}")
}

pub fn post(target: &str, key: &str, body: &str) -> String {
    format!(
        "POST {target} HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {key}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub const SHARED_CHANNEL: &str = "all";
const DATA_BYTES: usize = 120;
