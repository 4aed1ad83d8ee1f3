//! Listeners that are not connections, and hear what the hub is given whether or not it has members.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use crate::{Event, UserCommand};

/// An observer is called on any thread, and may be under a shard's lock. So it must not block, and
/// may only add to a bounded queue.
pub trait Observer: Send + Sync {
    /// Whether it wants the events of `channel`.
    fn wants(&self, channel: &str) -> bool;

    fn hear(&self, observation: Observation);
}

#[derive(Clone, Copy)]
pub enum Observation<'a> {
    /// An event, and whether its channel has members on this node. Observers get events in the same
    /// order as members.
    Event(&'a Event, bool),
    /// A command for the user whose personal channel this is.
    Command(&'a str, &'a UserCommand),
    /// One of this channel's events did not get through.
    Resync(&'a str),
    /// Events were lost on the way to the hub.
    Gap,
}

/// The hub's observers. While there are none, they cost a publish only an atomic load.
#[derive(Default)]
pub struct Observers {
    any: AtomicBool,
    all: RwLock<Vec<Weak<dyn Observer>>>,
}

impl Observers {
    pub fn add(&self, observer: &Arc<dyn Observer>) {
        let mut all = self.all.write();
        all.push(Arc::downgrade(observer));
        self.any.store(true, Relaxed);
    }

    pub fn want(&self, channel: &str) -> bool {
        let mut wanted = false;
        self.for_each(|observer| wanted |= observer.wants(channel));
        wanted
    }

    pub fn tell(&self, observation: Observation) {
        self.for_each(|observer| match observation {
            Observation::Event(event, _) if !observer.wants(&event.channel) => {}
            Observation::Command(channel, _) | Observation::Resync(channel)
                if !observer.wants(channel) => {}
            _ => observer.hear(observation),
        });
    }

    fn for_each(&self, mut visit: impl FnMut(&dyn Observer)) {
        if !self.any.load(Relaxed) {
            return;
        }
        let mut stale = false;
        for observer in self.all.read().iter().map(Weak::upgrade) {
            stale |= observer.inspect(|observer| visit(&**observer)).is_none();
        }
        if stale {
            let mut all = self.all.write();
            all.retain(|observer| observer.strong_count() > 0);
            self.any.store(!all.is_empty(), Relaxed);
        }
    }
}
