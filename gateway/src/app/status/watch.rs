//! Watching channels by long polls.
//!
//! A watch observes the hub, and numbers what it hears. A poll says which number it wants next,
//! so an answer that is lost is given again, and entries that were dropped show as a count.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use doorbell_core::hub::{Hub, Observation, Observer};
use doorbell_core::{Action, CHANNEL_BYTES_MAX, ChannelName, Event, EventKind, UserCommand, clock};
use http::StatusCode;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Refusal;

type Channels = HashSet<ChannelName>;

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
    channels: Channels,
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
        if channels.len() > CHANNELS_MAX || channels.iter().any(|it| it.len() > CHANNEL_BYTES_MAX) {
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

    fn open(self: &Arc<Self>, hub: &Hub, channels: Channels) -> Result<String, Refusal> {
        let mut all = self.0.lock();
        if all.len() >= WATCHES_MAX {
            let cause = format!("this node already has {WATCHES_MAX} watches, which is its limit");
            return Err((StatusCode::TOO_MANY_REQUESTS, cause));
        }
        let id = doorbell_core::random::uuid();
        let watch = Arc::new(Watch { channels: channels.into(), ..Watch::default() });
        hub.observe(&(watch.clone() as Arc<dyn Observer>));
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
    channels: RwLock<Channels>,
    log: Mutex<Log>,
    arrived: Notify,
    /// Shared apart from the watch, so that waiting for it to expire does not keep it alive.
    polled: Arc<Notify>,
}

impl Observer for Watch {
    fn wants(&self, channel: &str) -> bool {
        self.channels.read().contains(channel)
    }

    fn hear(&self, observation: Observation) {
        let entry = match observation {
            Observation::Event(event, _) => Entry::of_event(event),
            Observation::Command(channel, command) => Entry::of_command(channel, command),
            Observation::Resync(channel) => Entry::new("resync", channel, b""),
            Observation::Gap => Entry::new("gap", "", b""),
        };
        self.log.lock().add(entry);
        self.arrived.notify_waiters();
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

    fn of_event(Event { channel, kind }: &Event) -> Self {
        match kind {
            EventKind::Publication(it) => {
                Self { offset: it.offset, ..Self::new("event", channel, &it.data) }
            }
            EventKind::Join(info) => Self::new("join", channel, info.user.as_bytes()),
            EventKind::Leave(info) => Self::new("leave", channel, info.user.as_bytes()),
        }
    }

    /// A command may name a session, which is a secret, so it is not shown whole.
    fn of_command(channel: &str, command: &UserCommand) -> Self {
        let client = command.client.as_deref().unwrap_or_default();
        let (kind, text) = match &command.action {
            Action::Subscribe { channel, .. } => ("subscribe", channel.as_str()),
            Action::Unsubscribe { channel } => ("unsubscribe", channel.as_str()),
            Action::Disconnect(_) => ("disconnect", client),
            Action::Refresh { .. } => ("refresh", client),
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
