//! Getting the commands and revocations that a node has missed, from the others and the engine.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doorbell_core::{
    Action, Disconnect, Logout, Revocation, Revocations, UserCommand, clock, throttled,
};
use doorbell_wire::schema::each;
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::node::request::Command as Query;
use doorbell_wire::schema::node::{self, Missed, RevocationsQuery};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use siphasher::sip::SipHasher13;
use tokio::time::{sleep, timeout};

use super::{BrokerPeers, store_revocation};
use crate::cause::into_anyhow;
use crate::record;

impl BrokerPeers {
    /// Runs after a gap, before any more events are delivered. Fetches the commands that this node
    /// missed, and applies the disconnects and unsubscribes among them at once. The other commands
    /// wait behind the queued events, and revocations are fetched in the background.
    pub async fn catch_up_on_gap(&self) {
        self.link.forget_cached();
        let nodes = self.link.heartbeats.lock().roster.in_reach();
        let counted_as_dead = self.link.heartbeats.lock().take_counted_as_dead();
        let answers: Vec<_> = join_all(nodes.iter().map(|node| self.fetch_commands(node)))
            .await
            .into_iter()
            .flatten()
            .collect();
        let remembered = answers.iter().map(|missed| missed.commands_since).min();
        if counted_as_dead.zip(remembered).is_some_and(|(dead, remembered)| dead < remembered) {
            tracing::warn!(
                "no node remembers all the commands that this one missed; its clients must sign in again"
            );
            self.local.shared.limits.health.start_shedding(1.0, Duration::ZERO);
        }
        let ends_something = |request: &node::Request| match &request.command {
            Some(Query::Api(it)) => it.unsubscribe.is_some() || it.disconnect.is_some(),
            _ => false,
        };
        let commands = answers.into_iter().flat_map(|missed| missed.commands);
        commands.filter(ends_something).for_each(|it| drop(self.apply(it)));
        self.link.heartbeats.lock().roster.ask_all_again();
        self.should_read_store.store(true, SeqCst);
        self.link.catch_up_due.notify_one();
    }

    /// For a process that has taken over from another, with nothing lost.
    pub fn resume_after_upgrade(&self) {
        self.why_incomplete.lock().take_if(|_| self.local.shared.revocations.is_complete());
        self.should_read_store.store(true, SeqCst);
        self.link.catch_up_due.notify_one();
    }

    /// Asks each node that comes into reach, and the engine after each gap, for ever.
    pub async fn keep_catching_up(self: Arc<Self>) {
        loop {
            self.link.catch_up_due.notified().await;
            if let Err(error) = self.catch_up().await {
                let cause = format!("{error:#}");
                throttled!(warn, cause, "cannot get what this node may have missed; retrying");
                self.why_incomplete
                    .lock()
                    .iter_mut()
                    .for_each(|why_incomplete| why_incomplete.clone_from(&cause));
                sleep(RETRY_INTERVAL).await;
                self.link.catch_up_due.notify_one();
            }
        }
    }

    /// Whatever fails is left to be done again.
    async fn catch_up(&self) -> Result<()> {
        let read_again = |_: &_| self.should_read_store.store(true, SeqCst);
        let should_read = self.should_read_store.swap(false, SeqCst) && !self.is_bus();
        let stored = if should_read { self.read_store().await.map(Some) } else { Ok(None) };
        let (nodes_to_ask, mut failures) =
            (self.link.heartbeats.lock().roster.take_nodes_to_ask(), Vec::new());
        for node in &nodes_to_ask {
            let fetch =
                async { self.fetch_commands(node).await.and(self.fetch_revocations(node).await) };
            if let Err(cause) = fetch.await {
                let roster = &mut self.link.heartbeats.lock().roster;
                roster.ask_again(node);
                failures.push(format!("{}: {cause}", roster.describe(node)));
            }
        }
        let stored = stored.inspect_err(read_again)?;
        // One node's revocations will do to begin with.
        if failures.len() < nodes_to_ask.len().max(1) {
            self.local.shared.revocations.set_complete(true);
            *self.why_incomplete.lock() = None;
        }
        self.write_back(stored).await.inspect_err(read_again)?;
        ensure!(failures.is_empty(), failures.join(", "));
        Ok(())
    }

    /// The answer to a node that catches up.
    pub(super) fn missed_by(&self, query: Option<Query>) -> Missed {
        match query {
            Some(Query::MissedCommands(query)) => self.recent.lock().missed_by(query),
            Some(Query::MissedRevocations(RevocationsQuery { after, now, digest })) => {
                let (mut page, ours) =
                    self.page_of_revocations(after.map(Into::into).as_ref(), now);
                let same = if ours == digest { page.len().saturating_sub(1) } else { 0 };
                Missed { revocations: each(page.drain(same..)), ..Missed::default() }
            }
            _ => Missed::default(),
        }
    }

    /// Softens a logout that arrives late, since it also reaches connections that were made after
    /// it. If it revokes tokens or is very old, the clients are only told to reconnect, and their
    /// tokens are checked again when they sign in.
    pub(super) fn prepare_late(&self, command: &mut UserCommand) {
        self.metrics.bus_late_commands.inc();
        if let Action::Disconnect(logout) = &mut command.action
            && (logout.revoke_until.is_some()
                || logout.issued_at + LATE_SECONDS_MAX < clock::unix_seconds())
        {
            logout.reason = Disconnect::reconnect();
        }
    }

    /// Queues the commands that `node` has and this one lacks, and returns them.
    async fn fetch_commands(&self, node: &str) -> Result<Missed, String> {
        let query = Query::MissedCommands(self.recent.lock().query());
        let mut missed = self.ask_one(node, query).await?;
        for request in &mut missed.commands {
            request.is_late = true;
            self.link.enqueue(record::from_node(node, Body::Request(request.clone())));
        }
        Ok(missed)
    }

    async fn fetch_revocations(&self, node: &str) -> Result<(), String> {
        let (mut after, now) = (None, clock::unix_seconds());
        loop {
            let digest = self.page_of_revocations(after.as_ref(), now).1;
            let query = RevocationsQuery { after: after.map(Into::into), now, digest };
            let mut page: Vec<Revocation> =
                each(self.ask_one(node, Query::MissedRevocations(query)).await?.revocations);
            page.iter().for_each(|revocation| self.take_in(revocation));
            after = page.pop();
            if after.is_none() {
                return Ok(());
            }
        }
    }

    /// A page, and its digest.
    fn page_of_revocations(&self, after: Option<&Revocation>, now: u64) -> (Vec<Revocation>, u64) {
        let (page, mut hasher) =
            (self.local.shared.revocations.page(after, now, PAGE), SipHasher13::new());
        page.hash(&mut hasher);
        (page, hasher.finish())
    }

    /// Takes in the revocations that the engine keeps, and returns them.
    async fn read_store(&self) -> Result<Revocations> {
        let (up, now) = (self.link.up().map_err(into_anyhow)?, clock::unix_seconds());
        let records = timeout(READING_MAX, up.store().revocations(now)).await;
        let records = records.context("reading the revocations takes too long").flatten();
        let stored = Revocations::default();
        for record in records.inspect_err(|_| up.store().forget_cached())? {
            let revocation: Revocation = node::Revocation::decode(&record[..])?.into();
            if now < revocation.until && stored.add(&revocation) {
                self.take_in(&revocation);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(stored)
    }

    /// Gives the engine the revocations that it has lost.
    async fn write_back(&self, stored: Option<Revocations>) -> Result<()> {
        let Some(stored) = stored else { return Ok(()) };
        let (up, now) = (self.link.up().map_err(into_anyhow)?, clock::unix_seconds());
        let write = async |it: Revocation| store_revocation(up.store(), &it).await;
        let mut after = None;
        while let page = self.local.shared.revocations.page(after.as_ref(), now, PAGE)
            && !page.is_empty()
        {
            after = page.last().cloned();
            let lost: Vec<_> = page.into_iter().filter(|it| stored.add(it)).map(write).collect();
            let written =
                stream::iter(lost).buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await;
            written.map_err(into_anyhow)?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// A user with a revocation that is new to this node may have connections that its disconnect
    /// never reached, so they are made to sign in again.
    fn take_in(&self, revocation: &Revocation) {
        if self.local.sink.revoke(revocation) {
            let sid = Some(revocation.sid.clone()).filter(|sid| !sid.is_empty());
            let logout = Logout { sid, reason: Disconnect::reconnect(), ..Logout::default() };
            let personal = self.local.options.get().personal_channel(&revocation.user);
            self.local
                .shared
                .hub
                .command(&personal, UserCommand::disconnect(revocation.user.clone(), logout));
        }
    }
}

const PAGE: usize = 1024;
const WRITES_AT_ONCE: usize = 64;

/// After this, most of the connections that a logout meets are newer than it.
const LATE_SECONDS_MAX: u64 = 300;
const READING_MAX: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
