//! The messages that this node has heard and that no node is known to have carried out, and which
//! node is to carry them out.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub struct Backlog {
    /// Each with its id.
    items: VecDeque<(String, Item)>,
    bytes: usize,
    /// The id of the last mark, and how many items have come since.
    since: (String, u64),
    /// The id of the last item that is done.
    done: String,
    leader: Option<String>,
    /// When the leader last made a mark.
    last_led: Instant,
}

#[derive(Clone)]
pub enum Item {
    Message {
        is_request: bool,
        body: Bytes,
    },
    /// A leader's mark.
    Progress,
    /// The mark of a node that wants to know how far the leader has come.
    Question,
    /// Messages may be missing here. At the start, this node had not yet subscribed.
    Break {
        is_start: bool,
    },
}

/// What nodes publish among the emitters' messages.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub node: String,
    id: String,
    /// A leader names the last item that it has done.
    done: Option<String>,
}

impl Mark {
    pub fn new(node: &str, done: Option<String>) -> Self {
        Self { node: node.into(), id: new_id(), done }
    }
}

impl Default for Backlog {
    fn default() -> Self {
        let (items, since) = ([(new_id(), Item::Break { is_start: true })].into(), (new_id(), 0));
        Self {
            items,
            bytes: ITEM_BYTES,
            since,
            done: String::new(),
            leader: None,
            last_led: Instant::now(),
        }
    }
}

impl Backlog {
    /// For a lone node that has just started, and so has no client that could have missed anything.
    pub fn begin_as_leader(&mut self, node: &str) {
        (self.items, self.bytes, self.leader) = (VecDeque::new(), 0, Some(node.into()));
    }

    pub fn add_message(&mut self, is_request: bool, body: &[u8]) {
        self.since.1 += 1;
        let id = format!("{}/{}", self.since.0, self.since.1);
        self.push(id, Item::Message { is_request, body: Bytes::copy_from_slice(body) });
    }

    /// `is_ours` says that its node is known to be in this node's cluster.
    pub fn add_mark(&mut self, Mark { node, id, done }: Mark, is_ours: bool, this_node: &str) {
        self.since = (id.clone(), 0);
        self.push(id, if done.is_some() { Item::Progress } else { Item::Question });
        // A leader is still believed when this node has lost its way to the cluster.
        let Some(done) = done.filter(|_| is_ours || self.leader.as_ref() == Some(&node)) else {
            return;
        };
        self.drop_through(&done);
        // Of two that lead, the one with the lower id goes on.
        let keeps_lead = self.leader.as_deref() == Some(this_node) && this_node < &*node;
        if !keeps_lead || self.last_led.elapsed() > TAKEOVER {
            (self.leader, self.last_led) = (Some(node), Instant::now());
        }
    }

    pub fn note_break(&mut self) {
        self.since = (new_id(), 0);
        match self.items.back_mut() {
            Some((_, Item::Break { is_start })) => *is_start = false,
            _ => self.push(new_id(), Item::Break { is_start: false }),
        }
    }

    /// Starts the wait for a leader's mark again, since this node has not been listening for one.
    pub fn wait_again(&mut self) {
        self.last_led = Instant::now();
    }

    /// Has this node wait like any other. Another may have led since it last made a mark.
    pub fn step_back(&mut self) {
        (self.leader, self.last_led) = (None, Instant::now());
    }

    /// Whether this node is to carry out the first items now. Nodes with lower ids are first in
    /// line, and one that lacks messages comes after all the others.
    pub fn is_turn_of(&self, node: &str, others: &BTreeSet<String>, is_subscribed: bool) -> bool {
        let lacks_next = matches!(self.items.front(), Some((_, Item::Break { .. })));
        let rank = others.iter().filter(|other| other.as_str() < node).count().min(RANK_MAX);
        match (lacks_next, self.leader.as_deref() == Some(node)) {
            (false, true) => true,
            // Without a subscription this node cannot hear a leader. Nor should it report a loss
            // while messages are still being missed.
            _ if !is_subscribed => false,
            (true, true) if others.is_empty() => true,
            (true, _) => self.last_led.elapsed() > 2 * TAKEOVER + STAGGER * rank as u32,
            (false, false) => self.last_led.elapsed() > TAKEOVER + STAGGER * rank as u32,
        }
    }

    /// The next items to carry out: a break or a request alone, or else a batch that has neither. A
    /// request has no idempotency key, so a mark must follow it at once.
    pub fn first(&self) -> Vec<(String, Item)> {
        let mut bytes = 0;
        let fits = |(_, item): &&(String, Item)| {
            bytes += item.bytes();
            bytes <= BATCH_BYTES
                && !matches!(item, Item::Break { .. } | Item::Message { is_request: true, .. })
        };
        let count = self.items.iter().take_while(fits).count();
        self.items.iter().take(count.max(1)).cloned().collect()
    }

    /// This node has carried out all up to the item with that id.
    pub fn finish(&mut self, id: &str, node: &str) {
        self.drop_through(id);
        if self.last_led.elapsed() > TAKEOVER {
            self.leader = Some(node.into());
        }
    }

    pub fn done(&self) -> String {
        self.done.clone()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        !self.items.iter().any(|(_, item)| matches!(item, Item::Break { .. }))
    }

    fn push(&mut self, id: String, item: Item) {
        if self.bytes > BYTES_MAX {
            (self.items, self.bytes) =
                ([(new_id(), Item::Break { is_start: false })].into(), ITEM_BYTES);
        }
        self.bytes += item.bytes();
        self.items.push_back((id, item));
    }

    fn drop_through(&mut self, id: &str) {
        let found = (id != self.done).then(|| self.items.iter().position(|it| it.0 == id));
        if let Some(index) = found.flatten() {
            self.bytes -= self.items.drain(..=index).map(|(_, item)| item.bytes()).sum::<usize>();
            self.done = id.into();
        }
    }
}

impl Item {
    fn bytes(&self) -> usize {
        ITEM_BYTES + if let Self::Message { body, .. } = self { body.len() } else { 0 }
    }
}

fn new_id() -> String {
    format!("{:x}", u128::from_le_bytes(doorbell_core::random::bytes()))
}

/// How long a leader may make no mark.
pub const TAKEOVER: Duration = Duration::from_millis(1500);
const STAGGER: Duration = Duration::from_millis(250);
const RANK_MAX: usize = 4;
/// With more than this waiting, all of it is given up.
const BYTES_MAX: usize = 64 << 20;
const BATCH_BYTES: usize = 32 << 10;
const ITEM_BYTES: usize = 160;
