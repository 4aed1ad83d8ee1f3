//! Random lives of a small node: short writes, stalls, resets, late answers, reused slots and upgrades.
//!
//! `SEED=N` replays one, and `SEEDS=N` runs more than the usual number.

use std::num::NonZeroUsize;
use std::time::Duration;

use doorbell_cluster::Log;
use doorbell_core::metrics::Registry;
use doorbell_core::options::ChannelOptions;
use doorbell_core::{Query, Retention};
use doorbell_wire::api::Method;
use fastrand::{bool, choice, u64, usize};
use poller::Tick;
use serde_json::json;

use super::client::Client;
use super::model::{Tab, Tops};
use super::reader::{self, Reader};
use super::world::{World, for_each_seed, sign};
use crate::app::config::Config;
use crate::net::Metrics;

#[test]
fn invariants_hold_for_every_seed() {
    let mut seen = [0; 6];
    let several = for_each_seed(SEEDS, |seed| {
        seen.iter_mut().zip(Run::new(seed).live()).for_each(|(seen, count)| *seen += count)
    });
    println!("[delivered, paced, abandoned, dropped bytes, recovered, upgrades] = {seen:?}");
    assert!(!several || !seen.contains(&0), "the runs never reached some of the hard paths");
}

struct Run {
    world: World,
    users: Vec<String>,
    tabs: Vec<Tab>,
    readers: Vec<Reader>,
    tops: Tops,
    /// This many tabs read nothing for now.
    stalled: usize,
}

impl Run {
    fn new(seed: u64) -> Self {
        let world = World::new(seed, STEPS, configure);
        let readers = (0..usize(1..14)).map(|_| Reader::new(&world)).collect();
        let users = world.neighbours().take(USERS).collect();
        Self { world, users, tabs: Vec::new(), readers, tops: Tops::new(), stalled: 0 }
    }

    fn live(mut self) -> [u64; 6] {
        (0..usize(5..30)).for_each(|_| self.connect());
        for _ in 0..STEPS {
            self.step();
            self.check_bounds();
        }
        self.come_to_rest();
        [
            self.total(|metrics| metrics.delivered.get()),
            self.total(|metrics| metrics.fanout_paced.get()),
            self.total(|metrics| metrics.fanout_abandoned.get()),
            self.total(|metrics| metrics.output_dropped_bytes.get()),
            self.readers.iter().map(|reader| reader.recovered).sum(),
            self.world.earlier.len() as u64,
        ]
    }

    /// A count, over all the processes that there have been.
    fn total(&self, count: impl Fn(&Metrics) -> u64) -> u64 {
        self.world
            .earlier
            .iter()
            .chain([&self.world.gateway.net.metrics])
            .map(|one| count(one))
            .sum()
    }

    fn step(&mut self) {
        match usize(..120) {
            0..5 => self.connect(),
            5..8 if !self.tabs.is_empty() => {
                self.tabs.swap_remove(usize(..self.tabs.len())).client.peer.reset()
            }
            8..14 => self.renew(),
            14..34 => self.publish(),
            34..56 => self.read(),
            56..66 => _ = self.world.work(),
            66..72 => self.world.skip(Tick::LENGTH * usize(1..4) as u32),
            72 => self.world.kernel_budget = choice([0, 100_000, usize::MAX]).unwrap(),
            73 => self.stalled = usize(..4),
            74 if usize(..8) == 0 => self.lose_an_event(),
            75 if usize(..8) == 0 => self.world.skip(Duration::from_secs(120)),
            76..86 => self.readers.iter_mut().filter(|_| usize(..3) == 0).for_each(Reader::toggle),
            86 => choice(&mut self.readers).unwrap().reconnect(&self.world),
            97 if usize(..2) == 0 => self.world.upgrade(),
            98..102 => self.command(&self.any_user()),
            102 if usize(..2) == 0 => self.replace_a_crowd(),
            87..97 => (0..10).for_each(|_| _ = self.world.work()),
            _ => self.world.turn(usize(..self.world.reactors.len())),
        }
    }

    fn connect(&mut self) {
        self.connect_as(self.any_user());
    }

    fn connect_as(&mut self, user: String) {
        let (token, channels) = token(&user);
        let peer = self.world.dial(choice([7, 300, 5_000, 200_000]).unwrap());
        let mut tab = if bool() {
            Tab::new(Client::new(peer, &format!("/notify?token={token}")), user, self.tops.clone())
        } else {
            let mut client = Client::new(peer, "/notify");
            client.send(&json!({ "token": token }));
            Tab::new(client, user, self.tops.clone())
        };
        tab.granted.extend(channels);
        self.tabs.push(tab);
    }

    fn renew(&mut self) {
        let Some(tab) = choice(&mut self.tabs) else { return };
        let impostor = usize(..10) == 0;
        let (token, channels) = token(if impostor { "intruder" } else { &tab.user });
        tab.client.send(&json!({ "token": token }));
        tab.doomed |= impostor;
        tab.granted.extend(channels.into_iter().filter(|_| !impostor));
    }

    fn command(&mut self, user: &str) {
        let methods =
            [Method::Subscribe, Method::Subscribe, Method::Unsubscribe, Method::Disconnect];
        let method = choice(methods).unwrap();
        for tab in self.tabs.iter_mut().filter(|tab| tab.user == user) {
            tab.granted.extend((method == Method::Subscribe).then(|| PRIVATE.into()));
            tab.dismissed |= method == Method::Disconnect;
        }
        let request = match method {
            Method::Disconnect => json!({ "user": user }),
            _ => json!({"user": user, "channel": PRIVATE}),
        };
        self.world.command(method, &request);
    }

    /// A command is left on its way to a user with a roster, whose channel id then goes to another.
    fn replace_a_crowd(&mut self) {
        let (leaving, coming) = (self.any_user(), self.any_user());
        (0..CROWD).for_each(|_| self.connect_as(leaving.clone()));
        self.world.settle();
        // Rosters are walked in turn, so the command waits behind an event that is being paced.
        self.world.kernel_budget = 0;
        self.publish_to(SHARED[0].0.into());
        self.command(&leaving);
        self.tabs.extract_if(.., |tab| tab.user == leaving).for_each(|tab| tab.client.peer.reset());
        self.world.react();
        (0..CROWD).for_each(|_| self.connect_as(coming.clone()));
        self.world.settle();
        self.world.kernel_budget = usize::MAX;
    }

    fn any_user(&self) -> String {
        self.users[usize(..USERS).min(usize(..USERS))].clone()
    }

    fn any_channel(&self) -> String {
        match usize(..10) {
            0..3 => format!("#{}", choice(&self.users).unwrap()),
            3..6 => choice(SHARED).unwrap().0.into(),
            6..9 => reader::CHANNEL.into(),
            _ => PRIVATE.into(),
        }
    }

    fn publish(&mut self) {
        self.publish_to(self.any_channel());
    }

    fn publish_to(&mut self, channel: String) {
        let padding = "x".repeat(choice([0, 0, 0, 100, 2_000, 30_000]).unwrap());
        for _ in 0..choice([1, 1, 1, 3]).unwrap() {
            let number = self.tops.entry(channel.clone()).and_modify(|top| *top += 1).or_insert(1);
            self.world.publish(&channel, &json!({"to": channel, "n": number, "padding": padding}));
        }
    }

    /// What a break in the bus looks like from here.
    fn lose_an_event(&mut self) {
        *self.tops.entry(self.any_channel()).or_default() += 1;
        self.world.gateway.cluster.memory.forget_histories();
        self.world.gateway.shared.hub.report_gap();
    }

    fn read(&mut self) {
        for reader in self.readers.iter_mut().filter(|_| usize(..3) > 0) {
            reader.client.read();
            reader.check();
        }
        for tab in self.tabs.iter_mut().skip(self.stalled).filter(|_| usize(..3) > 0) {
            tab.client.read_some(choice([1, 100, usize::MAX, usize::MAX]).unwrap());
            tab.check(&self.tops);
        }
    }

    fn check_bounds(&self) {
        let metrics = &self.world.gateway.net.metrics;
        // Each connection may be over by the round that is under way and the frame that ends it.
        let allowed = (self.world.clients() * (QUEUE_BYTES + 66_000 + 31_000)) as i64;
        assert!(metrics.output_unsent_bytes.get() <= allowed, "unsent bytes are over their bound");
        assert!(metrics.jobs_waiting.get() <= self.total(|metrics| metrics.opened.get()) as i64);
    }

    fn come_to_rest(&mut self) {
        self.world.kernel_budget = usize::MAX;
        let mut quiet_ticks = 0;
        while quiet_ticks < 20 {
            let mut heard = false;
            loop {
                self.world.settle();
                if super::network::unread_bytes() == 0 {
                    break;
                }
                for reader in &mut self.readers {
                    reader.client.peer.widen();
                    heard |= !reader.client.read().messages.is_empty();
                    reader.check();
                }
                for tab in &mut self.tabs {
                    tab.client.peer.widen();
                    heard |= !tab.client.read().messages.is_empty();
                    tab.check(&self.tops);
                }
            }
            quiet_ticks = if heard { 0 } else { quiet_ticks + 1 };
            self.world.skip(Tick::LENGTH);
        }
        for tab in &mut self.tabs {
            match (tab.client.status, tab.client.close_code) {
                (Some(101), None) => {
                    assert!(
                        !tab.doomed && !tab.client.peer.is_ended(),
                        "{} has no reason",
                        tab.user
                    );
                    tab.check_complete(&self.tops);
                }
                (Some(101), Some(code)) => {
                    let is_earned = (code == 3500 && tab.doomed) || (code == 3503 && tab.dismissed);
                    assert!(matches!(code, 3008 | 3012) || is_earned, "{} got {code}", tab.user)
                }
                (status, _) => assert_eq!(status, Some(503)),
            }
        }
        let node = self.world.gateway.shared.clone();
        let retention = Retention { size: 1, ttl: Duration::ZERO, meta_ttl: Duration::ZERO };
        let page =
            self.world.gateway.cluster.memory.read(reader::CHANNEL, retention, Query::default());
        let top = futures_util::FutureExt::now_or_never(page).unwrap().unwrap().top.offset;
        for reader in &self.readers {
            reader.check_complete(top);
            reader.client.peer.reset();
        }
        let held = (
            node.hub.pending_bytes(),
            node.limits.input.bytes(),
            self.world.gateway.net.metrics.output_unsent_bytes.get(),
        );
        assert_eq!(held, (0, 0, 0), "buffers are held at rest");

        self.tabs.iter().for_each(|tab| tab.client.peer.reset());
        self.world.settle();
        assert_eq!((self.world.clients(), node.hub.channels()), (0, 0));
        let closes = self.total(|metrics| {
            let (mut registry, mut text) = (Registry::default(), String::new());
            registry.register("closed", "", metrics.closed.clone());
            prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
            let lines = text.lines().filter(|line| line.starts_with("closed_total"));
            lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
        });
        let opened = self.total(|metrics| metrics.opened.get());
        assert_eq!(closes, opened, "each connection ends for one reason");
    }
}

fn configure(config: &mut Config) {
    config.runtime.reactors = NonZeroUsize::new(usize(1..4)).unwrap();
    config.runtime.queue_size = NonZeroUsize::new(choice([2, 64, 64]).unwrap()).unwrap();
    let history = ChannelOptions {
        history_size: 6,
        history_ttl: Duration::from_secs(3600),
        ..ChannelOptions::default()
    };
    if bool() {
        config.channel.without_namespace = history.clone();
    }
    let log = ChannelOptions {
        name: "log".into(),
        force_recovery: true,
        allow_subscribe_for_client: true,
        presence: true,
        ..history
    };
    config.channel.namespaces.push(log);
    config.client.queue_max_size = QUEUE_BYTES;
    config.client.ping_interval = Duration::from_secs(choice([4, 25]).unwrap());
    config.client.pong_timeout = Duration::from_secs(3);
    config.limits.fanout_timeout = Duration::from_millis(u64(50..1000));
    config.limits.fanout_min_rate = 50_000;
    config.endpoints.notify.resync_rate = choice([100, 5000]).unwrap();
}

/// A token for some of the shared channels, and their names.
fn token(user: &str) -> (String, Vec<String>) {
    let channels: Vec<_> = SHARED
        .iter()
        .filter(|&&(_, odds)| usize(..10) < odds)
        .map(|(name, _)| name.to_string())
        .collect();
    (sign(&json!({"sub": user, "channels": channels})), channels)
}

const SEEDS: u64 = 300;
const STEPS: usize = 500;
const USERS: usize = 5;
/// More tabs than the hub lists for a channel, so that some are on a roster.
const CROWD: usize = 11;
/// No token names it.
const PRIVATE: &str = "private";
const QUEUE_BYTES: usize = 100_000;
/// Each with the tenths of tokens that have it: some get a roster, and some come and go.
const SHARED: [(&str, usize); 3] = [("all", 9), ("some", 5), ("few", 1)];
