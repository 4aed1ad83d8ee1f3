//! Two nodes on different servers of a cluster, on the runtime's paused clock.

use doorbell_core::NodeIdentity;

use super::*;

struct Pair {
    nodes: [Heartbeats; 2],
    /// Whether what the first sends reaches the second.
    has_route: bool,
    /// The second's gaps, each with its cause.
    gaps: Vec<(Instant, &'static str)>,
}

impl Pair {
    async fn new(servers: [&str; 2]) -> Self {
        let nodes = [0, 1].map(|index| {
            let ids = Ids::new(&NodeIdentity([index as u8; _]));
            let mut node = Heartbeats::new(&ids, String::new(), Duration::ZERO);
            node.connect(&Server {
                id: servers[index].into(),
                is_clustered: true,
                confirms: false,
            });
            node
        });
        let mut pair = Self { nodes, has_route: true, gaps: Vec::new() };
        pair.pass(8).await;
        assert!(pair.nodes.iter_mut().all(|node| !node.is_meeting()));
        pair
    }

    async fn pass(&mut self, beats: u32) {
        for _ in 0..beats {
            tokio::time::advance(INTERVAL).await;
            self.nodes.iter_mut().for_each(Heartbeats::beat);
            self.exchange();
        }
    }

    fn exchange(&mut self) {
        while let Some(from) = self.nodes.iter().position(Heartbeats::has_outgoing) {
            let sender = self.nodes[from].roster.node.clone();
            for (_, body) in self.nodes[from].take_outgoing() {
                for to in (0..2).filter(|&to| self.has_route || (from, to) != (0, 1)) {
                    match body.clone() {
                        Body::Heartbeat(it) => _ = self.nodes[to].receive(sender.clone(), it),
                        Body::Ack(ack) => self.nodes[to].receive_ack(ack),
                        _ => unreachable!(),
                    }
                }
            }
            self.gaps.extend(self.nodes[1].take_gap().map(|cause| (Instant::now(), cause)));
        }
    }

    /// The first node publishes. Returns the time that its caller waits for.
    fn publish(&mut self, message: &'static str, arrives: bool) -> u64 {
        self.nodes[0].list_as_sent(&[message.into()]);
        self.nodes[..1 + usize::from(arrives)]
            .iter_mut()
            .for_each(|it| _ = it.hear(message.as_bytes()));
        let time = self.nodes[0].ask_for_acks();
        self.exchange();
        time
    }

    fn is_confirmed(&self, time: u64) -> bool {
        self.nodes[0].roster.acknowledged() >= time
    }

    fn causes(&self) -> Vec<&str> {
        self.gaps.iter().map(|(_, cause)| *cause).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn caller_waits_until_the_other_node_has_each_copy() {
    let mut pair = Pair::new(["a", "b"]).await;
    let first = pair.publish("ring", true);
    assert!(pair.is_confirmed(first));
    let second = pair.publish("ring", false);
    pair.pass(2).await;
    assert!(!pair.is_confirmed(second));

    assert!(pair.nodes[1].hear(b"ring"));
    pair.nodes[1].acknowledge_what_has_come();
    pair.exchange();
    assert!(pair.is_confirmed(second));
    pair.pass(20).await;
    assert_eq!(pair.causes(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn each_loss_of_a_long_run_is_declared_within_three_seconds_and_not_one_by_one() {
    let (mut pair, mut losses) = (Pair::new(["a", "b"]).await, Vec::new());
    for _ in 0..40 {
        pair.publish("lost", false);
        losses.push(Instant::now());
        pair.pass(1).await;
    }
    pair.pass(20).await;
    for lost in losses {
        assert!(
            pair.gaps.iter().any(|(at, _)| (lost..=lost + Duration::from_secs(3)).contains(at))
        );
    }
    assert!(pair.gaps.len() <= 7, "{:?}", pair.gaps);
}

#[tokio::test(start_paused = true)]
async fn short_break_is_a_gap_only_if_something_was_sent() {
    let mut pair = Pair::new(["a", "b"]).await;
    for (is_quiet, causes) in [(true, &[][..]), (false, &["a node's heartbeat is missing"])] {
        pair.has_route = false;
        (!is_quiet).then(|| pair.publish("lost", false));
        pair.pass(2).await;
        pair.has_route = true;
        pair.pass(2).await;
        assert_eq!(pair.causes(), causes);
    }
}

#[tokio::test(start_paused = true)]
async fn silence_is_a_gap_only_on_another_server_and_without_a_goodbye() {
    for (server, leaves, gaps) in [("a", false, 1), ("a", true, 0), ("b", false, 0)] {
        let mut pair = Pair::new([server, "b"]).await;
        leaves.then(|| pair.nodes[0].leave());
        pair.exchange();
        pair.has_route = false;
        pair.pass(10).await;
        assert_eq!(pair.gaps.len(), gaps);
        assert_eq!(pair.nodes[1].roster.live().len(), usize::from(!leaves));
        pair.pass(40).await;
        assert_eq!((pair.gaps.len(), pair.nodes[1].roster.live().len()), (gaps, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn slow_node_holds_callers_up_only_once_and_is_waited_for_again_when_it_is_back() {
    let mut pair = Pair::new(["a", "b"]).await;
    pair.has_route = false;
    let first = pair.publish("one", false);
    pair.pass(5).await;
    let second = pair.publish("two", false);
    assert!(pair.is_confirmed(first) && pair.is_confirmed(second));

    pair.has_route = true;
    pair.pass(12).await;
    let third = pair.publish("three", false);
    assert!(!pair.is_confirmed(third));
}
