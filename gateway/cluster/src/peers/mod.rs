//! The nodes on one broker.
//!
//! They elect nobody. Each knows the others by their heartbeats, and keeps the latest commands and
//! all revocations, so that a node which has missed some can [catch up](catch_up) from any other.

mod catch_up;
mod changing;
mod recent;
mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use bytes::Bytes;
use changing::ChangingChannels;
use doorbell_core::{
    Action, Command, Error, Event, Forward, Position, Report, Revocation, is_valid_ticket,
};
use doorbell_wire::schema::handover::PeersState;
use doorbell_wire::schema::node;
use doorbell_wire::schema::node::node_message::Body;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use prost::Message;
use recent::RecentCommands;
use requests::Arrival;
use tokio::sync::{Semaphore, mpsc};

use crate::broker::Store;
use crate::link::within_time;
use crate::local::LocalPeers;
use crate::{Link, Metrics, Peers, record};

pub struct BrokerPeers {
    pub link: Arc<Link>,
    pub local: LocalPeers,
    pub changing: ChangingChannels,
    metrics: Arc<Metrics>,
    /// The link is up, and the gap before that has been declared.
    pub is_listening: AtomicBool,
    /// Why this node may lack revocations, until it first has them all.
    why_incomplete: Mutex<Option<String>>,
    /// The engine's revocations are to be read, for the first time or again.
    should_read_store: AtomicBool,
    recent: Mutex<RecentCommands>,
    /// Our requests that are under way, by id.
    asking: Mutex<BTreeMap<u64, mpsc::UnboundedSender<Arrival>>>,
    /// Bounds the other nodes' requests that are under way.
    responding: Arc<Semaphore>,
    announcements: mpsc::Sender<Bytes>,
}

impl BrokerPeers {
    pub fn start(link: Arc<Link>, local: LocalPeers, metrics: Arc<Metrics>) -> Arc<Self> {
        let (announcements, mut queued) = mpsc::channel(ANNOUNCEMENTS_MAX);
        let peers = Arc::new(Self {
            recent: RecentCommands::since(link.heartbeats.lock().next_order()).into(),
            link: link.clone(),
            local,
            changing: ChangingChannels::default(),
            metrics,
            is_listening: false.into(),
            why_incomplete: Some("reading the revocations".into()).into(),
            should_read_store: false.into(),
            asking: Mutex::default(),
            responding: Semaphore::new(RESPONDING_MAX).into(),
            announcements,
        });
        let weak = Arc::downgrade(&peers);
        let on_urgent =
            move |sender, body| weak.upgrade().map_or((), |it| it.receive_urgent(sender, body));
        link.on_urgent.get_or_init(|| Box::new(on_urgent));
        // A failure to send is a break in the link, which is reported as such.
        tokio::spawn(async move {
            let mut records = Vec::new();
            while queued.recv_many(&mut records, ANNOUNCEMENTS_MAX).await > 0 {
                let _ = link.announce(std::mem::take(&mut records)).await;
            }
        });
        peers
    }

    pub fn is_bus(&self) -> bool {
        self.link.subjects.is_bus
    }

    pub fn trouble(&self) -> Option<String> {
        let joining = || (!self.is_listening.load(SeqCst)).then(|| "catching up".into());
        self.link.failure().or_else(joining).or_else(|| self.why_incomplete.lock().clone())
    }

    pub fn save(&self) -> PeersState {
        let (commands_since, commands) = self.recent.lock().save();
        PeersState { peers: self.link.heartbeats.lock().roster.save(), commands, commands_since }
    }

    pub fn restore(&self, PeersState { peers, commands, commands_since }: PeersState) {
        self.link.heartbeats.lock().roster.restore(peers);
        *self.recent.lock() = RecentCommands::restore(commands_since, commands);
    }

    /// Carries out a command that every node gets, unless it is a repeat or out of date.
    pub fn apply(&self, request: node::Request) -> BoxFuture<'static, Result<Report, Error>> {
        self.link.heartbeats.lock().see_order(request.order);
        let mut command = Command::from(request.clone());
        match &mut command {
            Command::User(it) if !self.recent.lock().admit(&request, it) => {
                return ready(Ok(Report::default())).boxed();
            }
            Command::User(it) if request.is_late => self.prepare_late(it),
            Command::ResyncAll => self.link.forget_cached(),
            _ => {}
        }
        if let Command::User(it) = &command
            && let Action::Subscribe { channel, .. } | Action::Unsubscribe { channel } = &it.action
        {
            return self.changing.track(channel.clone(), self.local.apply(command));
        }
        self.local.apply(command)
    }

    /// The same for a command that a backend has sent straight to the bus. Its digest serves as its
    /// id, and it is newer than all that came before it.
    pub fn apply_from_bus(
        &self,
        command: Command,
        digest: u64,
        order: u64,
    ) -> BoxFuture<'static, Result<Report, Error>> {
        let order = order.max(self.recent.lock().newest()) + 1;
        self.apply(node::Request { id: digest, order, ..command.into() })
    }

    /// Has the engine keep what a command means for later nodes and for clients that resume.
    async fn store(&self, command: &Command) -> Result<(), Error> {
        if self.is_bus() {
            return Ok(());
        }
        let (up, revocation) = (self.link.up()?, command.revocation());
        let store = up.store();
        let work = match (command, &revocation) {
            (Command::ResyncAll, _) => store.renew_all_epochs(),
            (Command::Resync(name), _) if let Some(retention) = self.local.retention(name) => {
                store.renew_epoch(name, retention)
            }
            (_, Some(it)) => return store_revocation(store, it).await,
            _ => return Ok(()),
        };
        within_time(store, work).await
    }
}

#[async_trait]
impl Peers for BrokerPeers {
    async fn ask(&self, command: Command) -> Result<Report, Error> {
        let is_logout =
            matches!(&command, Command::User(it) if matches!(it.action, Action::Disconnect(_)));
        let stored = self.store(&command).await;
        if !is_logout {
            stored?;
            return self.ask_all(command).await;
        }
        // A logout must not wait for the broker, or for its caller to try again.
        let report = self.ask_all(command.clone()).await;
        if report.as_ref().is_err_and(|error| error.is_internal() && !error.is_under_way) {
            self.local.apply(command).await?;
        }
        stored.and(report)
    }

    async fn forward(&self, forward: Forward) -> Result<(), Error> {
        let node = forward.node().to_owned();
        let key = self.link.heartbeats.lock().roster.ticket_key(&node);
        if !key.is_some_and(|key| is_valid_ticket(&key, &forward.ticket, &forward.session)) {
            return self.local.forward(forward).await;
        }
        let request = Body::Request(Command::Forward(forward.into()).into());
        self.link.send(Some(&node), vec![request]).await
    }

    fn others(&self) -> BTreeSet<String> {
        self.link.heartbeats.lock().roster.in_reach()
    }

    fn announce(&self, event: Event) {
        let record = record::frame(Position::default(), &record::body(event));
        if self.announcements.try_send(record).is_err() {
            self.local.shared.metrics.announcements_dropped.inc();
        }
    }
}

async fn store_revocation(store: &dyn Store, revocation: &Revocation) -> Result<(), Error> {
    let encoded = node::Revocation::from(revocation.clone()).encode_to_vec();
    within_time(store, store.add_revocation(revocation, encoded)).await
}

const RESPONDING_MAX: usize = 1024;
/// Joins and leaves that may wait for the broker. More are dropped, and counted.
const ANNOUNCEMENTS_MAX: usize = 64 * 1024;
