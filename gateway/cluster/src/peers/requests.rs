//! Requests and responses between nodes.
//!
//! A command travels with the events, and its sender hears it back like any other node. So it has
//! the same place among the events on every node. A response goes to the asker alone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use doorbell_core::{Command, Error, Report, journal};
use doorbell_wire::schema::node;
use doorbell_wire::schema::node::node_message::Body;
use futures_util::future::BoxFuture;
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::BrokerPeers;
use crate::link::{NO_ANSWER, failed};

/// What comes back for a request of ours.
pub enum Arrival {
    /// The request itself, which this node has begun to carry out.
    Echo(BoxFuture<'static, Result<Report, Error>>),
    Response(String, node::Response),
}

/// A request of ours, for as long as it is under way.
struct Asking<'a> {
    peers: &'a BrokerPeers,
    id: u64,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
    /// What has come of each node's response.
    parts: BTreeMap<String, Vec<u8>>,
}

impl BrokerPeers {
    /// Has every node carry out a command.
    pub(super) async fn ask_all(&self, command: Command) -> Result<Report, Error> {
        self.link.has_met_nodes().await;
        let (mut asking, mut awaited) =
            (Asking::new(self), self.link.heartbeats.lock().roster.in_reach());
        let (live, mut deadline) =
            (self.link.heartbeats.lock().roster.live(), Instant::now() + ECHO_WAIT_MAX);
        let order = self.link.heartbeats.lock().next_order();
        let request = node::Request { id: asking.id, order, ..command.into() };
        self.link.send(None, vec![Body::Request(request)]).await?;
        let (mut own, mut responses) = (None, BTreeMap::new());
        while (own.is_none() || !awaited.is_empty())
            && let Ok(Some(arrival)) = timeout_at(deadline, asking.arrivals.recv()).await
        {
            match arrival {
                Arrival::Echo(work) => {
                    deadline = Instant::now() + RESPONSE_WAIT_MAX;
                    own = Some(work.await);
                }
                Arrival::Response(sender, part) => {
                    if let Some(response) = asking.add::<node::Report>(&sender, part) {
                        awaited.remove(&sender);
                        responses.insert(sender, response);
                    }
                }
            }
        }

        let mut report = own.ok_or_else(|| failed(anyhow::anyhow!(NO_ANSWER)))??;
        let roster = &self.link.heartbeats.lock().roster;
        // A node that has left meanwhile has no clients.
        for node in live.intersection(&roster.live()) {
            responses.entry(node.clone()).or_insert_with(|| Err(NO_RESPONSE.into()));
        }
        for (node, response) in responses {
            match response {
                Ok(other) => report.add(other.into()),
                Err(cause) => report.missing.push(format!("{}: {cause}", roster.describe(&node))),
            }
        }
        // A node's journal ends with it.
        if let Some(loss) = roster.last_loss() {
            let lost = journal::now().saturating_sub(loss.elapsed().as_micros() as u64);
            report.journal.complete_since = report.journal.complete_since.max(lost);
        }
        Ok(report)
    }

    /// Asks one node for what this one has missed.
    pub(super) async fn ask_one(
        &self,
        node: &str,
        query: node::request::Command,
    ) -> Result<node::Missed, String> {
        let mut asking = Asking::new(self);
        let request = node::Request { id: asking.id, command: Some(query), ..Default::default() };
        self.link
            .send(Some(node), vec![Body::Request(request)])
            .await
            .map_err(|error| error.cause)?;
        while let Ok(Some(Arrival::Response(sender, part))) =
            timeout(RESPONSE_WAIT_MAX, asking.arrivals.recv()).await
        {
            if let Some(response) = asking.add(&sender, part) {
                return response;
            }
        }
        Err(NO_RESPONSE.into())
    }

    /// Takes a request in its place among the events.
    pub async fn receive(self: &Arc<Self>, sender: String, request: node::Request) {
        let id = request.id;
        if request.is_late {
            drop(self.apply(request));
        } else if sender == self.local.shared.ids.node {
            self.pass_to_asker(id, Arrival::Echo(self.apply(request)));
        } else {
            let permit = self.responding.clone().acquire_owned().await;
            let (peers, work) = (self.clone(), self.apply(request));
            // Apart from the receiver, so that a large census holds no event up.
            tokio::spawn(async move {
                let report = work.await.map(node::Report::from).map_err(|error| error.cause);
                peers.respond(&sender, id, report).await;
                drop(permit);
            });
        }
    }

    /// Takes a response, or the query of a node that catches up. Two nodes may be holding their
    /// events back for each other's answers.
    pub(super) fn receive_urgent(self: Arc<Self>, sender: String, body: Body) {
        match body {
            Body::Response(it) => self.pass_to_asker(it.id, Arrival::Response(sender, it)),
            Body::Request(request)
                if let Ok(permit) = self.responding.clone().try_acquire_owned() =>
            {
                tokio::spawn(async move {
                    self.respond(&sender, request.id, Ok(self.missed_by(request.command))).await;
                    drop(permit);
                });
            }
            _ => {}
        }
    }

    async fn respond(&self, asker: &str, id: u64, result: Result<impl Message, String>) {
        let failure = result.as_ref().err().cloned().unwrap_or_default();
        let whole = Bytes::from(result.map(|it| it.encode_to_vec()).unwrap_or_default());
        let part = |start| {
            let part = whole.slice(start..whole.len().min(start + PART_BYTES));
            let (whole_bytes, failure) = (whole.len() as u64, failure.clone());
            Body::Response(node::Response { id, part, whole_bytes, failure })
        };
        if id != 0 {
            let parts = (0..whole.len().max(1)).step_by(PART_BYTES).map(part);
            let _ = self.link.send(Some(asker), parts.collect()).await;
        }
    }

    fn pass_to_asker(&self, id: u64, arrival: Arrival) {
        self.asking.lock().get(&id).map(|asker| asker.send(arrival));
    }
}

impl<'a> Asking<'a> {
    fn new(peers: &'a BrokerPeers) -> Self {
        let (id, (asker, arrivals)) = (fastrand::u64(1..), mpsc::unbounded_channel());
        peers.asking.lock().insert(id, asker);
        Self { peers, id, arrivals, parts: BTreeMap::new() }
    }

    /// Returns a node's response once it is whole.
    fn add<T: Message + Default>(
        &mut self,
        sender: &str,
        response: node::Response,
    ) -> Option<Result<T, String>> {
        if !response.failure.is_empty() {
            return Some(Err(response.failure));
        }
        let parts = self.parts.entry(sender.into()).or_default();
        parts.extend(response.part);
        let is_whole = parts.len() as u64 == response.whole_bytes;
        is_whole.then(|| T::decode(&std::mem::take(parts)[..]).map_err(|error| error.to_string()))
    }
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.peers.asking.lock().remove(&self.id);
    }
}

const NO_RESPONSE: &str = "no response";
/// A request that has not come back by then may have reached nobody.
const ECHO_WAIT_MAX: Duration = Duration::from_secs(3);
/// From the moment that the request came back. A node gives a busy connection one second of it.
const RESPONSE_WAIT_MAX: Duration = Duration::from_millis(1500);
/// A quarter of what NATS takes by default.
const PART_BYTES: usize = 256 * 1024;
