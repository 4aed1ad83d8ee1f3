//! The nodes that take part in reporting, as their news shows them. There is no I/O here.
//!
//! A node hears its own news back through the broker. Only while it does can it tell another node's
//! silence from its own deafness, so that echo is the clock for all that depends on others.

use std::collections::BTreeMap;

use doorbell_core::online::Online;
use doorbell_wire::schema::reports::News;

/// The digest of a node's id.
pub type Node = u64;

pub struct View {
    pub us: Node,
    has_broker: bool,
    /// This node is among them, by its echo.
    nodes: BTreeMap<Node, Peer>,
    /// Since when every echo has come, and in time.
    unbroken_since: u64,
    /// A question that was asked before this may not have been heard, or its answer may be lost.
    calm_since: u64,
}

struct Peer {
    /// Its latest, without the items.
    news: News,
    heard: u64,
    /// All of its news from this number on has come.
    whole_from: u64,
}

impl View {
    pub fn new(us: Node, has_broker: bool) -> Self {
        Self { us, has_broker, nodes: BTreeMap::new(), unbroken_since: 0, calm_since: 0 }
    }

    /// Returns whether all of the node's earlier news has come.
    pub fn receive(&mut self, node: Node, news: News, now: u64) -> bool {
        let (number, sent, is_behind) = (news.number, news.time, news.is_behind);
        let last = self.nodes.get(&node).filter(|last| last.news.number.wrapping_add(1) == number);
        let (is_next, whole_from) = (last.is_some(), last.map_or(number, |last| last.whole_from));
        let is_steady = last.is_some_and(|last| now < last.heard + LATE_MS);
        self.nodes.insert(node, Peer { news, heard: now, whole_from });
        if node == self.us && !(is_steady && now < sent + LATE_MS) {
            (self.unbroken_since, self.calm_since) = (now, self.calm_since.max(now));
            self.nodes.values_mut().for_each(|peer| peer.heard = now);
        } else if !is_steady || is_behind {
            self.calm_since = self.calm_since.max(now);
        }
        is_next
    }

    /// Whether all of a node's news has come, from that number on.
    pub fn has_all_news_of(&self, node: Node, first: u64) -> bool {
        self.nodes.get(&node).is_some_and(|peer| peer.whole_from <= first)
    }

    /// Forgets the nodes that have left or died, and returns them.
    pub fn take_gone(&mut self, now: u64) -> Vec<Node> {
        let (us, echoed) = (self.us, self.echoed());
        let is_gone = |&node: &Node, peer: &mut Peer| {
            node != us && (peer.news.has_left || peer.heard + DEAD_MS < echoed)
        };
        let gone: Vec<_> = self.nodes.extract_if(.., is_gone).map(|(node, _)| node).collect();
        if !gone.is_empty() {
            // The node that takes their users over may notice a moment later.
            self.calm_since = now + Online::ANSWER_MS;
        }
        gone
    }

    /// Whether every node has had time to answer a question that this node sent at `asked`. With
    /// `None`, no question was sent, which is enough only for a node that has no broker.
    pub fn is_answered(&self, asked: Option<u64>) -> bool {
        let has_had_time = |asked: u64| {
            let answered = asked + Online::ANSWER_MS / 2;
            let has_spoken = |peer: &Peer| peer.heard >= answered;
            asked > self.calm_since
                && self.echoed() >= answered
                && self.nodes.values().all(has_spoken)
        };
        !self.has_broker || asked.is_some_and(has_had_time)
    }

    /// Whether this node has heard all that was said from `start` until a moment ago.
    pub fn has_listened(&self, start: u64, now: u64) -> bool {
        !self.has_broker || (self.unbroken_since <= start && !self.is_behind(now))
    }

    pub fn is_behind(&self, now: u64) -> bool {
        self.has_broker && self.echoed() + LATE_MS < now
    }

    /// Whether some node is silent, and so may have died. Our news passes this on, because a node
    /// that started later has never heard of the silent one, and would not wait for it.
    pub fn has_silent_node(&self, now: u64) -> bool {
        self.nodes.values().any(|peer| peer.heard + SILENT_MS < now)
    }

    /// Whether this node has listened for long enough to know the others.
    pub fn has_met_nodes(&self) -> bool {
        self.nodes.get(&self.us).is_some_and(|ours| ours.heard >= self.unbroken_since + MEETING_MS)
    }

    /// Which of how many shares of the channels is this node's, if any is.
    pub fn share(&self) -> Share {
        match self.has_broker {
            true => Share {
                index: self.available().position(|it| it == self.us),
                count: self.available().count(),
            },
            false => Share { index: Some(0), count: 1 },
        }
    }

    /// The node that is to take this one's users over if it dies: the next in a ring.
    pub fn keeper(&self) -> Option<Node> {
        let others = || self.available().filter(|&node| node != self.us);
        others().find(|&node| node > self.us).or_else(|| others().next())
    }

    pub fn save(&self) -> BTreeMap<Node, News> {
        self.nodes.iter().map(|(&node, peer)| (node, peer.news.clone())).collect()
    }

    pub fn restore(&mut self, saved: BTreeMap<Node, News>, now: u64) {
        let peer = |news: News| Peer { whole_from: news.number, news, heard: now };
        self.nodes.extend(saved.into_iter().map(|(node, news)| (node, peer(news))));
    }

    fn available(&self) -> impl Iterator<Item = Node> {
        self.nodes.iter().filter(|(_, peer)| peer.news.is_available).map(|(&node, _)| node)
    }

    /// When we sent the last news that has come back.
    fn echoed(&self) -> u64 {
        self.nodes.get(&self.us).map_or(0, |ours| ours.news.time)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Share {
    index: Option<usize>,
    pub count: usize,
}

impl Share {
    /// Whether the channel with that digest is this node's.
    pub fn has(self, channel: u64) -> bool {
        self.index.is_some_and(|index| channel % self.count as u64 == index as u64)
    }

    /// Whether no node is known to have a share.
    pub fn is_unknown(self) -> bool {
        self.count == 0
    }
}

/// The longest that a node goes without sending news.
pub const INTERVAL_MS: u64 = 250;
const LATE_MS: u64 = 4 * INTERVAL_MS;
const SILENT_MS: u64 = 3 * INTERVAL_MS;
const MEETING_MS: u64 = 2 * INTERVAL_MS;
const DEAD_MS: u64 = 5000;
