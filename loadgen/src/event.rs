//! What publishers and clients agree on: the names of channels, and the stamp in an event's data.

use std::io::Write;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::accounts::Accounts;
use crate::clock::Moment;
use crate::plan::Plan;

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

/// The users and channels of one run.
#[derive(Clone, Deserialize, Serialize)]
pub struct Names {
    pub accounts: Accounts,
    pub personal_prefix: String,
    pub broadcast_channel: String,
    /// Present if each event has an idempotency key, which starts with this.
    pub key_prefix: Option<String>,
}

impl Names {
    /// Those that the plan leaves open get a random tag, which keeps two runs on one gateway apart.
    pub fn new(plan: &Plan) -> Self {
        let tag = format!("{:08x}", fastrand::u32(..));
        let fresh = || Accounts::Numbered { template: format!("{tag}-{{number}}"), digits: 0 };
        Self {
            accounts: plan.accounts.clone().unwrap_or_else(fresh),
            personal_prefix: plan.namespace.as_ref().map_or("#".into(), |it| format!("{it}:#")),
            broadcast_channel: plan.broadcast_channel.clone().unwrap_or(format!("loadgen-{tag}")),
            key_prefix: plan.conduct.comes_back.then_some(tag),
        }
    }

    pub fn personal_channel(&self, user: u32) -> String {
        self.personal_prefix.clone() + &self.accounts.id(user)
    }

    pub fn channel(&self, stamp: &Stamp) -> String {
        stamp.to.map_or_else(|| self.broadcast_channel.clone(), |user| self.personal_channel(user))
    }

    /// The request that publishes `stamp`, which is the same for the API and the bus.
    pub fn request(&self, stamp: &Stamp, payload_bytes: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(payload_bytes + 192);
        let channel = Value::String(self.channel(stamp));
        write!(out, r#"{{"channel":{channel},"#).expect("a vector takes every write");
        if let Some(prefix) = &self.key_prefix {
            write!(out, r#""idempotency_key":"{prefix}-{}","#, stamp.seq).expect("as above");
        }
        out.extend_from_slice(br#""data":"#);
        stamp.write(payload_bytes, &mut out);
        out.push(b'}');
        out
    }

    /// A request that reaches no client.
    pub fn request_for_nobody(&self) -> Vec<u8> {
        json!({"channel": self.personal_prefix.clone() + NOBODY, "data": {}}).to_string().into()
    }
}

/// The id of a user who never connects.
pub const NOBODY: &str = "loadgen-nobody";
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
