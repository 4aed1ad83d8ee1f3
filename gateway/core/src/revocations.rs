//! Sessions and tokens that may not come back. Every node has all of them, so a check is a look-up.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use compact_str::CompactString;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::{Claims, clock};

/// Bars one of a user's sessions until `until`. With an empty `sid`, it bars all of the user's
/// tokens that were issued at or before `at`. Times are Unix seconds.
#[derive(Clone, Debug, Default, Hash, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revocation {
    pub user: String,
    pub sid: String,
    pub until: u64,
    pub at: u64,
}

impl Revocation {
    /// A year, which is also the longest that a connection goes without renewal.
    pub const SECONDS_MAX: u64 = 365 * 24 * 60 * 60;
}

#[derive(Default)]
pub struct Revocations {
    /// By user and session, where no session means all of the user's tokens. A tree, since a hash
    /// table of a million would keep the reactors waiting while it doubled.
    entries: RwLock<BTreeMap<(String, String), Entry>>,
    /// The revocations that a shared engine keeps have not been read yet.
    incomplete: AtomicBool,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Entry {
    until: u64,
    at: u64,
}

impl Revocations {
    /// Returns whether it changed anything.
    pub fn add(&self, revocation: &Revocation) -> bool {
        let Revocation { user, sid, until, at } = revocation;
        let mut entries = self.entries.write();
        let entry = entries.entry((user.clone(), sid.clone())).or_default();
        let wider = Entry { until: entry.until.max(*until), at: entry.at.max(*at) };
        std::mem::replace(entry, wider) != wider
    }

    /// Whether a revocation applies to `claims`. Claims that are not from a token come fresh from
    /// the backend, so only a revocation of their `sid` applies to them.
    pub fn bars(&self, claims: &Claims, is_token: bool, now: u64) -> bool {
        let entries = self.entries.read();
        let find = |user: &str, sid: &str| {
            entries.get(&(user.into(), sid.into())).filter(|entry| now < entry.until)
        };
        // A token that does not say when it was issued, or says the same second, may be from before.
        // So may one that claims to be from the future.
        let issued = claims.iat.map(clock::as_seconds).filter(|&at| at <= now + CLOCK_SKEW_SECONDS);
        let is_earlier = |entry: &Entry| is_token && issued.is_none_or(|issued| issued <= entry.at);
        let is_barred = |user: &CompactString| {
            find(user, "").is_some_and(is_earlier)
                || (!claims.sid.is_empty() && find(user, &claims.sid).is_some())
        };
        !entries.is_empty() && [&claims.user].into_iter().chain(&claims.aliases).any(is_barred)
    }

    /// Whether there is one for the same user and session, so that adding this takes no room.
    pub fn has(&self, revocation: &Revocation) -> bool {
        self.entries.read().contains_key(&(revocation.user.clone(), revocation.sid.clone()))
    }

    pub fn all(&self) -> Vec<Revocation> {
        self.page(None, 0, usize::MAX)
    }

    /// The next `count` that are in force at `now`, in the order of user and session.
    pub fn page(&self, after: Option<&Revocation>, now: u64, count: usize) -> Vec<Revocation> {
        let revocation = |((user, sid), &Entry { until, at }): (&(String, String), &Entry)| {
            (now < until).then(|| Revocation { user: user.clone(), sid: sid.clone(), until, at })
        };
        let start =
            after.map_or(Bound::Unbounded, |it| Bound::Excluded((it.user.clone(), it.sid.clone())));
        self.entries
            .read()
            .range((start, Bound::Unbounded))
            .filter_map(revocation)
            .take(count)
            .collect()
    }

    pub fn count(&self) -> usize {
        self.entries.read().len()
    }

    /// Drops the expired entries among a few from `start` on. Returns the key to continue from.
    pub fn sweep_from(&self, start: (String, String), now: u64) -> Option<(String, String)> {
        let mut entries = self.entries.write();
        let mut range = entries.range(start..);
        let slice = range.by_ref().take(SWEEP_SLICE);
        let over: Vec<_> =
            slice.filter(|(_, entry)| entry.until <= now).map(|(key, _)| key.clone()).collect();
        let next = range.next().map(|(key, _)| key.clone());
        over.iter().for_each(|key| _ = entries.remove(key));
        next
    }

    pub fn is_complete(&self) -> bool {
        !self.incomplete.load(Relaxed)
    }

    pub fn set_complete(&self, complete: bool) {
        self.incomplete.store(!complete, Relaxed);
    }
}

/// How far an issuer's clock may be ahead of ours.
const CLOCK_SKEW_SECONDS: u64 = 60;
const SWEEP_SLICE: usize = 256;
