//! What publishers and clients agree on: the names of channels, and the stamp in an event's data.

use std::io::Write;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;

/// All that a client needs to account for an event, so that no process has to ask another.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Stamp {
    /// The user, or `None` in a broadcast.
    pub to: Option<u32>,
    /// How many events the channel had before this one.
    pub seq: u32,
    /// When the schedule meant it to be sent.
    pub due: Moment,
}

impl Stamp {
    /// Finds the stamp in a push without parsing the padding, which can be most of the work.
    pub fn find(push: &str) -> Option<Self> {
        let (_, rest) = push.split_once(KEY)?;
        Self::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()
    }

    /// Appends a JSON object that holds the stamp, padded to `bytes` if it is shorter.
    pub fn write(&self, bytes: usize, out: &mut Vec<u8>) {
        let end = out.len() + bytes;
        out.push(b'{');
        out.extend_from_slice(KEY.as_bytes());
        serde_json::to_writer(&mut *out, self).expect("a stamp is plain data");
        out.extend_from_slice(br#","pad":""#);
        out.resize(out.len().max(end.saturating_sub(2)), b'x');
        out.extend_from_slice(br#""}"#);
    }
}

/// The users and channels of one run. A random tag keeps two runs on one gateway apart.
#[derive(Clone, Deserialize, Serialize)]
pub struct Names {
    tag: u32,
    personal_prefix: String,
}

impl Names {
    pub fn new(namespace: Option<&str>) -> Self {
        let personal_prefix = namespace.map_or("#".into(), |namespace| format!("{namespace}:#"));
        Self { tag: fastrand::u32(..), personal_prefix }
    }

    pub fn user(&self, user: u32) -> String {
        format!("{:08x}-{user}", self.tag)
    }

    pub fn broadcast_channel(&self) -> String {
        format!("loadgen-{:08x}", self.tag)
    }

    /// Appends the request that publishes `stamp`, which is the same for the API and the bus.
    pub fn write_request(&self, stamp: &Stamp, payload_bytes: usize, out: &mut Vec<u8>) {
        let channel = match stamp.to {
            Some(user) => self.personal_prefix.clone() + &self.user(user),
            None => self.broadcast_channel(),
        };
        let channel = serde_json::Value::String(channel);
        write!(out, r#"{{"channel":{channel},"data":"#).expect("a vector takes every write");
        stamp.write(payload_bytes, out);
        out.push(b'}');
    }
}

const KEY: &str = r#""stamp":"#;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_has_the_size_asked_for_and_is_never_cut() {
        let stamp = Stamp { to: Some(7), seq: 3, due: Moment::default() };
        for (asked, written) in [(0, 43), (120, 120), (8192, 8192)] {
            let mut data = Vec::new();
            stamp.write(asked, &mut data);
            assert!(serde_json::from_slice::<serde_json::Value>(&data).unwrap().is_object());
            let found = Stamp::find(str::from_utf8(&data).unwrap());
            assert_eq!((data.len(), found), (written, Some(stamp)));
        }
    }
}
