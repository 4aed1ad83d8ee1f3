//! The lists of users by which a dead node's users go offline.
//!
//! Each node has one other node, its *keeper*, keep the list of the users that it holds. The keeper
//! reads the list only if that node dies, so it keeps the changes as they came, with no index.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use doorbell_core::online::User;
use doorbell_wire::schema::reports::ListChanges;
use futures_util::FutureExt;
use prost::Message;
use tokio::task::{JoinHandle, spawn_blocking, unconstrained};

use super::view::Node;

/// This node's list, on its way to the keeper.
#[derive(Default)]
pub struct OwnList {
    keeper: Option<Node>,
    /// The keeper needs the whole list.
    pub is_wanted: bool,
    /// The thread that is making the whole list, and the changes since it began.
    listing: Option<(JoinHandle<Vec<ListChanges>>, Vec<ListChanges>)>,
    /// The keeper has been sent all of it.
    pub is_kept: bool,
    outgoing: VecDeque<ListChanges>,
}

/// The lists of other nodes.
#[derive(Default)]
pub struct KeptLists {
    lists: BTreeMap<Node, KeptList>,
    /// The latest nodes whose users were taken over. Such a node may only have been out of reach.
    taken_over: VecDeque<Node>,
}

#[derive(Default)]
struct KeptList {
    /// Encoded changes. Protobuf reads many in a row as one.
    changes: Vec<u8>,
    /// Where the whole list that is coming began.
    beginning: Option<usize>,
    /// The length of the last whole list, unless a change has been missed since.
    whole_bytes: Option<usize>,
    last_asked: u64,
}

impl OwnList {
    pub fn set_keeper(&mut self, keeper: Option<Node>) {
        if keeper != self.keeper {
            *self = Self { keeper, ..Self::default() };
        }
    }

    pub fn handle_request(&mut self, asker: Node) {
        let is_under_way = self.listing.is_some() || self.outgoing.iter().any(|part| part.ends);
        self.is_wanted |= self.keeper == Some(asker) && !is_under_way;
    }

    pub fn send_changes(&mut self, changes: &[String]) {
        self.outgoing.extend(parts(changes).filter(|_| self.keeper.is_some()));
        self.listing.iter_mut().for_each(|(_, later)| later.extend(parts(changes)));
    }

    /// Has `list` run on a thread of its own if the whole list is wanted, and sends what it gave.
    pub fn make_whole(&mut self, list: impl FnOnce() -> BTreeSet<User> + Send + 'static) {
        if std::mem::take(&mut self.is_wanted) && self.keeper.is_some() {
            self.listing =
                Some((spawn_blocking(|| parts(&additions(list())).collect()), Vec::new()));
        }
        if let Some((thread, later)) = self.listing.take_if(|(thread, _)| thread.is_finished())
            && let Some(Ok(whole)) = unconstrained(thread).now_or_never()
        {
            let mark = |begins, ends| [ListChanges { begins, ends, changes: Vec::new() }];
            self.outgoing.extend(
                mark(true, false).into_iter().chain(whole).chain(later).chain(mark(false, true)),
            );
        }
    }

    /// The next few parts, so that a long list does not flood the broker.
    pub fn take_parts(&mut self) -> Vec<ListChanges> {
        let parts: Vec<_> = self.outgoing.drain(..self.outgoing.len().min(PARTS_AT_ONCE)).collect();
        self.is_kept |= parts.iter().any(|part| part.ends);
        parts
    }

    pub fn is_under_way(&self) -> bool {
        self.listing.is_some() || !self.outgoing.is_empty()
    }
}

impl KeptLists {
    /// Takes note of news from a node whose keeper this one is. Returns whether to ask it for its
    /// whole list, because some of that is missing or most of what is kept is out of date.
    pub fn should_ask(&mut self, node: Node, has_missed_news: bool, now: u64) -> bool {
        let list = self.lists.entry(node).or_default();
        if has_missed_news {
            (list.whole_bytes, list.beginning) = (None, None);
        }
        let is_fit = list
            .whole_bytes
            .is_some_and(|whole| list.changes.len() <= whole + whole / 2 + SPARE_BYTES);
        let should_ask =
            !is_fit && list.beginning.is_none() && list.last_asked + ASK_INTERVAL_MS < now;
        list.last_asked = if should_ask { now } else { list.last_asked };
        should_ask
    }

    /// `is_for_us` says whether this node is the sender's keeper. One that has been keeps the list
    /// until the new one has it.
    pub fn receive(&mut self, node: Node, part: ListChanges, is_for_us: bool) {
        if !is_for_us && part.ends {
            self.lists.remove(&node);
        }
        let Some(list) = self.lists.get_mut(&node) else { return };
        if !is_for_us {
            list.whole_bytes = None;
        }
        if part.begins {
            list.beginning = Some(list.changes.len());
        }
        let bytes = part.encoded_len();
        if list.changes.capacity() < list.changes.len() + bytes {
            list.changes.reserve_exact(bytes + list.changes.len() / 8);
        }
        part.encode(&mut list.changes).expect("a vector has room");
        if let Some(beginning) = list.beginning.take_if(|_| part.ends) {
            list.changes = list.changes[beginning..].to_vec();
            list.whole_bytes = Some(list.changes.len());
        }
    }

    pub fn is_whole(&self, node: Node) -> bool {
        self.lists.get(&node).is_some_and(|list| list.whole_bytes.is_some())
    }

    /// The list of a node that is gone, for [`users`], if this node kept it.
    pub fn take(&mut self, node: Node) -> Option<Vec<u8>> {
        let list = self.lists.remove(&node)?;
        self.taken_over.truncate(TAKEN_OVER_MAX - 1);
        self.taken_over.push_front(node);
        Some(list.changes)
    }

    /// Whether a node that has been heard is one whose users were taken over. It is told so once.
    pub fn has_come_back(&mut self, node: Node) -> bool {
        let index = self.taken_over.iter().position(|&found| found == node);
        index.and_then(|index| self.taken_over.remove(index)).is_some()
    }
}

pub fn change(user: &str, is_held: bool) -> String {
    format!("{}{user}", if is_held { '+' } else { '-' })
}

pub fn additions(users: BTreeSet<User>) -> Vec<String> {
    users.into_iter().map(|user| change(&user, true)).collect()
}

pub fn parts(changes: &[String]) -> impl Iterator<Item = ListChanges> {
    changes
        .chunks(CHANGES_PER_PART)
        .map(|part| ListChanges { changes: part.into(), ..ListChanges::default() })
}

/// Applies changes to a list.
pub fn apply(users: &mut BTreeSet<User>, part: ListChanges) {
    for change in part.changes {
        match change.split_at_checked(1) {
            Some(("+", user)) => _ = users.insert(user.into()),
            Some((_, user)) => _ = users.remove(user),
            None => {}
        }
    }
}

pub fn users(kept: &[u8]) -> BTreeSet<User> {
    let mut users = BTreeSet::new();
    apply(&mut users, ListChanges::decode(kept).expect("this node encoded it"));
    users
}

/// With the longest ids, a part is 200 KiB.
const CHANGES_PER_PART: usize = 200;
/// A quarter of a million users a second.
const PARTS_AT_ONCE: usize = 64;
const SPARE_BYTES: usize = 16 * 1024;
const ASK_INTERVAL_MS: u64 = 2000;
const TAKEN_OVER_MAX: usize = 1024;
