//! The members of one channel, from one to millions, at a cost that fits each.

use poller::Arena;
use smallvec::{SmallVec, smallvec};

use super::ConnectionId;

pub enum Members {
    /// One tab of one user: most channels.
    One(ConnectionId),
    /// An index into the shard's [`Groups`].
    Group(u32),
}

/// Where an event must be posted.
pub enum Target {
    Member(ConnectionId),
    Roster(usize),
}

/// The channels of a shard that have several members.
#[derive(Default)]
pub struct Groups(Arena<Group, 16>);

struct Group {
    direct: SmallVec<[ConnectionId; 3]>,
    /// How many further members each reactor has on its roster.
    rostered: Vec<u32>,
}

impl Groups {
    /// Adds a member, and returns whether it is listed here and not on a roster.
    pub fn add(&mut self, members: &mut Members, member: ConnectionId) -> bool {
        let group = match *members {
            Members::Group(index) => &mut self.0[index],
            Members::One(first) => {
                let group = Group { direct: smallvec![first, member], rostered: Vec::new() };
                *members = Members::Group(self.0.insert(group));
                return true;
            }
        };
        if group.direct.len() < DIRECT_MAX {
            group.direct.push(member);
            return true;
        }
        if group.rostered.len() <= member.reactor() {
            group.rostered.resize(member.reactor() + 1, 0);
        }
        group.rostered[member.reactor()] += 1;
        false
    }

    /// Removes a member, and returns whether any is left.
    pub fn remove(&mut self, members: &mut Members, member: ConnectionId, direct: bool) -> bool {
        let Members::Group(index) = *members else { return false };
        let group = &mut self.0[index];
        if direct {
            group.direct.retain(|listed| *listed != member);
        } else {
            group.rostered[member.reactor()] -= 1;
        }
        if group.direct.len() > 1 || group.rostered.iter().any(|&count| count > 0) {
            return true;
        }
        let last = group.direct.pop();
        self.0.remove(index);
        last.map(|last| *members = Members::One(last)).is_some()
    }

    pub fn count(&self, members: &Members) -> u32 {
        let Members::Group(index) = *members else { return 1 };
        self.0[index].direct.len() as u32 + self.0[index].rostered.iter().sum::<u32>()
    }

    pub fn for_each_target(&self, members: &Members, mut visit: impl FnMut(Target)) {
        let group = match *members {
            Members::One(member) => return visit(Target::Member(member)),
            Members::Group(index) => &self.0[index],
        };
        group.direct.iter().for_each(|&member| visit(Target::Member(member)));
        let reactors = group.rostered.iter().enumerate().filter(|&(_, &count)| count > 0);
        reactors.for_each(|(reactor, _)| visit(Target::Roster(reactor)));
    }
}

/// More tabs and devices than a user usually has, and few enough to post to under a lock.
const DIRECT_MAX: usize = 8;
