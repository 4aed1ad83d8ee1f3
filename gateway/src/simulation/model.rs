//! What a client is entitled to, checked against what it gets.
//!
//! Each channel's events are numbered from one. A client's record of a channel runs from the push
//! that announced it to the push that ended it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::client::Client;

/// The last number published to each channel.
pub type Tops = BTreeMap<String, u64>;

pub struct Tab {
    pub client: Client,
    pub user: String,
    /// Every channel that any of its tokens named, or a command to its user while it was there.
    pub granted: BTreeSet<String>,
    /// The tops when it first asked for anything. Nothing older may reach it.
    pub floor: Tops,
    channels: BTreeMap<String, Record>,
    /// It skipped an event, and has not been told so since.
    owed_resync: bool,
    /// The tops at the latest moment that its last resync can have been sent.
    excused: Tops,
    /// It has sent a message that must end its connection.
    pub doomed: bool,
    /// Its user was disconnected by a command while it was there.
    pub dismissed: bool,
}

struct Record {
    last: Option<u64>,
    /// Events after this were published once the client knew that it was in.
    promised_after: u64,
}

impl Tab {
    pub fn new(client: Client, user: String, floor: Tops) -> Self {
        let granted = BTreeSet::from([format!("#{user}")]);
        let (channels, excused, owed_resync, doomed, dismissed) = Default::default();
        Self { client, user, granted, floor, channels, owed_resync, excused, doomed, dismissed }
    }

    /// Checks the messages that have been read since the last call.
    pub fn check(&mut self, tops: &Tops) {
        for message in std::mem::take(&mut self.client.messages) {
            let channel = message["channel"].as_str().unwrap_or_default();
            if let Some(subs) = message["connect"]["subs"].as_object() {
                subs.keys().for_each(|channel| self.enter(channel, tops));
            } else if message["subscribe"].is_object() {
                self.enter(channel, tops);
            } else if message["unsubscribe"].is_object() {
                assert!(
                    self.channels.remove(channel).is_some(),
                    "left {channel} without being in it"
                );
            } else if message["resync"].is_object() {
                (self.owed_resync, self.excused) = (false, tops.clone());
            } else if message["pub"].is_object() {
                self.check_event(channel, &message["pub"]["data"]);
            }
        }
    }

    /// At rest, a client that is still connected has everything, or has been told that it has not.
    pub fn check_complete(&mut self, tops: &Tops) {
        for (channel, record) in &self.channels {
            let top = top(tops, channel);
            let known =
                record.last.unwrap_or(record.promised_after).max(self::top(&self.excused, channel));
            assert!(
                known >= top,
                "{} silently lacks the end of {channel}: {known} of {top}",
                self.user
            );
        }
        assert!(!self.owed_resync, "{} was never told of a gap", self.user);
    }

    fn enter(&mut self, channel: &str, tops: &Tops) {
        assert!(self.granted.contains(channel), "{} was put in {channel}", self.user);
        let record = Record { last: None, promised_after: top(tops, channel) };
        assert!(self.channels.insert(channel.into(), record).is_none(), "entered {channel} twice");
    }

    fn check_event(&mut self, channel: &str, data: &Value) {
        assert_eq!(data["to"], channel, "an event under the wrong name");
        let number = data["n"].as_u64().unwrap();
        let record = self.channels.get_mut(channel);
        let record = record.unwrap_or_else(|| panic!("{} got an event of {channel}", self.user));
        assert!(
            number > top(&self.floor, channel),
            "{channel} {number} is from before the client came"
        );
        assert!(record.last < Some(number), "{channel} {number} came after {:?}", record.last);
        let expected = record.last.unwrap_or(record.promised_after) + 1;
        self.owed_resync |= number > expected.max(top(&self.excused, channel) + 1);
        record.last = Some(number);
    }
}

fn top(tops: &Tops, channel: &str) -> u64 {
    tops.get(channel).copied().unwrap_or(0)
}
