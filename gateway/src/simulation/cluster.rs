//! Random lives of several nodes on a [fake broker](super::broker), as a plain bus and as an engine.
//!
//! `SEED=N` replays one, and `SEEDS=N` runs more than the usual number.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use doorbell_core::{Command, CommandResult};
use doorbell_wire::api::Method;
use fastrand::{bool, choice, u64, usize};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;
use poller::Tick;
use serde_json::{Value, json};

use super::broker::FakeBroker;
use super::model::{Tab, Tops};
use super::network;
use super::world::{World, for_each_seed, sign};
use crate::service::Executor;

#[test]
fn every_client_gets_every_event_in_order_or_is_told() {
    let mut seen = [0; 4];
    let several = for_each_seed(SEEDS, |seed| {
        let transcript = live(seed);
        for (seen, kind) in seen.iter_mut().zip(["\"pub\"", "\"bus\"", "\"history\"", "3503"]) {
            *seen += transcript.iter().filter(|line| line.contains(kind)).count();
        }
    });
    println!("[events, gaps in the link, gaps in a history, logouts] = {seen:?}");
    assert!(!several || !seen.contains(&0), "the runs never reached some of the hard paths");
}

#[test]
fn a_seed_replays_exactly() {
    let lives = [0, 1, 2, 3].map(live);
    for (seed, first) in lives.iter().enumerate() {
        assert!(live(seed as u64) == *first, "seed {seed} went another way");
    }
    assert!(lives[0] != lives[2]);
}

/// Returns all that the clients were sent, and when.
fn live(seed: u64) -> Vec<String> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let mut run = Run::new(seed);
        run.calm_down().await;
        (0..usize(4..16)).for_each(|_| run.connect());

        for _ in 0..STEPS {
            run.step().await;
        }
        run.come_to_rest().await;
        run.check_a_logout().await;
        run.transcript
    })
}

struct Run {
    broker: Arc<Mutex<FakeBroker>>,
    is_engine: bool,
    nodes: Vec<World>,
    tabs: Vec<Tab>,
    /// The last number of each channel whose publish has succeeded, and the last that has begun.
    tops: Rc<RefCell<Tops>>,
    begun: Tops,
    /// For each of [`CHANNELS`], the publish that is under way. Its publisher awaits each answer.
    publishing: [Option<LocalBoxFuture<'static, ()>>; CHANNELS.len()],
    transcript: Vec<String>,
}

impl Run {
    fn new(seed: u64) -> Self {
        fastrand::seed(seed);
        let (broker, is_engine, count) =
            (Arc::<Mutex<FakeBroker>>::default(), seed % 2 == 1, usize(2..5));
        broker.lock().is_clustered = seed % 8 >= 2;
        let has_history = is_engine || bool();
        network::boot(count, STEPS);
        let node = |index| {
            World::on_broker(index, FakeBroker::setup(&broker, index, is_engine), |config| {
                let namespace = &mut config.channel.without_namespace;
                namespace.history_size = if has_history { 50 } else { 0 };
                namespace.history_ttl = Duration::from_secs(if has_history { 3600 } else { 0 });
            })
        };
        let (nodes, (tabs, tops, begun, publishing, transcript)) =
            ((0..count).map(node).collect(), Default::default());
        Self { broker, is_engine, nodes, tabs, tops, begun, publishing, transcript }
    }

    async fn step(&mut self) {
        let node = usize(..self.nodes.len());
        match usize(..100) {
            0..4 => self.connect(),
            4..6 if !self.tabs.is_empty() => {
                self.tabs.swap_remove(usize(..self.tabs.len())).client.peer.reset()
            }
            6..36 => self.publish(usize(..CHANNELS.len())),
            36..40 => self.command(),
            40 => self.broker.lock().reset(node),
            41 if bool() => self.broker.lock().cut_off(node, Duration::from_millis(u64(..9000))),
            42 => {
                let span = Duration::from_millis(choice([20, 300, 5000]).unwrap());
                self.broker.lock().break_route(usize(..self.nodes.len()), node, span);
            }
            43..48 => self.pass(Tick::LENGTH * 10).await,
            _ => self.pass(Duration::from_millis(u64(..10))).await,
        }
    }

    fn connect(&mut self) {
        let user = choice(USERS).unwrap();
        let token = sign(&json!({"sub": user, "channels": ["all"]}));
        let client = choice(&self.nodes).unwrap().connect(&format!("/notify?token={token}"));
        // The broker may still have older events on their way to the node.
        let mut tab = Tab::new(client, user.into(), Tops::new());
        tab.granted.extend(["all".into(), "private".into()]);
        self.tabs.push(tab);
    }

    /// By any node. An event whose publish fails may have gone out, and is repeated under its key.
    fn publish(&mut self, index: usize) {
        let (channel, executor, tops) = (CHANNELS[index], self.any_executor(), self.tops.clone());
        let number = tops.borrow().get(channel).unwrap_or(&0) + 1;
        self.begun.insert(channel.into(), number);
        let publish = async move {
            let (data, key) = (json!({"to": channel, "n": number}), number.to_string());
            let request = json!({"channel": channel, "data": data, "idempotency_key": key});
            if executor.execute_one(parse(Method::Publish, &request)).await.is_ok() {
                tops.borrow_mut().insert(channel.into(), number);
            }
        };
        self.publishing[index].get_or_insert_with(|| publish.boxed_local());
    }

    fn command(&mut self) {
        let method = choice([Method::Subscribe, Method::Unsubscribe]).unwrap();
        self.spawn(parse(method, &json!({"user": choice(USERS), "channel": "private"})));
    }

    fn spawn(&self, command: Command) -> tokio::task::JoinHandle<CommandResult> {
        let executor = self.any_executor();
        tokio::spawn(async move { executor.execute_one(command).await })
    }

    fn any_executor(&self) -> Arc<Executor> {
        choice(&self.nodes).unwrap().gateway.ingress.executor.clone()
    }

    /// Lets time pass for the broker and the nodes, with every client reading.
    async fn pass(&mut self, mut span: Duration) {
        loop {
            let part = span.min(Tick::LENGTH);
            tokio::time::sleep(part).await;
            for publish in &mut self.publishing {
                publish.take_if(|publish| publish.now_or_never().is_some());
            }
            for node in &mut self.nodes {
                node.skip(part);
                node.turn(0);
                (0..4).for_each(|_| _ = node.work());
            }
            for (index, tab) in self.tabs.iter_mut().enumerate() {
                let now = self.nodes[0].now.monotonic;
                let messages = tab.client.read().messages.iter();
                self.transcript
                    .extend(messages.map(|message| format!("{now:?} {index} {message}")));
                tab.check(&self.begun);
            }
            span -= part;
            if span.is_zero() {
                return;
            }
        }
    }

    /// Longer than a node is cut off, takes to notice and reconnect, and then to tell its clients.
    async fn calm_down(&mut self) {
        self.pass(Duration::from_secs(20)).await;
        assert!(self.nodes.iter().all(|node| node.gateway.objection().is_none()));
    }

    async fn come_to_rest(&mut self) {
        self.calm_down().await;
        self.publish(0);
        self.pass(Duration::from_secs(1)).await;
        // A client that came while its node was cut off from an engine is told to try again.
        self.tabs.retain(|tab| tab.client.close_code != Some(3004) || !self.is_engine);
        for tab in &mut self.tabs {
            assert_eq!((tab.client.status, tab.client.close_code), (Some(101), None));
            tab.check_complete(&self.tops.borrow());
        }
        assert_eq!(self.begun["#ann"], self.tops.borrow()["#ann"], "the last publish succeeds");
    }

    /// On a healthy broker, a command reaches every node before it is answered, and after the event
    /// that its caller published before it.
    async fn check_a_logout(&mut self) {
        let (executor, number) = (self.any_executor(), self.tops.borrow()["#ann"] + 1);
        let event = json!({"channel": "#ann", "data": {"to": "#ann", "n": number}});
        let batch = vec![
            parse(Method::Publish, &event),
            parse(Method::Disconnect, &json!({"user": "ann"})),
        ];
        let call = tokio::spawn(async move { executor.execute(batch).await });
        while !call.is_finished() {
            self.pass(Duration::from_millis(1)).await;
        }
        assert!(call.await.unwrap().iter().all(Result::is_ok));
        self.tops.borrow_mut().insert("#ann".into(), number);
        for tab in &mut self.tabs {
            assert_eq!(tab.client.close_code, (tab.user == "ann").then_some(3503));
            tab.check_complete(&self.tops.borrow());
        }
    }
}

fn parse(method: Method, request: &Value) -> Command {
    method.parse(request.to_string().as_bytes(), &Default::default()).unwrap()
}

const SEEDS: u64 = 60;
const STEPS: usize = 500;
const USERS: [&str; 2] = ["ann", "bob"];
const CHANNELS: [&str; 4] = ["#ann", "#bob", "all", "private"];
