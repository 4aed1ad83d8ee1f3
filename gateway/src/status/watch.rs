//! Watching channels by long polls.
//!
//! A watch is a tap on the hub, and numbers what it hears. A poll says which number it wants next,
//! so an answer that is lost is given again, and entries that were dropped show as a count.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Refusal;
use crate::clock;
use crate::hub::{Hub, News, Tap};
use crate::protocol::api::Control;
use crate::protocol::{CHANNEL_BYTES_MAX, ChannelName, Push, PushBody};

#[derive(Default)]
pub struct Watches(Mutex<HashMap<String, Arc<Watch>>>);

#[derive(Deserialize)]
pub struct Poll {
    /// One that is not known here starts a new watch. The answer's id shows that it has.
    #[serde(default)]
    id: String,
    #[serde(default)]
    from: u64,
    /// These take the place of the last poll's.
    channels: HashSet<ChannelName>,
}

#[derive(Default, Serialize)]
pub struct Heard {
    id: String,
    /// How many came before `entries` and were not kept.
    dropped: u64,
    entries: Vec<Entry>,
    next: u64,
}

impl Watches {
    /// Waits a while for entries. A watch that is new answers at once, with none.
    pub async fn poll(self: &Arc<Self>, hub: &Hub, poll: Poll) -> Result<Heard, Refusal> {
        let Poll { id, from, channels } = poll;
        if channels.len() > CHANNELS_MAX
            || channels.iter().any(|name| name.len() > CHANNEL_BYTES_MAX)
        {
            let cause =
                format!("a watch has at most {CHANNELS_MAX} channels of {CHANNEL_BYTES_MAX} bytes");
            return Err((StatusCode::BAD_REQUEST, cause));
        }
        let Some(watch) = self.0.lock().get(&id).cloned() else {
            return self.open(hub, channels).map(|id| Heard { id, ..Heard::default() });
        };
        *watch.channels.write() = channels;
        watch.polled.notify_one();
        let arrival = watch.arrived.notified();
        if watch.log.lock().next <= from {
            let _ = timeout(POLL_WAIT_MAX, arrival).await;
        }
        sleep(GATHERING).await;
        Ok(watch.log.lock().read(id, from))
    }

    pub fn close(&self, id: &str) {
        self.0.lock().remove(id);
    }

    fn open(
        self: &Arc<Self>,
        hub: &Hub,
        channels: HashSet<ChannelName>,
    ) -> Result<String, Refusal> {
        let mut all = self.0.lock();
        if all.len() >= WATCHES_MAX {
            let cause = format!("this node already has {WATCHES_MAX} watches, which is its limit");
            return Err((StatusCode::TOO_MANY_REQUESTS, cause));
        }
        let id = crate::random::uuid();
        let watch = Arc::new(Watch { channels: channels.into(), ..Watch::default() });
        hub.tap(&(watch.clone() as Arc<dyn Tap>));
        tokio::spawn(self.clone().expire(id.clone(), watch.polled.clone()));
        all.insert(id.clone(), watch);
        Ok(id)
    }

    async fn expire(self: Arc<Self>, id: String, polled: Arc<Notify>) {
        while timeout(IDLE_MAX, polled.notified()).await.is_ok() {}
        self.close(&id);
    }
}

#[derive(Default)]
struct Watch {
    channels: RwLock<HashSet<ChannelName>>,
    log: Mutex<Log>,
    arrived: Notify,
    /// Shared apart from the watch, so that waiting for it to expire does not keep the tap alive.
    polled: Arc<Notify>,
}

impl Tap for Watch {
    fn wants(&self, channel: &str) -> bool {
        self.channels.read().contains(channel)
    }

    fn hear(&self, news: News) {
        let entry = match news {
            News::Event(push) => Entry::of_push(push),
            News::Order { channel, control } if self.wants(channel) => {
                Some(Entry::of_order(channel, control))
            }
            News::Gap => Some(Entry::new("gap", "", b"")),
            News::Order { .. } => None,
        };
        if let Some(entry) = entry {
            self.log.lock().add(entry);
            self.arrived.notify_waiters();
        }
    }
}

/// The latest entries. When it is full, the oldest goes.
#[derive(Default)]
struct Log {
    entries: VecDeque<Entry>,
    /// The number that the next entry will have.
    next: u64,
}

impl Log {
    fn add(&mut self, entry: Entry) {
        if self.entries.len() == ENTRIES_MAX {
            self.entries.pop_front();
        }
        self.entries.push_back(entry);
        self.next += 1;
    }

    /// Forgets the entries before `from`, which the reader has, and gives the rest.
    fn read(&mut self, id: String, from: u64) -> Heard {
        let first = self.next - self.entries.len() as u64;
        self.entries.drain(..from.min(self.next).saturating_sub(first) as usize);
        let entries = self.entries.iter().cloned().collect();
        Heard { id, dropped: first.saturating_sub(from), entries, next: self.next }
    }
}

#[derive(Clone, Serialize)]
struct Entry {
    unix_ms: u64,
    kind: &'static str,
    channel: ChannelName,
    /// Zero unless it is in a history.
    offset: u64,
    /// Shared, so that a poll copies no text while it holds the lock that publishers take.
    text: Arc<str>,
    /// The bytes that are left out of `text`.
    cut_bytes: usize,
}

impl Entry {
    fn new(kind: &'static str, channel: &str, text: &[u8]) -> Self {
        let (kept, cut) = text.split_at(text.len().min(TEXT_BYTES_MAX));
        Self {
            unix_ms: clock::unix().as_millis() as u64,
            kind,
            channel: channel.into(),
            offset: 0,
            text: String::from_utf8_lossy(kept).into(),
            cut_bytes: cut.len(),
        }
    }

    fn of_push(push: &Push) -> Option<Self> {
        let (kind, visit) = match push.body.as_ref()? {
            PushBody::Pub(publication) => {
                let entry = Self::new("event", &push.channel, &publication.data);
                return Some(Self { offset: publication.offset, ..entry });
            }
            PushBody::Join(visit) => ("join", visit),
            PushBody::Leave(visit) => ("leave", visit),
            _ => return None,
        };
        Some(Self::new(kind, &push.channel, visit.info.as_ref()?.user.as_bytes()))
    }

    /// A command may name a session, which is a secret, so it is not shown whole.
    fn of_order(channel: &str, control: &Control) -> Self {
        let (kind, text) = match control {
            Control::Subscribe(request) => ("subscribe", request.channel.as_str()),
            Control::Unsubscribe(request) => ("unsubscribe", request.channel.as_str()),
            Control::Disconnect(request) => ("disconnect", request.client.as_str()),
            Control::Refresh(request) => ("refresh", request.client.as_str()),
            Control::Resync(_) => ("resync", ""),
        };
        Self::new(kind, channel, text.as_bytes())
    }
}

/// Each costs every publish a look-up in a small table.
const WATCHES_MAX: usize = 8;
/// The default of `client.channel_limit`.
const CHANNELS_MAX: usize = 128;
const ENTRIES_MAX: usize = 256;
const TEXT_BYTES_MAX: usize = 2048;
/// Short, because a poll that waits in a process that has been replaced hears nothing.
const POLL_WAIT_MAX: Duration = Duration::from_secs(2);
/// Keeps a page that watches a busy channel to ten polls a second.
const GATHERING: Duration = Duration::from_millis(100);
const IDLE_MAX: Duration = Duration::from_secs(10);
