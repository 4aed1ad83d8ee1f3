//! Sending to a broker, and making sure that it has arrived.
//!
//! Once a caller is told of success, its next call may go to any node, and must not overtake. One
//! server puts all that it takes in one order, so it is enough that the server has the message. A
//! cluster has no such order, so there every node must say that it has the message. All the calls
//! that are waiting share one such question.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use doorbell_core::Error;
use doorbell_wire::schema::node::node_message::Body;
use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::heartbeats::Heartbeats;
use super::{Link, NO_ANSWER, SILENCE_MAX, Up};
use crate::record;

impl Link {
    /// Sends `messages` in order, and completes when nothing that is sent later can overtake them.
    pub(crate) async fn publish(&self, subject: &str, messages: Vec<Bytes>) -> Result<(), Error> {
        let up = self.up()?;
        self.send_listed(&up, subject, messages).await?;
        if up.server.confirms { self.await_nodes(&up).await } else { self.await_acks(&up).await }
    }

    /// Sends to one node, or else to all. It does not wait for the messages to arrive.
    pub(crate) async fn send(&self, to: Option<&str>, bodies: Vec<Body>) -> Result<(), Error> {
        let encode = |body| self.check_size(record::from_node(&self.node, body), 0);
        let (messages, up) =
            (bodies.into_iter().map(encode).collect::<Result<_, _>>()?, self.up()?);
        match to {
            Some(_) => up.send(&self.subject_of(to), messages).await,
            None => self.send_listed(&up, &self.subjects.all_nodes, messages).await,
        }
    }

    /// Sends records to all nodes. Nobody notices if they are lost.
    pub(crate) async fn announce(&self, records: Vec<Bytes>) -> Result<(), Error> {
        self.up()?.send(&self.subjects.all_nodes, records).await
    }

    /// Has our next heartbeat name messages that every node should get.
    pub(crate) fn list_as_sent(&self, messages: &[Bytes]) {
        self.heartbeats.lock().list_as_sent(messages);
    }

    /// On a cluster, completes when the nodes have all that has been listed as sent.
    pub(crate) async fn await_nodes(&self, up: &Arc<Up>) -> Result<(), Error> {
        let is_clustered = self.heartbeats.lock().is_checking();
        if is_clustered { self.await_acks(up).await } else { Ok(()) }
    }

    /// Tells the other nodes that this process is ending, so that they do not wait for it.
    pub async fn leave(&self) {
        self.update(Heartbeats::leave);
        if let Ok(up) = self.up() {
            let _ = timeout(LEAVING_WAIT_MAX, self.await_acks(&up)).await;
        }
    }

    /// Fails if the broker would refuse `message` with `overhead` bytes more.
    pub(crate) fn check_size<T: AsRef<[u8]>>(
        &self,
        message: T,
        overhead: usize,
    ) -> Result<T, Error> {
        match self.message_bytes_max().saturating_sub(overhead) {
            limit if message.as_ref().len() > limit => {
                Err(Error::invalid(format!("the broker takes at most {limit} bytes")))
            }
            _ => Ok(message),
        }
    }

    /// There is no limit while the link is down, since sending fails anyway.
    pub(crate) fn message_bytes_max(&self) -> usize {
        self.up().map_or(usize::MAX, |up| up.connection.message_bytes_max())
    }

    /// Sends heartbeats and acks as they fall due, until that fails.
    pub(super) async fn keep_sending_heartbeats(&self, up: &Up) -> Result<Infallible> {
        loop {
            self.has_outgoing.notified().await;
            let send = async |(to, body): (Option<String>, Body)| {
                let message = record::from_node(&self.node, body);
                up.connection.send(&self.subject_of(to.as_deref()), vec![message]).await
            };
            let sending =
                try_join_all(self.update(Heartbeats::take_outgoing).into_iter().map(send));
            timeout(SILENCE_MAX, sending).await.context("no answer")??;
        }
    }

    async fn send_listed(&self, up: &Up, subject: &str, messages: Vec<Bytes>) -> Result<(), Error> {
        let listed =
            if self.heartbeats.lock().is_checking() { messages.clone() } else { Vec::new() };
        up.send(subject, messages).await.map(|()| self.list_as_sent(&listed))
    }

    async fn await_acks(&self, up: &Arc<Up>) -> Result<(), Error> {
        let (time, mut acknowledged) =
            (self.update(Heartbeats::ask_for_acks), self.acknowledged.subscribe());
        let has_come =
            timeout(ACK_WAIT_MAX, acknowledged.wait_for(|&last| last >= time)).await.is_ok();
        // What went by an earlier connection may have been lost with it.
        match Arc::ptr_eq(up, &self.up()?) && has_come {
            true => Ok(()),
            false => Err(Error::internal().because(NO_ANSWER)),
        }
    }

    fn subject_of(&self, node: Option<&str>) -> String {
        let subjects = &self.subjects;
        node.map_or_else(
            || subjects.all_nodes.clone(),
            |node| format!("{}.{node}", subjects.one_node),
        )
    }
}

impl Up {
    async fn send(&self, subject: &str, messages: Vec<Bytes>) -> Result<(), Error> {
        let sent = timeout(SILENCE_MAX, self.connection.send(subject, messages)).await;
        sent.context(NO_ANSWER)
            .flatten()
            .map_err(|error| Error::internal().because(format!("{error:#}")))
    }
}

/// A node that is slow is waited for only a second, so this is for our own link.
const ACK_WAIT_MAX: Duration = Duration::from_secs(3);
const LEAVING_WAIT_MAX: Duration = Duration::from_millis(500);
