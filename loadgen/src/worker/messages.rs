//! What a run and its workers say to each other.

use serde::{Deserialize, Serialize};

use super::dial::Directions;
use super::pace::Pace;
use crate::host::Usage;
use crate::plan::Role;
use crate::tally::Tally;

/// A worker's clients all have one role, so that a storm never holds up a measured client's read.
#[derive(Deserialize, Serialize)]
pub struct Assignment {
    pub role: Role,
    pub users: Users,
    /// How many first connections may be under way at once.
    pub window: u32,
    pub directions: Directions,
}

/// Every `stride`th user, from `first` on.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Users {
    pub first: u32,
    pub stride: u32,
    pub count: u32,
}

impl Users {
    pub fn nth(self, index: u32) -> u32 {
        self.first + index * self.stride
    }

    pub fn all(self) -> impl Iterator<Item = u32> {
        (0..self.count).map(move |index| self.nth(index))
    }
}

#[derive(Deserialize, Serialize)]
pub enum Order {
    /// Connect the clients for the first time.
    Connect(Pace),
    /// Reset the clients in turn, and connect each again.
    Reconnect(Pace),
    /// Answer with a [`Status`].
    Report,
    /// The run is over. Count what clients have missed after a notice.
    Settle(Sent),
}

#[derive(Deserialize, Serialize)]
pub struct Sent {
    /// How many events each of the worker's clients was sent.
    pub personal: Vec<u32>,
    pub broadcasts: u32,
}

#[derive(Deserialize, Serialize)]
pub struct Status {
    /// What happened since the last status.
    pub tally: Tally,
    pub open: u32,

    pub usage: Usage,
}
