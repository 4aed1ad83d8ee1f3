//! Millions of connections in one process, which no descriptor limit stands in the way of.

use std::time::{Duration, Instant};

use poller::Tick;
use serde_json::json;
use ws_codec::Opcode;

use super::client::{frame, request};
use super::network::{self, Peer};
use super::world::{SOCKET_BYTES, World, as_user};

/// `CONNECTIONS=3000000 cargo test --release --bin doorbell scale -- --nocapture` gives the figures.
#[test]
fn cost_per_connection_holds_at_scale() {
    let count = std::env::var("CONNECTIONS").map_or(50_000, |count| count.parse().unwrap());
    let mut node = Timed { world: World::new(1, count, |_| {}), longest: Duration::ZERO };
    let mut peers = Vec::with_capacity(count);

    let heap = allocation_counter::measure(|| {
        for user in 0..count {
            peers.push(node.world.dial(SOCKET_BYTES));
            peers[user].write(&request(&as_user(&format!("user-{user:015}"))));
            if user % WAVE == WAVE - 1 || user == count - 1 {
                // In waves, as the limit on new connections a second requires.
                node.world.skip_wall_clock(Duration::from_millis(10));
                node.settle();
                peers[user / WAVE * WAVE..].iter().for_each(|peer| _ = peer.read(usize::MAX));
            }
        }
    });
    assert_eq!(node.world.clients(), count);
    let bytes = heap.bytes_current as f64 / count as f64;
    println!(
        "{count} connections: {bytes:.1} heap bytes each; longest turn while they came: {:?}",
        node.longest
    );

    let start = Instant::now();
    node.world.upgrade();
    println!("time to move them to a new process, on one thread: {:?}", start.elapsed());
    node.settle();

    let pong = frame(Opcode::Pong, b"");
    let answer = |peers: &[Peer]| {
        let pinged = peers.iter().filter(|peer| peer.read(usize::MAX).ends_with(b"\x89\x00"));
        pinged.inspect(|peer| peer.write(&pong)).count()
    };
    let mut heartbeats = 0;
    node.longest = Duration::ZERO;
    for second in 0..30 {
        for _ in 0..20 {
            node.world.skip(Tick::LENGTH);
            node.settle();
        }
        if second % 4 == 3 || second == 29 {
            heartbeats += answer(&peers);
        }
    }
    assert!(heartbeats >= count);
    assert_eq!(node.world.clients(), count);
    println!("longest turn in {heartbeats} heartbeats: {:?}", node.longest);

    node.longest = Duration::ZERO;
    for user in (0..count).step_by(10) {
        node.world.publish(&format!("#user-{user:015}"), &json!(user));
        // In bursts, as the budget for pending events requires.
        if user % (100 * WAVE) == 0 {
            node.settle();
        }
    }
    node.settle();
    assert_eq!(node.world.gateway.net.metrics.delivered.get(), count.div_ceil(10) as u64);
    peers.iter().for_each(|peer| peer.reset());
    node.settle();
    assert_eq!(node.world.gateway.shared.hub.channels(), 0);
    println!("longest turn in a burst of events and a reset of all: {:?}", node.longest);
    assert!(bytes <= BYTES_PER_CONNECTION_MAX, "{bytes}");
}

struct Timed {
    world: World,
    longest: Duration,
}

impl Timed {
    fn settle(&mut self) {
        loop {
            let start = Instant::now();
            self.world.turn(0);
            self.longest = self.longest.max(start.elapsed());
            if network::is_quiet() && !self.world.reactors[0].has_work() {
                return;
            }
        }
    }
}

const WAVE: usize = 1000;
/// It holds from the usual count up. On a smaller one, the fixed parts weigh more.
const BYTES_PER_CONNECTION_MAX: f64 = 120.0;
