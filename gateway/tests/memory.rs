//! What an idle connection costs the process.
//!
//! This is a binary of its own because it needs nearly all the descriptors that a process may open.
//! Two gateways go through the same steps, one with few clients and one with many. The difference
//! in resident memory, divided by the difference in clients, leaves out every fixed cost.

#[allow(dead_code, unused_imports, reason = "the suite uses the rest")]
#[path = "suite/support/mod.rs"]
mod support;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use support::{Gateway, Raw, Value, json, raw, token};

const BYTES_PER_CONNECTION_MAX: f64 = 200.0;
const BYTES_PER_SDK_CONNECTION_MAX: f64 = 256.0;
/// What two measurements of the same thing may differ by. Anything kept per channel is more.
const NOISE_BYTES: f64 = 16.0;
const FEW: usize = 2_000;
const MANY: usize = 18_000;
/// Clients in flight at once. It keeps the listen queue and the kernel's buffers small.
const BATCH: usize = 100;
/// Shared among the clients, this is well inside the budget.
const BYTES_AT_ONCE_MAX: usize = 512 * 1024;

/// There are descriptors for one crowd at a time.
static DESCRIPTORS: Mutex<()> = Mutex::new(());

#[test]
#[ignore = "needs 18,100 descriptors; run scripts/test"]
fn idle_connection_stays_within_its_budget() {
    let _turn = DESCRIPTORS.lock();
    let (few, many) = (resident_bytes_by_stage(FEW), resident_bytes_by_stage(MANY));
    let stages = ["idle", "after 64 KiB each", "after ten rounds of churn"];
    let mut over_budget = Vec::new();
    for ((stage, few), many) in stages.into_iter().zip(few).zip(many) {
        let slope = (many as f64 - few as f64) / (MANY - FEW) as f64;
        println!("{stage}: {slope:.0} bytes a connection ({few} with {FEW}, {many} with {MANY})");
        if slope > BYTES_PER_CONNECTION_MAX {
            over_budget.push(stage);
        }
    }
    assert!(over_budget.is_empty(), "over {BYTES_PER_CONNECTION_MAX} bytes: {over_budget:?}");
}

#[test]
#[ignore = "needs 18,100 descriptors; run scripts/test"]
fn idle_sdk_connection_with_a_channel_of_its_own_stays_within_its_budget() {
    let _turn = DESCRIPTORS.lock();
    let mut settings = history();
    settings["channel.without_namespace.force_recovery"] = true.into();
    settings["channel.without_namespace.allow_subscribe_for_client"] = true.into();
    let slope = idle_slope(Endpoint::Sdk, settings);
    println!("an SDK with one subscription: {slope:.0} bytes a connection");
    assert!(slope <= BYTES_PER_SDK_CONNECTION_MAX);
}

#[test]
#[ignore = "needs 18,100 descriptors; run scripts/test"]
fn idle_socketio_connection_with_a_room_of_its_own_stays_within_its_budget() {
    let _turn = DESCRIPTORS.lock();
    let mut settings = history();
    settings["socketio.enabled"] = true.into();
    let slope = idle_slope(Endpoint::SocketIo, settings);
    println!("Socket.IO with one room: {slope:.0} bytes a connection");
    assert!(slope <= BYTES_PER_SDK_CONNECTION_MAX);
}

#[test]
#[ignore = "needs 18,100 descriptors; run scripts/test"]
fn history_costs_nothing_until_there_is_an_event() {
    let _turn = DESCRIPTORS.lock();
    let [without, with] = [json!({}), history()].map(|with| idle_slope(Endpoint::Notify, with));
    println!("/notify: {without:.0} bytes a connection without history, {with:.0} with it");
    assert!(with <= without + NOISE_BYTES);
}

fn history() -> Value {
    json!({
        "channel.without_namespace.history_size": 10,
        "channel.without_namespace.history_ttl": "1h",
    })
}

/// With no churn to compare, one gateway can be measured as it grows.
fn idle_slope(endpoint: Endpoint, settings: Value) -> f64 {
    let mut crowd = Crowd::new(endpoint, settings);
    crowd.join(FEW);
    let few = crowd.resident_bytes();
    crowd.join(MANY - FEW);
    let many = crowd.resident_bytes();
    crowd.ring_each(1);
    (many as f64 - few as f64) / (MANY - FEW) as f64
}

fn resident_bytes_by_stage(count: usize) -> [u64; 3] {
    let mut crowd = Crowd::new(Endpoint::Notify, json!({}));
    crowd.join(count);
    let idle = crowd.resident_bytes();

    crowd.ring_each(64 * 1024);
    let after_push = crowd.resident_bytes();

    for _ in 0..10 {
        crowd.leave(count / 5);
        crowd.join(count / 5);
    }
    let after_churn = crowd.resident_bytes();

    // A small figure means something only if the clients are still subscribed.
    crowd.ring_each(1);
    [idle, after_push, after_churn]
}

/// A gateway and its clients, each a different user, oldest first.
struct Crowd {
    clients: VecDeque<(String, Raw)>,
    joined: usize,
    endpoint: Endpoint,
    gateway: Gateway,
}

#[derive(Clone, Copy, PartialEq)]
enum Endpoint {
    Notify,
    /// Each client subscribes to a channel that is named like its user.
    Sdk,
    /// Each client's token names such a channel.
    SocketIo,
}

impl Crowd {
    fn new(endpoint: Endpoint, mut settings: Value) -> Self {
        // These clients answer no ping, so none may fall due.
        settings["client.ping_interval"] = "20m".into();
        settings["runtime.reactors"] = 2.into();
        Self { clients: VecDeque::new(), joined: 0, endpoint, gateway: Gateway::with(settings) }
    }

    fn join(&mut self, count: usize) {
        for _ in 0..count / BATCH {
            let batch: Vec<_> = (self.joined..self.joined + BATCH).map(|n| self.begin(n)).collect();
            self.joined += BATCH;
            let first_new = self.clients.len();
            for (user, mut client, rest) in batch {
                client.send(rest);
                self.clients.push_back((user, client));
            }
            for (_, client) in self.clients.range_mut(first_new..) {
                if self.endpoint == Endpoint::SocketIo {
                    assert_eq!(client.response().status, 101);
                    assert!(
                        client.frame().1.starts_with(b"0{") && client.frame().1.starts_with(b"40")
                    );
                    continue;
                }
                client.expect_connected();
                if self.endpoint == Endpoint::Sdk {
                    client.expect("subscribe");
                }
            }
        }
    }

    /// Connects a user and returns the part of its request that is still to be sent. One in twenty
    /// has 16 KiB of cookies and pauses halfway, so that the gateway must buffer the request.
    fn begin(&self, number: usize) -> (String, Raw, Vec<u8>) {
        let user = format!("user-{number:06}");
        let mut client = Raw::connect_with(self.gateway.address, |socket| {
            // Several source addresses, and a reset on close, keep ports from running out.
            let source = SocketAddr::from(([127, 0, 0, 2 + (number % 8) as u8], 0));
            socket.bind(&source.into()).unwrap();
            socket.set_linger(Some(Duration::ZERO)).unwrap();
        });
        if self.endpoint == Endpoint::Sdk {
            client.send(raw::get("/connection/websocket", raw::UPGRADE_HEADERS));
            let connect = json!({"id": 1, "connect": {"token": token::of(&user)}});
            let subscribe = json!({"id": 2, "subscribe": {"channel": user}});
            let commands = raw::frame(raw::FIN | raw::TEXT, format!("{connect}\n{subscribe}"));
            return (user, client, commands);
        }
        if self.endpoint == Endpoint::SocketIo {
            client.send(raw::get("/socket.io/?EIO=4&transport=websocket", raw::UPGRADE_HEADERS));
            let auth = json!({"token": token::with(json!({"sub": user, "channels": [user]}))});
            return (user, client, raw::frame(raw::FIN | raw::TEXT, format!("40{auth}")));
        }
        if !number.is_multiple_of(20) {
            return (user.clone(), client, raw::upgrade(&token::of(&user)).into());
        }
        let cookie = format!("junk={}; doorbell_token={}", "x".repeat(16 * 1024), token::of(&user));
        let mut request =
            raw::get("/notify", &format!("Cookie: {cookie}\r\n{}", raw::UPGRADE_HEADERS));
        let rest = request.split_off(request.len() / 2);
        client.send(request);
        (user, client, rest.into())
    }

    fn leave(&mut self, count: usize) {
        self.clients.drain(..count);
        self.settle();
    }

    fn ring_each(&mut self, payload_bytes: usize) {
        let data = "x".repeat(payload_bytes);
        let (mark, end) = match self.endpoint {
            Endpoint::Notify => ("#", &b"x\"}}"[..]),
            Endpoint::SocketIo => ("", &b"\"]"[..]),
            Endpoint::Sdk => ("", &b"x\"}}}"[..]),
        };
        // The allocator may keep as much as was in use at once, however many clients there are.
        let at_once = (BYTES_AT_ONCE_MAX / payload_bytes).min(BATCH);
        for batch in self.clients.make_contiguous().chunks_mut(at_once) {
            let channels: Vec<_> = batch.iter().map(|(user, _)| format!("{mark}{user}")).collect();
            let request = json!({"channels": channels, "data": data, "skip_history": true});
            self.gateway.api("broadcast", request);
            for (_, client) in batch {
                let (opcode, payload) = client.frame();
                assert!(opcode == raw::TEXT && payload.ends_with(end));
                assert!(payload.len() > payload_bytes);
            }
        }
    }

    fn resident_bytes(&self) -> u64 {
        self.settle();
        self.gateway.process.resident_bytes()
    }

    fn settle(&self) {
        self.gateway.wait_for_metric("doorbell_connections", self.clients.len() as u32);
    }
}

/// The other ways in. Each client is sent an event first, so that a buffer it kept would count.
mod transports {
    use rustls::version::TLS13;

    use super::support::Certificate;
    use super::*;

    const TLS_BYTES_MAX: f64 = 3_600.0;

    #[test]
    #[ignore = "needs 4,600 descriptors; run scripts/test"]
    fn tls_adds_no_more_than_its_budget() {
        let _turn = DESCRIPTORS.lock();
        let certificate = Certificate::new();
        let secured = slope(certificate.settings(json!({})), [500, 4_500], "", |client| {
            client.secured(&certificate.client(&TLS13))
        });
        println!("{secured:.0} bytes a connection with TLS");
        assert!(secured <= TLS_BYTES_MAX);
    }

    #[test]
    #[ignore = "needs 18,100 descriptors; run scripts/test"]
    fn compression_keeps_nothing_for_a_connection() {
        let _turn = DESCRIPTORS.lock();
        let offer = "Sec-WebSocket-Extensions: permessage-deflate\r\n";
        let settings = json!({"uni_websocket.compression": true});
        let compressed = slope(settings, [FEW, MANY], offer, |client| client);
        println!("{compressed:.0} bytes a connection with compression");
        assert!(compressed <= BYTES_PER_CONNECTION_MAX);
    }

    fn slope(
        mut settings: Value,
        counts: [usize; 2],
        offer: &str,
        wrap: impl Fn(Raw) -> Raw,
    ) -> f64 {
        settings["client.ping_interval"] = "20m".into();
        settings["runtime.reactors"] = 2.into();
        let gateway = Gateway::with(settings);
        let headers = [raw::UPGRADE_HEADERS, offer].concat();
        let opcode = if offer.is_empty() { raw::TEXT } else { raw::COMPRESSED | raw::TEXT };
        let mut clients = Vec::new();
        let [few, many] = counts.map(|count| {
            while clients.len() < count {
                let numbers = clients.len()..clients.len() + BATCH;
                let mut channels = Vec::new();
                for number in numbers.clone() {
                    let user = format!("user-{number:06}");
                    let client = Raw::connect_from(2 + (number % 8) as u8, gateway.address);
                    let request =
                        raw::get(&format!("/notify?token={}", token::of(&user)), &headers);
                    clients.push(wrap(client));
                    clients[number].send(request);
                    channels.push(format!("#{user}"));
                }
                for client in &mut clients[numbers.clone()] {
                    assert_eq!((client.response().status, client.frame().0), (101, opcode));
                }
                gateway.api("broadcast", json!({"channels": channels, "data": "x".repeat(1000)}));
                clients[numbers].iter_mut().for_each(|client| assert_eq!(client.frame().0, opcode));
            }
            gateway.wait_for_metric("doorbell_connections", count as u32);
            gateway.process.resident_bytes() as f64
        });
        (many - few) / (counts[1] - counts[0]) as f64
    }
}
