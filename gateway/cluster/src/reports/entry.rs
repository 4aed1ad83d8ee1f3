//! One row of the [table](super::table): an event that waits for a receipt, or a report to be sent.

use bytes::Bytes;
use doorbell_core::{ChannelName, EventId};
use doorbell_wire::schema::reports::{Outcome, Report};

use super::view::Node;

#[derive(Clone)]
pub struct Entry {
    /// The event's channel, or else the user.
    pub subject: ChannelName,
    pub data: Bytes,
    pub outcome: Outcome,
    /// When the outcome became final.
    pub decided: Option<u64>,
    pub deadline: u64,
    pub stage: Stage,
}

#[derive(Clone, Copy)]
pub enum Stage {
    /// The event's channel is in this node's share. The node heard the event at `heard`, and will
    /// claim its report at `due` without asking the others.
    Ours {
        due: u64,
        heard: u64,
    },
    /// This node published the event at `since`, and has not heard it back from the broker. Either
    /// the event was lost, or the broker dropped it as a repeat or an old version.
    Expected {
        due: u64,
        since: u64,
    },
    /// No node has claimed the report yet. `asked` is when this node asked the others about it.
    Open {
        due: u64,
        asked: Option<u64>,
    },
    Claimed {
        claimant: Node,
        number: u64,
    },
}

impl Entry {
    /// The entry is left to another node at first.
    pub fn new(subject: &str, data: Bytes, outcome: Outcome, deadline: u64) -> Self {
        let stage = Stage::Open { due: deadline + OWNER_WAIT_MS, asked: None };
        Self { subject: subject.into(), data, outcome, decided: None, deadline, stage }
    }

    pub fn is_of_user(&self) -> bool {
        matches!(self.outcome, Outcome::Online | Outcome::Offline)
    }

    /// An upper estimate of the memory that it takes, in the table and in the indices.
    pub fn footprint(&self) -> usize {
        ENTRY_BYTES + self.subject.len() + self.data.len()
    }

    /// The entry without its channel and data, which every node has heard.
    pub fn summary(&self, id: EventId) -> Report {
        Report {
            id: Some(id.into()),
            outcome: self.outcome.into(),
            decided: self.decided.unwrap_or_default(),
            subject: if self.is_of_user() { self.subject.to_string() } else { String::new() },
            number: if let Stage::Claimed { number, .. } = self.stage { number } else { 0 },
            ..Report::default()
        }
    }

    pub fn whole(&self, id: EventId) -> Report {
        Report {
            subject: self.subject.to_string(),
            data: self.data.clone(),
            deadline: self.deadline,
            claimant: if let Stage::Claimed { claimant, .. } = self.stage { claimant } else { 0 },
            is_ours: matches!(self.stage, Stage::Ours { .. }),
            ..self.summary(id)
        }
    }
}

impl From<Report> for Entry {
    fn from(report: Report) -> Self {
        let (outcome, decided) = (report.outcome(), Some(report.decided).filter(|&time| time > 0));
        let entry =
            Self::new(&report.subject, report.data, outcome, report.deadline.max(report.decided));
        // Those that are decided come up in the order in which they were.
        let stage = decided.map_or(entry.stage, |due| Stage::Open { due, asked: None });
        Self { decided, stage, ..entry }
    }
}

/// How long a report is left to the node whose share it is in.
pub const OWNER_WAIT_MS: u64 = 2000;
pub const ENTRY_BYTES: usize = 320;
