//! The worker processes of a run: who holds which users, and what they have to report.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::process::Stdio;
use std::time::Duration;

use crate::clock::Moment;
use crate::event::Names;
use crate::plan::{PROCESSES_MAX, Plan, Role};
use crate::protocol::Protocol;
use crate::worker::{
    Assignment, Destination, Directions, Order, POSTS_MAX, Pace, Sent, Status, Users,
};
use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

pub struct Fleet {
    workers: Vec<Worker>,
}

impl Fleet {
    /// Starts the workers. They open no connection yet.
    pub async fn start(plan: &Plan, names: &Names) -> Result<Self> {
        let directions = directions(plan, names)?;
        let shares = shares(plan)?;
        let window = WINDOW.div_ceil(shares.len() as u32);
        let mut workers = Vec::new();
        for (role, users) in shares {
            let mut directions = directions.clone();
            directions.names.accounts = names.accounts.only(users.all());
            let assignment = Assignment { role, users, window, directions };
            workers.push(Worker::start(&assignment).await.context("cannot start a worker")?);
        }
        Ok(Self { workers })
    }

    pub async fn connect(&mut self, rate: Option<u32>) -> Result<()> {
        let (start, stride) = (Moment::now(), self.workers.len() as u64);
        let all: u64 = self.workers.iter().map(|worker| worker.clients()).sum();
        for (next, worker) in (0..).zip(&mut self.workers) {
            // Scaled to the worker's share, so that the rates add up until the last client is in.
            let rate = rate.map(|rate| u64::from(rate) * stride * worker.clients() / all);
            let rate = rate.map(|rate| u32::try_from(rate).unwrap_or(u32::MAX).max(1));
            let pace = Pace { start, rate, next, stride, end: worker.clients() * stride };
            worker.send(&Order::Connect(pace)).await?;
        }
        Ok(())
    }

    /// Sets the storm and the churn of an event phase that begins at `start`.
    pub async fn disturb(&mut self, plan: &Plan, start: Moment) -> Result<()> {
        for worker in self.workers.iter_mut().filter(|worker| worker.role == Role::Storming) {
            let start = start + plan.storm.at;
            let pace = Pace { start, rate: None, next: 0, stride: 1, end: worker.clients() };
            worker.send(&Order::Reconnect(pace)).await?;
        }
        let churning = self.workers.iter_mut().filter(|worker| worker.role == Role::Churning);
        let churning: Vec<_> = churning.collect();
        let (rate, stride) = (plan.churn.rate, churning.len() as u64);
        for (next, worker) in (0..).zip(churning) {
            let pace = Pace { start, rate: Some(rate), next, stride, end: plan.turns_at(rate) };
            worker.send(&Order::Reconnect(pace)).await?;
        }
        Ok(())
    }

    /// Tells the workers how many events each user was sent.
    pub async fn settle(&mut self, personal: &[u32], broadcasts: u32) -> Result<()> {
        for worker in self.workers.iter_mut().filter(|worker| worker.role == Role::Measured) {
            let personal = worker.users.all().map(|user| personal[user as usize]).collect();
            worker.send(&Order::Settle(Sent { personal, broadcasts })).await?;
        }
        Ok(())
    }

    /// Every worker's status, always in the same order.
    pub async fn collect(&mut self) -> Result<Vec<Status>> {
        let statuses = try_join_all(self.workers.iter_mut().map(Worker::status));
        timeout(ANSWER_TIMEOUT, statuses).await.context("a worker has stopped answering")?
    }

    /// Returns once every connection is closed.
    pub async fn dismiss(self) -> Result<()> {
        let mut children: Vec<_> = self.workers.into_iter().map(|worker| worker.child).collect();
        try_join_all(children.iter_mut().map(Child::wait)).await?;
        Ok(())
    }
}

/// Dropping it closes its input, which is its signal to exit.
struct Worker {
    role: Role,
    users: Users,
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    async fn start(assignment: &Assignment) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // In a group of its own it does not hear Ctrl-C, and so lives to give its last status.
        command.arg("worker").process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let input = child.stdin.take().expect("it is piped");
        let output = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        let Assignment { role, users, .. } = *assignment;
        let mut worker = Self { role, users, child, input, output };
        worker.send(assignment).await?;
        Ok(worker)
    }

    fn clients(&self) -> u64 {
        self.users.count.into()
    }

    async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.input.write_all(line.as_bytes()).await.context("a worker has died")
    }

    async fn status(&mut self) -> Result<Status> {
        self.send(&Order::Report).await?;
        let line = self.output.next_line().await?.context("a worker has died")?;
        Ok(serde_json::from_str(&line)?)
    }
}

fn shares(plan: &Plan) -> Result<Vec<(Role, Users)>> {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let posts = plan.conduct.sends_receipts && plan.conduct.protocol == Protocol::Sse;
    let for_posts = if posts { POSTS_MAX * plan.gateways.len().min(16) } else { 0 };
    let capacity = descriptors.saturating_sub(DESCRIPTORS_RESERVED + for_posts as u64).max(1);
    let mut shares = Vec::new();
    for role in Role::ALL {
        let users = plan.users(role);
        let needed = (users.len() as u64).div_ceil(capacity) as u32;
        let count = plan.processes.filter(|_| role == Role::Measured).unwrap_or(needed);
        ensure!(
            (needed..=PROCESSES_MAX).contains(&count),
            "{} clients need {needed} processes, since each may open {descriptors} descriptors",
            users.len()
        );
        shares.extend(deal(users, count).map(|users| (role, users)));
    }
    Ok(shares)
}

/// Deals `users` out over at most `hands` workers, as they are dealt out over the gateways.
///
/// With as many workers as gateways, each worker thus has one gateway. Heartbeats that are sent
/// together then wake one process, and not every one.
fn deal(users: Range<u32>, hands: u32) -> impl Iterator<Item = Users> {
    let end = users.end;
    let hand =
        move |first: u32| Users { first, stride: hands, count: (end - first).div_ceil(hands) };
    users.take(hands as usize).map(hand)
}

pub fn directions(plan: &Plan, names: &Names) -> Result<Directions> {
    let destinations = plan.gateways.iter().map(|gateway| Destination::new(&gateway.url));
    let destinations: Vec<_> = destinations.collect::<Result<_>>()?;

    let mut sources = plan.sources.clone();
    let may_move = plan.conduct.comes_back && plan.route.reaches_all();
    let sharing = if may_move { 1 } else { destinations.len() as u32 };
    let wanted = plan.connections.div_ceil(sharing).div_ceil(PORTS_PER_SOURCE);
    let is_loopback = |it: &Destination| it.address.is_ipv4() && it.address.ip().is_loopback();
    if sources.is_empty() && wanted > 1 && destinations.iter().all(is_loopback) {
        let first = Ipv4Addr::LOCALHOST.to_bits();
        sources.extend((first..first + wanted).map(|bits| IpAddr::V4(bits.into())));
    }
    Ok(Directions {
        destinations,
        sources,
        may_move,
        trust: plan.trust.clone(),
        names: names.clone(),
        sign_in: plan.sign_in.clone(),
        conduct: plan.conduct,
        joins_broadcasts: plan.broadcasts.count > 0,
    })
}

/// First connections under way at once, over all workers: well inside a listener's usual backlog.
const WINDOW: u32 = 512;
/// For a worker's standard streams, epoll and waker, and the files that it reads under /proc.
const DESCRIPTORS_RESERVED: u64 = 32;
/// Linux tries the even half of its 28,000 ports first, and searches long once that fills up.
const PORTS_PER_SOURCE: u32 = 10_000;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_user_is_in_exactly_one_share() {
        let dealt = |users, hands| -> Vec<Vec<_>> {
            deal(users, hands).map(|it| it.all().collect()).collect()
        };
        assert_eq!(dealt(5..12, 3), [&[5, 8, 11][..], &[6, 9], &[7, 10]]);
        assert_eq!(dealt(0..2, 5), [[0], [1]]);
        assert!(dealt(7..7, 0).is_empty());
    }
}
