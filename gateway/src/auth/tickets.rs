//! Proof that a node issued a session, which any other node can check.
//!
//! `/emulation` takes no credentials, so without one a stranger could have the broker carry
//! anything to every node. A ticket is `UID.TAG`. It is what a client is told as its `node`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use siphasher::sip::SipHasher24;
use tokio::sync::Notify;
use uuid::Uuid;

use crate::protocol::api::Introduction;

pub struct Tickets {
    uid: String,
    key: Uuid,
    /// The other nodes' keys, and when each was last heard, by uid.
    others: Mutex<HashMap<String, (Uuid, Instant)>>,
    due: Notify,
    may_have_missed: AtomicBool,
}

impl Tickets {
    pub fn new(uid: String, key: Uuid) -> Self {
        Self {
            uid,
            key,
            others: Mutex::default(),
            due: Notify::new(),
            may_have_missed: true.into(),
        }
    }

    pub fn issue(&self, session: &str) -> String {
        format!("{}.{:x}", self.uid, tag(self.key, session))
    }

    pub fn names_us(&self, ticket: &str) -> bool {
        ticket.split('.').next() == Some(&self.uid)
    }

    /// Whether another node issued `ticket` for `session`.
    pub fn is_genuine(&self, ticket: &str, session: &str) -> bool {
        let Some((uid, given)) = ticket.split_once('.') else { return false };
        let key = self.others.lock().get(uid).map(|&(key, _)| key);
        key.is_some_and(|key| u64::from_str_radix(given, 16) == Ok(tag(key, session)))
    }

    /// The link to the other nodes is new.
    pub fn start_over(&self) {
        self.may_have_missed.store(true, Relaxed);
        self.due.notify_one();
    }

    pub async fn introduction_due(&self) {
        self.due.notified().await;
    }

    pub fn introduce(&self) -> Introduction {
        let wants_replies = self.may_have_missed.swap(false, Relaxed);
        Introduction { node: self.uid.clone(), key: self.key.to_string(), wants_replies }
    }

    pub fn learn(&self, Introduction { node, key, wants_replies }: Introduction) {
        let Some(key) = Uuid::try_parse(&key).ok().filter(|_| node != self.uid) else { return };
        let mut others = self.others.lock();
        others.retain(|_, (_, heard)| heard.elapsed() < SILENCE_MAX);
        others.insert(node, (key, Instant::now()));
        if wants_replies {
            self.due.notify_one();
        }
    }
}

fn tag(key: Uuid, session: &str) -> u64 {
    SipHasher24::new_with_key(key.as_bytes()).hash(session.as_bytes())
}

const SILENCE_MAX: Duration = Duration::from_secs(300);
