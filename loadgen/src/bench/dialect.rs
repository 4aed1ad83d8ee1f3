//! The same events, as each kind of server wants them published.

use crate::event::{Names, Stamp};
use crate::publish::batch;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Dialect {
    /// The API's /api/batch
    Batch,
    /// The API's /api/publish, with a request for each event
    Publish,
    /// Nchan's publisher, with a request for each event
    Nchan,
    /// The lines that bench-floor reads
    Lines,
    /// A message on a NATS bus
    Nats,
    /// A message on a Redis bus
    Redis,
}

/// What is written for one call, and how many responses it gets.
#[derive(Default)]
pub struct Call {
    pub bytes: Vec<u8>,
    pub responses: usize,
}

/// Puts calls into words.
pub struct Writer {
    pub dialect: Dialect,
    pub names: Names,
    /// The lines that every request has.
    pub headers: String,
}

impl Dialect {
    pub fn is_http(self) -> bool {
        !matches!(self, Self::Nats | Self::Redis)
    }

    /// What a new connection says first. A broker is asked not to answer.
    pub fn opening(self) -> &'static [u8] {
        match self {
            Self::Nats => b"CONNECT {\"verbose\":false}\r\n",
            Self::Redis => b"CLIENT REPLY OFF\r\n",
            _ => b"",
        }
    }
}

impl Writer {
    pub fn call(&self, stamps: &[Stamp]) -> Call {
        let requests =
            || stamps.iter().map(|it| self.names.request(it, DATA_BYTES)).collect::<Vec<_>>();
        let audience = |stamp: &Stamp| stamp.to.map(|user| self.names.accounts.id(user));
        match self.dialect {
            Dialect::Batch => self.post("/api/batch", &batch(&requests())),
            Dialect::Publish => requests().iter().map(|it| self.post("/api/publish", it)).collect(),
            Dialect::Nchan => {
                let request = |stamp| {
                    let channel = audience(stamp).unwrap_or(self.names.broadcast_channel.clone());
                    self.post(&format!("/publish?channel={channel}"), &self.push(stamp))
                };
                stamps.iter().map(request).collect()
            }
            Dialect::Lines => {
                let line = |stamp| {
                    let audience = audience(stamp).unwrap_or("*".into());
                    [audience.as_bytes(), b" ", &self.push(stamp), b"\n"].concat()
                };
                self.post("/publish", &stamps.iter().flat_map(line).collect::<Vec<_>>())
            }
            Dialect::Nats | Dialect::Redis => {
                let message = requests().join(&b'\n');
                let head = match self.dialect {
                    Dialect::Nats => "PUB doorbell.publish ",
                    _ => "*3\r\n$7\r\nPUBLISH\r\n$16\r\ndoorbell.publish\r\n$",
                };
                let head = format!("{head}{}\r\n", message.len());
                Call { bytes: [head.as_bytes(), &message, b"\r\n"].concat(), responses: 0 }
            }
        }
    }

    pub fn post(&self, target: &str, body: &[u8]) -> Call {
        let (headers, length) = (&self.headers, body.len());
        let head = format!("POST {target} HTTP/1.1\r\n{headers}Content-Length: {length}\r\n\r\n");
        Call { bytes: [head.as_bytes(), body].concat(), responses: 1 }
    }

    /// What a client receives. Servers that read no JSON are handed it ready made.
    fn push(&self, stamp: &Stamp) -> Vec<u8> {
        let head = format!(r#"{{"channel":"{}","pub":{{"data":"#, self.names.channel(stamp));
        let mut push = head.into_bytes();
        stamp.write(DATA_BYTES, &mut push);
        push.extend_from_slice(b"}}");
        push
    }
}

/// Calls that are written one behind the other, without a wait.
impl FromIterator<Call> for Call {
    fn from_iter<I: IntoIterator<Item = Call>>(calls: I) -> Self {
        calls.into_iter().fold(Self::default(), |mut all, call| {
            all.bytes.extend(call.bytes);
            Self { responses: all.responses + call.responses, ..all }
        })
    }
}

const DATA_BYTES: usize = 120;
