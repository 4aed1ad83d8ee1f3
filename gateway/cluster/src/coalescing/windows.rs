//! The open windows of coalescing, and the event that each holds. It has no clock and no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use doorbell_core::{Content, EventId, Publish, Stamp};
use tokio::time::Instant;

use super::rank::{Rank, stamp_of};

#[derive(Default)]
pub struct Windows {
    open: BTreeMap<Key, Window>,
    by_due: BTreeSet<(Instant, Key)>,
    bytes: usize,
    /// Each window numbers the events that it holds, so that a [`Watch`](super::Watch) can tell
    /// when its event has gone out. This is the highest number so far, and a new window counts on
    /// from it.
    highest_number: u64,
}

/// A channel and a `coalesce_key`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Arc<str>);

struct Window {
    length: Duration,
    /// When the window ends. After that, when the release of its event is to be retried or taken
    /// over.
    due: Instant,
    /// The rank of the newest event that has come with this key.
    rank: Rank,
    /// The id of the last event that went out with this key.
    last_id: Option<EventId>,
    /// The number of the last event that it has held.
    last_number: u64,
    held: Option<Held>,
}

struct Held {
    publish: Publish,
    /// How many events it stands for.
    count: u32,
    duty: Duty,
    /// This node took the publish.
    is_own: bool,
    /// A newer event may have passed this node by.
    is_doubtful: bool,
}

/// What this node is to do with a held event when its window is due.
#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Release,
    /// Another node is to release it, and gets some time for that.
    StandBy,
    /// The window has ended, and this node is waiting for the other node's release. If none comes
    /// within [`TAKEOVER`], this node releases the event itself.
    TakeOver,
    /// The engine has it, and it has yet to come back from there.
    None,
}

impl Windows {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.by_due.first().map(|(due, _)| *due)
    }

    /// Whether an event is to be held, if at most `bytes_max` may be taken.
    pub fn would_hold(&self, key: &Key, publish: &Publish, now: Instant, bytes_max: usize) -> bool {
        self.open.get(key).is_some_and(|window| {
            let has_room = self.bytes + held_bytes(publish) <= bytes_max;
            let is_open = now < window.due || window.held.is_some();
            (is_open && has_room) || Rank::of(publish).is_older_than(&window.rank)
        })
    }

    /// Whether the event that is held has this idempotency key.
    pub fn holds(&self, key: &Key, idempotency_key: &str) -> bool {
        let held = self.open.get(key).and_then(|window| window.held.as_ref());
        held.is_some_and(|held| held.publish.content.idempotency_key == idempotency_key)
    }

    /// Begins a window, unless an event is held or there is no room.
    pub fn begin(&mut self, key: &Key, length: Duration, now: Instant, bytes_max: usize) {
        if self.bytes < bytes_max || self.open.contains_key(key) {
            self.change(key, length, now, |window| {
                if window.held.is_none() {
                    window.due = now + length;
                }
            })
        }
    }

    /// An event goes out without having been held, and a window begins. Returns how many held events
    /// it makes needless, or `None` if it comes after a newer one.
    pub fn pass(
        &mut self,
        key: &Key,
        rank: Rank,
        length: Duration,
        now: Instant,
        bytes_max: usize,
    ) -> Option<u32> {
        self.begin(key, length, now, bytes_max);
        let replace = |window: &mut Window| {
            if rank.is_older_than(&window.rank) {
                return window.held.as_ref().map(|_| 0);
            }
            (window.rank, window.due) = (rank, now + length);
            Some(window.held.take().map_or(0, |held| held.count))
        };
        self.change_open(key, replace).unwrap_or(Some(0))
    }

    /// Notes the id of an event that has gone out. The next id will follow from it.
    pub fn set_last_id(&mut self, key: &Key, id: Option<EventId>) {
        self.open.get_mut(key).into_iter().for_each(|window| window.last_id = id);
    }

    /// Puts an event in the place of the one that is held. It is not due before `earliest`.
    pub fn hold(&mut self, key: &Key, publish: Publish, is_own: bool, earliest: Instant) {
        let (rank, length) = (Rank::of(&publish), publish.coalescing.map(|it| it.window));

        self.change(key, length.unwrap_or_default(), earliest, |window| {
            window.last_number += 1;
            if rank.is_older_than(&window.rank) {
                window.held.iter_mut().for_each(|held| held.count = held.count.saturating_add(1));
                return;
            }
            let (count, duty) = match &window.held {
                // One node makes all of a window's releases, so that they cannot overtake.
                Some(held) if held.duty != Duty::None => (held.count, held.duty),
                Some(held) => (held.count, Duty::Release),
                None => {
                    window.due = window.due.max(earliest);
                    (0, Duty::of(is_own))
                }
            };
            let count = count.saturating_add(1);
            window.held = Some(Held { publish, count, duty, is_own, is_doubtful: false });
            window.rank = rank;
        })
    }

    /// Closes windows that are due and hold nothing, and returns up to `count` events that are to be
    /// released. Each is returned again after [`RETRY`], until it is [sent](Self::sent) or
    /// [has come out](Self::came_out).
    pub fn take_due(
        &mut self,
        now: Instant,
        takes_over: bool,
        count: usize,
    ) -> Vec<(Key, Publish)> {
        let due = self.by_due.iter().take_while(|(due, _)| *due <= now).take(count);
        let mut releases = Vec::new();
        for key in due.map(|(_, key)| key.clone()).collect::<Vec<_>>() {
            let is_over = self.change(&key, Duration::ZERO, now, |window| {
                let Some(held) = &mut window.held else { return true };
                match held.duty {
                    Duty::None => return true,
                    Duty::TakeOver if !takes_over => return true,
                    Duty::StandBy => (held.duty, window.due) = (Duty::TakeOver, now + TAKEOVER),
                    Duty::Release | Duty::TakeOver => {
                        releases.push((key.clone(), held.release(window.last_id)));
                        window.due = now + RETRY;
                    }
                }
                false
            });
            is_over.then(|| self.remove(&key));
        }
        releases
    }

    /// The engine has taken the release of the event with this stamp.
    pub fn sent(&mut self, key: &Key, stamp: Stamp, now: Instant) {
        self.change_open(key, |window| match &mut window.held {
            Some(held) if held.stamp() == stamp => {
                (held.duty, window.due) = (Duty::None, now + TAKEOVER)
            }
            _ => window.due = now + window.length,
        });
    }

    /// Notes that a release, which stands for `count` events, has gone out, and begins the next
    /// window. Returns true if the released event is known to be the newest, or a newer one is held
    /// and will follow it.
    pub fn came_out(&mut self, key: &Key, stamp: Stamp, count: u32, now: Instant) -> bool {
        let is_sound = self.change_open(key, |window| {
            window.due = now + window.length;
            let Some(held) = &mut window.held else { return false };
            if held.stamp() == stamp {
                return window.held.take().is_some_and(|held| !held.is_doubtful);
            }
            (held.count, held.duty) =
                (held.count.saturating_sub(count).max(1), Duty::of(held.is_own));
            true
        });
        is_sound.unwrap_or(false)
    }

    /// Makes every event due that this node is to release. Returns whether any has yet to come out.
    pub fn release_early(&mut self, now: Instant) -> bool {
        let keys = self.keys_holding(|held| held.duty == Duty::Release);
        keys.iter().for_each(|key| _ = self.change_open(key, |window| window.due = now));
        !keys.is_empty() || !self.keys_holding(|held| held.duty == Duty::None).is_empty()
    }

    /// Messages may have been lost, so whatever is held may have been replaced or released since.
    pub fn doubt(&mut self) {
        for key in self.keys_holding(|held| !held.is_own && held.duty != Duty::Release) {
            self.remove(&key);
        }
        let all = self.open.values_mut().filter_map(|window| window.held.as_mut());
        all.for_each(|held| held.is_doubtful = true);
    }

    /// The number of the last event that has been held under a key.
    pub fn last_number(&self, key: &Key) -> u64 {
        self.open.get(key).map_or(0, |window| window.last_number)
    }

    /// Whether the event with that number has gone out, or one that stands for it has.
    pub fn has_gone_out(&self, key: &Key, number: u64) -> bool {
        let first_held =
            |window: &Window| Some(window.last_number + 1 - u64::from(window.held.as_ref()?.count));
        self.open.get(key).and_then(first_held).is_none_or(|first| number < first)
    }

    fn keys_holding(&self, is_wanted: impl Fn(&Held) -> bool) -> Vec<Key> {
        let wanted =
            self.open.iter().filter(|(_, window)| window.held.as_ref().is_some_and(&is_wanted));
        wanted.map(|(key, _)| key.clone()).collect()
    }

    /// Changes a window, which is first opened, with `length` and `due`, if there is none.
    fn change<T>(
        &mut self,
        key: &Key,
        length: Duration,
        due: Instant,
        work: impl FnOnce(&mut Window) -> T,
    ) -> T {
        let (rank, last_number) = (Rank::default(), self.highest_number);
        let new = Window { length, due, rank, last_id: None, last_number, held: None };
        let mut window = self.remove(key).unwrap_or(new);
        let result = work(&mut window);
        self.highest_number = self.highest_number.max(window.last_number);
        self.bytes += window.bytes(key);
        self.by_due.insert((window.due, key.clone()));
        self.open.insert(key.clone(), window);
        result
    }

    fn change_open<T>(&mut self, key: &Key, work: impl FnOnce(&mut Window) -> T) -> Option<T> {
        let &Window { length, due, .. } = self.open.get(key)?;
        Some(self.change(key, length, due, work))
    }

    fn remove(&mut self, key: &Key) -> Option<Window> {
        let window = self.open.remove(key)?;
        self.by_due.remove(&(window.due, key.clone()));
        self.bytes -= window.bytes(key);
        Some(window)
    }
}

impl Key {
    pub fn new(channel: &str, coalesce_key: &str) -> Self {
        Self(format!("{}:{channel}{coalesce_key}", channel.len()).into())
    }

    pub fn of(publish: &Publish) -> Self {
        Self::new(&publish.channel, &publish.content.coalesce_key)
    }
}

impl Window {
    fn bytes(&self, key: &Key) -> usize {
        let held = self.held.as_ref().map_or(0, |held| held_bytes(&held.publish));
        // The trees' nodes are half full at worst.
        2 * size_of::<(Key, Self, Instant, Key)>() + key.0.len() + self.rank.epoch.len() + held
    }
}

impl Held {
    fn stamp(&self) -> Stamp {
        stamp_of(&self.publish)
    }

    /// The event as it goes out. Its own idempotency key was used up when it was held.
    fn release(&self, last_id: Option<EventId>) -> Publish {
        let mut content = Content::clone(&self.publish.content);
        let Stamp { node, number } = self.stamp();
        // On an engine, a node that takes over may release it a second time.
        content.idempotency_key =
            if number > 0 { format!("held/{node:x}/{number}") } else { String::new() };
        content.publication.coalesced = self.count;
        let id = self.publish.id.map(|own| last_id.map_or(own, EventId::following));
        Publish { content: content.into(), id, ..self.publish.clone() }
    }
}

impl Duty {
    fn of(is_own: bool) -> Self {
        if is_own { Self::Release } else { Self::StandBy }
    }
}

fn held_bytes(Publish { channel, content, .. }: &Publish) -> usize {
    let keys =
        content.idempotency_key.len() + content.coalesce_key.len() + content.version_epoch.len();
    size_of::<Content>() + content.publication.footprint() + channel.len() + keys
}

/// How long another node's release is waited for, and how long our own may take to come back.
const TAKEOVER: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(250);

#[cfg(test)]
mod tests {
    use doorbell_core::Coalescing;

    use super::*;

    /// Three nodes of an engine hear one stream, each as late as it happens to be. A node may die.
    #[test]
    fn the_last_event_comes_out_last_or_its_channel_is_told() {
        for seed in 0..300 {
            let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let mut nodes: Vec<_> = (0..3).map(|_| Some((Windows::default(), 0))).collect();
            // Each message, and the node that has released it, or else whether it is held.
            let mut stream: Vec<(Publish, Result<usize, bool>)> = Vec::new();
            let (key, mut last, mut is_told) = (Key::new("a", "k"), 0, false);
            for step in 0..3000 {
                now += Duration::from_millis(rng.u64(..20));
                let index = rng.usize(..3);
                if index > 0 && step < 500 && rng.u32(..400) == 0 {
                    nodes[index] = None;
                }
                let Some((windows, heard)) = &mut nodes[index] else { continue };
                if step < 500 && rng.u32(..1 + seed as u32 % 40) == 0 {
                    (last, is_told) = (step + 1, false);
                    let publish = event(Stamp { node: index as u64, number: last });
                    let is_held = windows.would_hold(&key, &publish, now, usize::MAX);
                    (!is_held).then(|| windows.begin(&key, WINDOW, now, usize::MAX));
                    stream.push((publish, Err(is_held)));
                }
                for (key, release) in windows.take_due(now, true, 1) {
                    windows.sent(&key, stamp_of(&release), now);
                    let is_repeat = |(it, by): &(Publish, Result<_, _>)| {
                        by.is_ok() && stamp_of(it) == stamp_of(&release)
                    };
                    (!stream.iter().any(is_repeat)).then(|| stream.push((release, Ok(index))));
                }
                while let Some((publish, kind)) = stream.get(*heard).filter(|_| rng.u32(..4) > 0) {
                    let (stamp, count) = (stamp_of(publish), publish.content.publication.coalesced);
                    match *kind {
                        Ok(by) => {
                            is_told |= !windows.came_out(&key, stamp, count, now) && by == index
                        }
                        Err(true) => {
                            windows.hold(&key, publish.clone(), stamp.node == index as u64, now)
                        }
                        Err(false) => {
                            let passed =
                                windows.pass(&key, Rank::of(publish), WINDOW, now, usize::MAX);
                            is_told |= passed.is_none() && stamp.node == index as u64
                        }
                    }
                    *heard += 1;
                }
            }
            let out = stream.iter().rfind(|(_, kind)| *kind != Err(true));
            assert!(is_told || out.map_or(0, |(it, _)| stamp_of(it).number) == last, "seed {seed}");
            assert!(nodes.iter().flatten().all(|(windows, _)| windows.bytes() == 0), "seed {seed}");
        }
    }

    #[test]
    fn event_that_comes_out_after_a_newer_one_is_noticed() {
        let (mut windows, key) = (Windows::default(), Key::new("a", "k"));
        let mut pass = |version| {
            windows.pass(
                &key,
                Rank { version, ..Rank::default() },
                WINDOW,
                Instant::now(),
                usize::MAX,
            )
        };
        assert_eq!([6, 4, 5, 6, 7].map(&mut pass), [Some(0), None, None, Some(0), Some(0)]);
    }

    fn event(stamp: Stamp) -> Publish {
        let coalescing = Some(Coalescing { window: WINDOW, stamp });
        Publish {
            channel: "a".into(),
            content: Arc::default(),
            retention: None,
            id: None,
            coalescing,
        }
    }

    const WINDOW: Duration = Duration::from_millis(200);
}
