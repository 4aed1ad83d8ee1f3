//! Requests and responses between the nodes on one broker.
//!
//! A request travels with the events, and its sender hears it back like any other node. So it has
//! the same place among the events on every node. A response goes to the asker alone.
//!
//! Nodes agree on nothing and keep nothing for one another. Each sends a heartbeat every second, so
//! that an asker knows whose responses to wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use doorbell_core::{Action, Command, Error, Event, Forward, Position, Report, is_valid_ticket};
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::node::{self, NodeMessage};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, timeout_at};

use crate::link::{failed, within_time};
use crate::local::LocalPeers;
use crate::setup::Subjects;
use crate::{Link, Peers, Responses, Sink, record};

pub struct BrokerPeers {
    pub link: Arc<Link>,
    pub local: LocalPeers,
    /// Whether the link is up, and the revocations that an engine keeps have been read.
    pub is_ready: AtomicBool,
    /// The other nodes, by id.
    nodes: Mutex<BTreeMap<String, Node>>,
    /// Our requests that are under way, by id.
    asking: Mutex<BTreeMap<u64, mpsc::UnboundedSender<Arrival>>>,
    /// Bounds the other nodes' requests that are under way.
    responding: Arc<Semaphore>,
    announcements: mpsc::Sender<Bytes>,
}

struct Node {
    last_heard: Instant,
    ticket_key: Option<[u8; 16]>,
}

/// What comes back for a request of ours.
enum Arrival {
    /// The request itself, which this node has begun to carry out.
    Echo(BoxFuture<'static, Result<Report, Error>>),
    Response(String, node::Response),
}

impl BrokerPeers {
    pub fn start(link: Arc<Link>, local: LocalPeers) -> Arc<Self> {
        let (announcements, mut queued) = mpsc::channel(ANNOUNCEMENTS_MAX);
        let (is_ready, nodes, asking) = Default::default();
        let responding = Semaphore::new(RESPONDING_MAX).into();
        let peers =
            Arc::new(Self { link, local, is_ready, nodes, asking, responding, announcements });
        let (beating, link) = (peers.clone(), peers.link.clone());
        // A failure to send is a break in the link, which is reported as such.
        tokio::spawn(async move {
            loop {
                sleep(HEARTBEAT_INTERVAL).await;
                beating.nodes.lock().retain(|_, node| node.last_heard.elapsed() < KEY_LIFETIME);
                beating.asking.lock().retain(|_, asker| !asker.is_closed());
                beating.send_heartbeat(false).await;
            }
        });
        tokio::spawn(async move {
            let mut records = Vec::new();
            while queued.recv_many(&mut records, ANNOUNCEMENTS_MAX).await > 0 {
                let _ = link.send(&link.subjects.all_nodes, std::mem::take(&mut records)).await;
            }
        });
        peers
    }

    pub fn is_bus(&self) -> bool {
        self.link.subjects.is_bus
    }

    pub async fn send_heartbeat(&self, wants_replies: bool) {
        let ticket_key = self.local.shared.ids.ticket_key.to_vec().into();
        let heartbeat = Body::Heartbeat(node::Heartbeat { ticket_key, wants_replies });
        let _ = self.send(None, vec![heartbeat]).await;
    }

    pub fn live_nodes(&self) -> BTreeSet<String> {
        let nodes = self.nodes.lock();
        nodes.iter().filter(|(_, node)| node.is_alive()).map(|(id, _)| id.clone()).collect()
    }

    /// Notes that another node is alive, and returns whether that is news.
    pub fn hear(&self, id: &str, ticket_key: Option<[u8; 16]>) -> bool {
        let mut nodes = self.nodes.lock();
        let before = nodes.remove(id);
        let ticket_key = ticket_key.or(before.as_ref().and_then(|node| node.ticket_key));
        nodes.insert(id.into(), Node { last_heard: Instant::now(), ticket_key });
        !before.is_some_and(|node| node.is_alive())
    }

    /// Takes a message that is not an event.
    pub async fn receive(self: &Arc<Self>, sender: String, body: Body) {
        let (peers, is_ours) = (self.clone(), sender == self.local.shared.ids.node);
        match body {
            Body::Heartbeat(heartbeat) if !is_ours => {
                // A newcomer is answered at once, so that it need not wait to learn of us.
                let is_new = self.hear(&sender, heartbeat.ticket_key[..].try_into().ok());
                if is_new || heartbeat.wants_replies {
                    tokio::spawn(async move { peers.send_heartbeat(false).await });
                }
            }
            Body::Request(request) if is_ours => {
                self.pass_to_asker(request.id, Arrival::Echo(self.local.apply(request.into())))
            }
            Body::Request(request) => {
                let permit = self.responding.clone().acquire_owned().await;
                let (id, work) = (request.id, self.local.apply(request.into()));
                // Apart from the receiver, so that a large census holds no event up.
                tokio::spawn(async move {
                    if let (Ok(report), 1..) = (work.await, id) {
                        let _ = peers.send(Some(&sender), responses(id, report)).await;
                    }
                    drop(permit);
                });
            }
            Body::Response(response) => {
                self.pass_to_asker(response.id, Arrival::Response(sender, response))
            }
            _ => {}
        }
    }

    fn pass_to_asker(&self, id: u64, arrival: Arrival) {
        self.asking.lock().get(&id).map(|asker| asker.send(arrival));
    }

    async fn request(&self, command: Command) -> Result<Responses, Error> {
        let (id, (asker, mut arrivals)) = (fastrand::u64(1..), mpsc::unbounded_channel());
        self.asking.lock().insert(id, asker);
        let (mut missing, mut deadline) = (self.live_nodes(), Instant::now() + ECHO_WAIT_MAX);
        self.send(None, vec![Body::Request(node::Request { id, ..command.into() })]).await?;
        let (mut own, mut others, mut parts) = (None, Report::default(), BTreeMap::new());
        while (own.is_none() || !missing.is_empty())
            && let Ok(Some(arrival)) = timeout_at(deadline, arrivals.recv()).await
        {
            match arrival {
                Arrival::Echo(work) => {
                    deadline = Instant::now() + RESPONSE_WAIT_MAX;
                    own = Some(work.await?);
                }
                Arrival::Response(sender, response) => {
                    let parts: &mut Vec<u8> = parts.entry(sender.clone()).or_default();
                    parts.extend(response.part);
                    if parts.len() as u64 == response.whole_bytes
                        && let Ok(report) = node::Report::decode(&parts[..])
                    {
                        others.add(report.into());
                        missing.remove(&sender);
                    }
                }
            }
        }
        self.asking.lock().remove(&id);
        let mut report =
            own.ok_or_else(|| failed(anyhow::anyhow!("the broker does not answer")))?;
        report.add(others);
        Ok(Responses { report, missing: missing.into_iter().collect() })
    }

    /// Sends to one node, or else to all.
    async fn send(&self, to: Option<&str>, bodies: Vec<Body>) -> Result<(), Error> {
        let Subjects { all_nodes, one_node, .. } = &self.link.subjects;
        let encode = |body| {
            let sender = self.local.shared.ids.node.clone();
            let message = NodeMessage { channel: String::new(), sender, body: Some(body) };
            self.link.check_size(record::frame(Position::default(), &message.encode_to_vec()), 0)
        };
        let messages = bodies.into_iter().map(encode).collect::<Result<_, _>>()?;
        let subject = to.map_or(all_nodes.clone(), |node| format!("{one_node}.{node}"));
        self.link.send(&subject, messages).await
    }

    /// For the nodes that start later, or that are cut off now.
    async fn keep_revocation(&self, command: &Command) -> Result<(), Error> {
        let Some(it) = command.revocation().filter(|_| !self.is_bus()) else { return Ok(()) };
        let (store, encoded) = (self.link.store()?, node::Revocation::from(it.clone()));
        within_time(&*store, store.add_revocation(&it, encoded.encode_to_vec())).await
    }
}

#[async_trait]
impl Peers for BrokerPeers {
    async fn ask(&self, command: Command) -> Result<Responses, Error> {
        let logout = match &command {
            Command::User(it) if matches!(it.action, Action::Disconnect(_)) => {
                Some(command.clone())
            }
            Command::User(_) | Command::RemoveHistory(_) | Command::Resync(_) => None,
            // On a plain bus, presence and the census are each node's own.
            _ if self.is_bus() => return self.local.ask(command).await,
            _ => None,
        };
        let kept = self.keep_revocation(&command).await;
        let responses = self.request(command).await;
        // A logout on this node must not wait for the broker, or for its caller to try again.
        if let Some(logout) = logout.filter(|_| responses.is_err()) {
            self.local.apply(logout).await?;
        }
        kept.and(responses)
    }

    async fn forward(&self, forward: Forward) -> Result<(), Error> {
        let node = forward.node().to_owned();
        let key = self.nodes.lock().get(&node).and_then(|node| node.ticket_key);
        if !key.is_some_and(|key| is_valid_ticket(&key, &forward.ticket, &forward.session)) {
            return self.local.forward(forward).await;
        }
        self.send(Some(&node), vec![Body::Request(Command::Forward(forward.into()).into())]).await
    }

    fn announce(&self, event: Event) {
        if self.is_bus() {
            return self.local.announce(event);
        }
        let record = record::frame(Position::default(), &record::body(event));
        if self.announcements.try_send(record).is_err() {
            self.local.shared.metrics.announcements_dropped.inc();
        }
    }
}

impl Node {
    fn is_alive(&self) -> bool {
        self.last_heard.elapsed() < SILENCE_MAX
    }
}

/// A report, in parts that fit the broker's messages.
fn responses(id: u64, report: Report) -> Vec<Body> {
    let whole = Bytes::from(node::Report::from(report).encode_to_vec());
    let part = |start| {
        let part = whole.slice(start..whole.len().min(start + PART_BYTES));
        Body::Response(node::Response { id, part, whole_bytes: whole.len() as u64 })
    };
    (0..whole.len().max(1)).step_by(PART_BYTES).map(part).collect()
}

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// For this long after a node dies, each request waits out [`RESPONSE_WAIT_MAX`].
const SILENCE_MAX: Duration = Duration::from_secs(4);
/// A node's clients may still be there after a break in its link.
const KEY_LIFETIME: Duration = Duration::from_secs(300);
/// A request that has not come back by then may have reached nobody.
const ECHO_WAIT_MAX: Duration = Duration::from_secs(3);
/// From the moment that the request came back.
const RESPONSE_WAIT_MAX: Duration = Duration::from_secs(1);
const RESPONDING_MAX: usize = 1024;
/// Joins and leaves that may wait for the broker. More are dropped, and counted.
const ANNOUNCEMENTS_MAX: usize = 64 * 1024;
/// A quarter of what NATS takes by default.
const PART_BYTES: usize = 256 * 1024;
