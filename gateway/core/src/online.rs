//! Which users have just come or gone, and whether that is news to the backend.
//!
//! A node *holds* a user from when the backend knows her to be online, until it has been told
//! otherwise or another node holds her. While she is connected that takes no memory here, since the
//! hub has her. Before a node reports her online or offline, it asks the others whether they hold
//! her. If two ask at once, the earlier arrival reports, and so does the later departure.
//!
//! A node lets go of a user only for one that has held her at a later time. The times that a node
//! gives never go back, so two nodes cannot each let go for the other, however late their messages are.
//!
//! Times are Unix milliseconds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use compact_str::CompactString;
use parking_lot::Mutex;

use crate::hub::Hub;
use crate::{ChannelName, clock};

pub struct Online {
    is_on: AtomicBool,
    personal_prefix: ChannelName,
    /// It is locked before any of the hub's shards, so that a join and its meaning are one step.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    changing: BTreeMap<User, Change>,
    timers: BTreeSet<(u64, User)>,
    outputs: Vec<(User, Output)>,
    /// How long a user is away before the other nodes are asked about her.
    away_ms: u64,
    /// The latest time at which this node has said that it holds a user. It runs ahead of the clock
    /// if another node's clock does.
    latest: u64,
    /// How many calls of [`Online::list`] are under way.
    listings: usize,
    /// Set from `forget_held` until `all_arrive_again`. Meanwhile a connected user does not count
    /// as held.
    is_unsure: bool,
}

pub type User = CompactString;

#[derive(Clone, Copy)]
pub struct Change {
    pub stage: Stage,
    /// When she came or went.
    pub since: u64,
    due: u64,
    /// When the other nodes were last asked about her.
    asked: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The user has connections, but all are still signing in and may yet be refused.
    SigningIn,
    /// The user has signed in, and this node does not hold her yet.
    Arriving,
    /// She is held, and her last connection has ended. She is *leaving* once others are asked.
    Away,
}

/// What one node says to the others about a user.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Message {
    /// She came at this time. Does anyone hold her?
    Arriving(u64),
    /// She went at this time. Does anyone else hold her?
    Leaving(u64),
    /// The sender holds her at this time.
    Held(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    Send(Message),
    /// The backend is to be told that she is online, or offline.
    Report {
        is_online: bool,
    },
    /// She came and went while there was no room for a report.
    Unreported,
    /// Whether this node holds her from now on.
    Holds(bool),
}

impl Online {
    /// How long the other nodes are given to answer.
    pub const ANSWER_MS: u64 = 1000;

    pub fn new(personal_prefix: ChannelName) -> Self {
        Self { is_on: false.into(), personal_prefix, state: Mutex::default() }
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Sets how long a user is away before the other nodes are asked about her. `None` turns the
    /// tracking of users off.
    pub fn configure(&self, away_ms: Option<u64>) {
        let mut state = self.state.lock();
        self.is_on.store(away_ms.is_some(), Relaxed);
        match away_ms {
            Some(away_ms) => state.away_ms = away_ms,
            None => {
                *state =
                    State { listings: state.listings, latest: state.latest, ..State::default() }
            }
        }
    }

    /// Runs `join`, which puts one of a user's connections in the hub.
    pub fn join<T>(&self, hub: &Hub, user: &str, join: impl FnOnce() -> T) -> T {
        let mut state = (self.is_on() && !user.is_empty()).then(|| self.state.lock());
        if let Some(state) = &mut state
            && !state.changing.contains_key(user)
            && !self.is_connected(hub, user)
        {
            state.set(user, Some(Change::new(Stage::SigningIn, 0, NEVER)));
        }
        join()
    }

    /// Notes that one of the user's connections, which has been through [`join`](Self::join), has
    /// finished signing in.
    pub fn greet(&self, user: &str) {
        let Some(mut state) = self.is_on().then(|| self.state.lock()) else { return };
        match state.changing.get(user).copied() {
            Some(Change { stage: Stage::SigningIn, .. }) => {
                state.set(user, Some(Change::new(Stage::Arriving, clock::steady_ms(), 0)))
            }
            Some(Change { stage: Stage::Away, asked, .. }) => {
                state.set(user, None);
                // Another node may be about to report her offline.
                asked.inspect(|_| _ = state.say_held(user, clock::steady_ms()));
                if state.listings > 0 {
                    state.outputs.push((user.into(), Output::Holds(true)));
                }
            }
            _ => {}
        }
    }

    /// Runs `leave`, which takes one of a user's connections out of the hub.
    pub fn leave(&self, hub: &Hub, user: &str, leave: impl FnOnce()) {
        let state = (self.is_on() && !user.is_empty()).then(|| self.state.lock());
        leave();
        let Some(mut state) = state.filter(|_| !self.is_connected(hub, user)) else { return };
        match state.changing.get(user).map(|change| change.stage) {
            None => state.set_away(user, clock::steady_ms()),
            Some(Stage::SigningIn) => state.set(user, None),
            Some(Stage::Arriving | Stage::Away) => {}
        }
    }

    /// Takes another node's message. `wins_ties` says whether that node goes first at an equal time.
    pub fn handle_message(
        &self,
        hub: &Hub,
        user: &str,
        message: Message,
        wins_ties: bool,
        now: u64,
    ) {
        let state = &mut *self.state.lock();
        if let Message::Leaving(theirs) = message {
            state.latest = state.latest.max(theirs + 1);
        }
        let is_question = !matches!(message, Message::Held(_));
        let Some(ours @ Change { stage, since, asked, .. }) = state.changing.get(user).copied()
        else {
            let is_held = self.is_on() && !state.is_unsure && self.is_connected(hub, user);
            if is_question && is_held {
                state.say_held(user, now);
            }
            return;
        };
        match (stage, message) {
            (Stage::SigningIn, _) => {}
            (Stage::Arriving, Message::Arriving(theirs))
                if (theirs, !wins_ties) < (since, true) =>
            {
                // By the time that we ask again, the other node will hold her.
                let due = now + 2 * Self::ANSWER_MS;
                state.set(user, Some(Change { due, asked: None, ..ours }));
            }
            (Stage::Arriving, Message::Arriving(_)) => state.send(user, Message::Arriving(since)),
            (Stage::Arriving, Message::Leaving(_) | Message::Held(_)) => {
                if is_question {
                    state.say_held(user, now);
                }
                self.hold(state, hub, user, now);
            }
            (Stage::Away, Message::Held(theirs)) if asked.is_some() && theirs > since => {
                self.let_go(state, hub, user)
            }
            (Stage::Away, Message::Held(_)) => {}
            (Stage::Away, Message::Leaving(theirs)) if asked.is_some() => {
                match (theirs, wins_ties) < (since, true) {
                    true => state.send(user, Message::Leaving(since)),
                    false => self.let_go(state, hub, user),
                }
            }
            (Stage::Away, Message::Leaving(_) | Message::Arriving(_)) => {
                // The other node now counts on this one, which has to ask anew before it reports.
                let since = state.say_held(user, now);
                state.set(user, Some(Change { since, asked: None, ..ours }));
            }
        }
    }

    /// Goes on with one user whose time has come, and returns whether there was one.
    /// `is_answered` says whether every node has had its chance to answer what was asked at a time,
    /// or, given `None`, whether there is nobody to ask. Without `has_room` for a report, she waits.
    pub fn handle_time(
        &self,
        hub: &Hub,
        now: u64,
        has_room: bool,
        is_answered: impl Fn(Option<u64>) -> bool,
    ) -> bool {
        let state = &mut *self.state.lock();
        let Some((_, user)) = state.timers.first().filter(|(due, _)| *due <= now).cloned() else {
            return false;
        };
        let (change, later) = (state.changing[&user], now + Self::ANSWER_MS);
        let is_arriving = change.stage == Stage::Arriving;
        let is_connected = self.is_connected(hub, &user);
        if !has_room && is_arriving && !is_connected {
            state.set(&user, None);
            state.outputs.push((user, Output::Unreported));
        } else if !has_room || (!is_arriving && is_connected) {
            // One who is away and connected is signing in again.
            state.set(&user, Some(Change { due: later, asked: None, ..change }));
        } else if !is_answered(change.asked) {
            state.send(
                &user,
                if is_arriving { Message::Arriving } else { Message::Leaving }(change.since),
            );
            state.set(&user, Some(Change { due: later, asked: Some(now), ..change }));
        } else {
            state.outputs.push((user.clone(), Output::Report { is_online: is_arriving }));
            match is_arriving {
                true => self.hold(state, hub, &user, now),
                false => self.let_go(state, hub, &user),
            }
        }
        true
    }

    /// Holds a user that a node held when it ended. She goes offline unless she comes back.
    pub fn inherit(&self, hub: &Hub, user: &str, now: u64) {
        let state = &mut *self.state.lock();
        match state.changing.get(user).map(|change| change.stage) {
            _ if !self.is_on() => {}
            None if self.is_connected(hub, user) => {}
            Some(Stage::Arriving) => self.hold(state, hub, user, now),
            _ => {
                state.outputs.push((user.into(), Output::Holds(true)));
                state.set_away(user, now);
            }
        }
    }

    /// Treats a connected user as if she had just come, since she may have been reported offline.
    pub fn arrive_again(&self, hub: &Hub, user: &str, now: u64) {
        let mut state = self.state.lock();
        if self.is_on() && !state.changing.contains_key(user) && self.is_connected(hub, user) {
            state.set(user, Some(Change::new(Stage::Arriving, now, 0)));
        }
    }

    /// Holds none of the connected users until [`all_arrive_again`](Self::all_arrive_again).
    pub fn forget_held(&self) {
        self.state.lock().is_unsure = true;
    }

    /// It walks the whole hub.
    pub fn all_arrive_again(&self, hub: &Hub, now: u64) {
        self.list(hub).iter().for_each(|user| self.arrive_again(hub, user, now));
        self.state.lock().is_unsure = false;
    }

    pub fn take_outputs(&self) -> Vec<(User, Output)> {
        std::mem::take(&mut self.state.lock().outputs)
    }

    /// The users that this node holds. It walks the whole hub. What changes meanwhile is among the
    /// next outputs.
    pub fn list(&self, hub: &Hub) -> BTreeSet<User> {
        self.state.lock().listings += 1;
        let mut users = Vec::new();
        hub.for_each_user(&self.personal_prefix, |user| users.push(User::from(user)));
        let mut users: BTreeSet<_> = users.into_iter().collect();
        for (user, change) in self.changing() {
            _ = if change.stage == Stage::Away { users.insert(user) } else { users.remove(&user) };
        }
        self.state.lock().listings -= 1;
        users
    }

    /// The users who are coming or going, copied a few at a time so that no reactor waits long.
    pub fn changing(&self) -> Vec<(User, Change)> {
        let mut all = Vec::<(User, Change)>::new();
        loop {
            let (state, length) = (self.state.lock(), all.len());
            let after = all.last().map_or("", |(user, _)| user).to_owned();
            let bounds = (std::ops::Bound::Excluded(after.as_str()), std::ops::Bound::Unbounded);
            let page = state.changing.range::<str, _>(bounds).take(PAGE);
            all.extend(page.map(|(user, change)| (user.clone(), *change)));
            if all.len() == length {
                return all;
            }
        }
    }

    /// Goes on from where the previous process was with a user.
    pub fn restore(&self, user: &str, stage: Stage, since: u64) {
        let mut state = self.state.lock();
        match stage {
            _ if !self.is_on() => {}
            Stage::SigningIn => state.set(user, Some(Change::new(stage, since, NEVER))),
            Stage::Arriving => state.set(user, Some(Change::new(stage, since, 0))),
            Stage::Away => state.set_away(user, since),
        }
    }

    fn hold(&self, state: &mut State, hub: &Hub, user: &str, now: u64) {
        state.outputs.push((user.into(), Output::Holds(true)));
        if self.is_connected(hub, user) { state.set(user, None) } else { state.set_away(user, now) }
    }

    fn let_go(&self, state: &mut State, hub: &Hub, user: &str) {
        state.outputs.push((user.into(), Output::Holds(false)));
        let signing_in = Change::new(Stage::SigningIn, 0, NEVER);
        state.set(user, self.is_connected(hub, user).then_some(signing_in));
    }

    fn is_connected(&self, hub: &Hub, user: &str) -> bool {
        hub.connections(&(self.personal_prefix.clone() + user)) > 0
    }
}

impl State {
    fn set(&mut self, user: &str, change: Option<Change>) {
        let old = match change {
            Some(change) => self.changing.insert(user.into(), change),
            None => self.changing.remove(user),
        };
        old.filter(|old| old.due != NEVER).map(|old| self.timers.remove(&(old.due, user.into())));
        self.timers.extend(change.filter(|new| new.due != NEVER).map(|new| (new.due, user.into())));
    }

    fn set_away(&mut self, user: &str, left: u64) {
        self.latest = self.latest.max(left);
        self.set(user, Some(Change::new(Stage::Away, self.latest, left + self.away_ms)));
    }

    /// Returns the time that it gave.
    fn say_held(&mut self, user: &str, now: u64) -> u64 {
        self.latest = self.latest.max(now);
        self.send(user, Message::Held(self.latest));
        self.latest
    }

    fn send(&mut self, user: &str, message: Message) {
        self.outputs.push((user.into(), Output::Send(message)));
    }
}

impl Change {
    fn new(stage: Stage, since: u64, due: u64) -> Self {
        Self { stage, since, due, asked: None }
    }
}

const NEVER: u64 = u64::MAX;
const PAGE: usize = 1024;

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use poller::Inbox;

    use super::*;
    use crate::hub::Delivery;

    /// A user calls briefly at nodes whose clocks differ, and whose messages can be seconds late.
    #[test]
    fn user_who_has_left_ends_offline_however_late_the_messages_are() {
        let hub = &Hub::new(&[] as &[std::sync::Arc<Inbox<Delivery>>], &[0; 16]);
        for seed in 0..300 {
            let dice = &mut fastrand::Rng::with_seed(seed);
            let nodes = [(); 3].map(|()| (Online::new("#".into()), dice.u64(..3000)));
            nodes.iter().for_each(|(node, _)| node.configure(Some(2000)));
            // By sender and receiver, each message with the time when it comes.
            let mut links = BTreeMap::<(usize, usize), VecDeque<(u64, Message)>>::new();
            let mut is_online = false;
            for time in (0..60_000).step_by(250) {
                for (index, (node, skew)) in nodes.iter().enumerate() {
                    let now = time + skew;
                    if time < 10_000 && dice.u8(..16) == 0 && node.changing().is_empty() {
                        node.restore("ann", Stage::Arriving, now);
                    }
                    for (&(from, _), link) in links.iter_mut().filter(|((_, to), _)| *to == index) {
                        while let Some((_, message)) = link.pop_front_if(|(due, _)| *due <= time) {
                            node.handle_message(hub, "ann", message, from < index, now);
                        }
                    }
                    while node.handle_time(hub, now, true, |asked| asked.is_some()) {}
                    for (_, output) in node.take_outputs() {
                        match output {
                            Output::Report { is_online: reported } => is_online = reported,
                            Output::Send(message) => {
                                for to in (0..nodes.len()).filter(|&to| to != index) {
                                    let due = time + [0, 0, 0, 3000][dice.usize(..4)];
                                    links.entry((index, to)).or_default().push_back((due, message));
                                }
                            }
                            _ => {}
                        }
                    }
                }
            }
            assert!(nodes.iter().all(|(node, _)| node.changing().is_empty()), "seed {seed}");
            assert!(!is_online, "seed {seed}");
        }
    }
}
