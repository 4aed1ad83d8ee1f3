//! What clients saw over some stretch of time.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::latency::Latencies;

/// Tallies add up, over workers and over time.
#[derive(Default, Deserialize, Serialize)]
pub struct Tally {
    /// From a client's first attempt to its `connect` push.
    pub connects: Latencies,
    /// From the moment a client was due to be reset to its next `connect` push.
    pub storm_reconnects: Latencies,
    pub churn_reconnects: Latencies,
    /// Turns to be reset that found the client without a connection.
    pub resets_skipped: u64,
    /// Connections that the other side ended, and whose clients set out to come back.
    pub breaks: Causes,
    /// From such a break to the next `connect` push.
    pub returns: Latencies,
    /// Attempts to connect that failed and were made again.
    pub retries: Causes,
    /// Clients that gave up connecting.
    pub failures: Causes,
    /// Connections that the other side ended for good.
    pub drops: Causes,
    pub personal: Arrivals,
    pub broadcast: Arrivals,
    /// Events for another user, and messages that could not be read.
    pub unexpected: u64,
    pub resyncs: Causes,
    pub pings: u64,
    pub receipts: u64,
    pub receipt_failures: Causes,
    /// Those that the generator itself could not send in time.
    pub receipts_late: u64,
    /// Stretches in which a worker was never out of input. No event waited on it for longer.
    pub read_lag: Latencies,
}

impl Tally {
    pub fn delivered(&self) -> u64 {
        self.personal.latencies.count() + self.broadcast.latencies.count()
    }

    /// Why a connection failed or ended, if any has.
    pub fn first_fault(&self) -> Option<&str> {
        let all = [&self.failures, &self.retries, &self.drops, &self.breaks];
        all.into_iter().find_map(|causes| causes.0.keys().next()).map(String::as_str)
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        self.connects += &other.connects;
        self.storm_reconnects += &other.storm_reconnects;
        self.churn_reconnects += &other.churn_reconnects;
        self.resets_skipped += other.resets_skipped;
        self.breaks += &other.breaks;
        self.returns += &other.returns;
        self.retries += &other.retries;
        self.failures += &other.failures;
        self.drops += &other.drops;
        self.personal += &other.personal;
        self.broadcast += &other.broadcast;
        self.unexpected += other.unexpected;
        self.resyncs += &other.resyncs;
        self.pings += other.pings;
        self.receipts += other.receipts;
        self.receipts_late += other.receipts_late;
        self.receipt_failures += &other.receipt_failures;
        self.read_lag += &other.read_lag;
    }
}

/// Events of one kind that reached measured clients.
#[derive(Default, Deserialize, Serialize)]
pub struct Arrivals {
    /// One value for each event's first arrival at a client.
    pub latencies: Latencies,
    pub duplicated: u64,
    pub reordered: u64,
    /// Those that never came to a client that was told to read its state again.
    pub missed: u64,
}

impl AddAssign<&Self> for Arrivals {
    fn add_assign(&mut self, other: &Self) {
        self.latencies += &other.latencies;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.missed += other.missed;
    }
}

/// How often each thing went wrong.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Causes(BTreeMap<String, u64>);

impl Causes {
    pub fn add(&mut self, cause: String, count: u64) {
        let fits = self.0.len() < CAUSES_MAX || self.0.contains_key(&cause);
        *self.0.entry(if fits { cause } else { "other causes".into() }).or_default() += count;
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }
}

impl AddAssign<&Self> for Causes {
    fn add_assign(&mut self, other: &Self) {
        for (cause, &count) in &other.0 {
            self.add(cause.clone(), count);
        }
    }
}

impl Display for Causes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (cause, count)) in self.0.iter().enumerate() {
            write!(formatter, "{}{count} x {cause}", if index == 0 { "" } else { "; " })?;
        }
        Ok(())
    }
}

/// A cause may quote the server, which could word each one differently.
const CAUSES_MAX: usize = 100;
