//! Messages from a reactor's socket to another socket, on this node or on any other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use doorbell_cluster::Peers;
use doorbell_core::limit::{Charge, ITEM_BYTES, Ledger};
use doorbell_core::options::Current;
use doorbell_core::session::Shared;
use doorbell_core::{Forward, throttled};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

pub struct Forwarder {
    shared: Arc<Shared>,
    peers: Arc<dyn Peers>,
    /// What is for other nodes, by the session that it is for.
    waiting: Mutex<BTreeMap<String, Vec<Waiting>>>,
    ledger: Arc<Ledger>,
    arrived: Notify,
    /// The other nodes that are in reach.
    pub others: Current<BTreeSet<String>>,
}

struct Waiting {
    message: Forward,
    bounce: Option<Forward>,
    _charge: Charge,
}

impl Forwarder {
    pub(super) fn new(shared: Arc<Shared>, peers: Arc<dyn Peers>) -> Self {
        let (waiting, ledger, arrived) = Default::default();
        Self { shared, peers, waiting, ledger, arrived, others: Current::new(Arc::default()) }
    }

    /// It never blocks. If `message` cannot be sent, `bounce` is delivered on this node.
    pub fn forward(&self, message: Forward, bounce: Option<Forward>) {
        if message.node() == self.shared.ids.node {
            if !deliver(&self.shared, &message) {
                self.bounce(bounce);
            }
        } else if self.ledger.bytes() > WAITING_BYTES_MAX {
            throttled!(warn, "too much waits for other nodes, so polling clients must reconnect");
            self.bounce(bounce);
        } else {
            let _charge = self.ledger.charge(message.message.len() + 4 * ITEM_BYTES);
            let mut waiting = self.waiting.lock();
            waiting.entry(message.session.clone()).or_default().push(Waiting {
                message,
                bounce,
                _charge,
            });
            self.arrived.notify_one();
        }
    }

    /// Sends what is for other nodes, for ever. One session's messages go one after the other.
    pub async fn run(&self) {
        let send = async |all: Vec<Waiting>| {
            let mut has_failed = !self.others.get().contains(all[0].message.node());
            for Waiting { message, bounce, .. } in all {
                has_failed = has_failed || self.peers.forward(message).await.is_err();
                self.bounce(bounce.filter(|_| has_failed));
            }
        };
        loop {
            let _ = timeout(ROSTER_CHECK_INTERVAL, self.arrived.notified()).await;
            self.others.set(self.peers.others().into());
            let waiting = std::mem::take(&mut *self.waiting.lock());
            join_all(waiting.into_values().map(send)).await;
        }
    }

    fn bounce(&self, bounce: Option<Forward>) {
        bounce.inspect(|it| _ = deliver(&self.shared, it));
    }
}

/// Hands a message to a reactor of this node. Returns whether its session's id is one of this node's.
pub(super) fn deliver(shared: &Shared, forward: &Forward) -> bool {
    let Some(connection) = shared.ids.connection(&forward.session) else { return false };
    let charge = shared.limits.input.charge(forward.message.len());
    shared.hub.forward(connection, forward.message.to_vec(), forward.is_relay, charge);
    true
}

const ROSTER_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const WAITING_BYTES_MAX: usize = 32 << 20;
