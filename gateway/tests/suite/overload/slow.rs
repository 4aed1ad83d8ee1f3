//! A client that does not read costs bounded memory, here and in the kernel, and is told so.

use std::io::Write;

use super::*;
use crate::support::raw::CLOSE;

#[test]
fn slow_client_gets_an_unbroken_prefix_and_every_byte_is_accounted_for() {
    const QUEUE: usize = 64 * 1024;
    let gateway = gateway_with_small_buffers(json!({"client.queue_max_size": QUEUE}));
    let mut slow = narrow_client(&gateway, "ann");
    let greeting =
        wait_for("the greeting", || Some(gateway.metric(WRITTEN)).filter(|&sum| sum > 0.0));

    let mut published = 0;
    eventually("the client is found slow", || {
        gateway.publish("#ann", numbered(published, 4096));
        published += 1;
        assert!(gateway.metric(UNSENT) <= (QUEUE + 2 * 4200) as f64);
        gateway.metric(&closed("slow")) == 1.0
    });

    let mut frames = Vec::new();
    while frames.last().is_none_or(|(opcode, _)| *opcode != CLOSE) {
        frames.push(slow.frame());
    }
    let [events @ .., (_, farewell), (_, close)] = &frames[..] else { panic!("{frames:?}") };
    let parse = |payload| serde_json::from_slice::<Value>(payload).unwrap();
    for (number, (_, event)) in events.iter().enumerate() {
        assert_eq!(parse(event)["pub"]["data"], numbered(number, 4096));
    }
    assert_eq!(parse(farewell), json!({"disconnect": {"code": 3008, "reason": "slow"}}));
    assert_eq!(close[..2], 3008_u16.to_be_bytes());

    let wire_bytes =
        |(_, payload): &(u8, Vec<u8>)| payload.len() + if payload.len() < 126 { 2 } else { 4 };
    let received: usize = frames.iter().map(wire_bytes).sum();
    let missed = gateway.metric("doorbell_delivered_total") as usize - events.len();
    gateway.wait_for_metric(UNSENT, 0);
    gateway.wait_for_metric(WRITTEN, greeting as u32 + received as u32);
    gateway.wait_for_metric(DROPPED, (missed * wire_bytes(&events[0])) as u32);
    assert!(missed * wire_bytes(&events[0]) > QUEUE, "it was given its whole queue");
}

#[test]
fn thousand_that_never_read_keep_within_the_process_and_socket_budgets() {
    const CLIENTS: usize = 1000;
    const BUDGET: usize = 2 << 20;
    // At this rate pacing holds nothing back, and only the budget is left to bound the queues.
    let gateway = gateway_with_small_buffers(
        json!({"limits.unsent_bytes": BUDGET, "limits.fanout_min_rate": 1 << 30}),
    );
    let mut reader = gateway.open(&member_token("ann")).connected();
    let _stalled: Vec<_> = (0..CLIENTS).map(|_| narrow_client(&gateway, "bob")).collect();

    for number in 0..16 {
        gateway.publish("all", numbered(number, 4096));
        assert_eq!(reader.data(), numbered(number, 4096));
        gateway.wait_for_metric("doorbell_pending_event_bytes", 0);
        // Beyond the budget, a client may keep only the kilobyte that ends in its close frame.
        assert!(gateway.metric(UNSENT) <= (BUDGET + CLIENTS * 1024) as f64);
    }
    assert!(gateway.metric(&closed("slow")) > 0.0, "no client reached a limit of its own");

    // The kernel doubles the setting, and may go over it by the segment that it is filling.
    let longest = kernel_send_queues(&gateway).into_iter().max().unwrap();
    assert!((1..=3 * SEND_BUFFER).contains(&longest), "{longest}");
}

#[test]
fn pong_waits_only_for_the_frame_under_way() {
    let (gateway, mut client) = stalled_in_the_first_of_three_events();
    client.send(frame(FIN | PING, "there?"));
    // The one reactor takes input in the order of its arrival, so it has now seen that ping.
    assert_answers_ping(&mut Raw::sign_in(&gateway, "bob"));
    assert_eq!(client.expect("pub")["data"], numbered(0, LARGE));
    client.expect_pong("there?");
    (1..3).for_each(|number| assert_eq!(client.expect("pub")["data"], numbered(number, LARGE)));
}

#[test]
fn close_waits_only_for_the_frame_under_way() {
    let (gateway, mut client) = stalled_in_the_first_of_three_events();
    client.send(frame(FIN | CLOSE, 1000_u16.to_be_bytes()));
    gateway.wait_for_metric(&closed("client"), 1);
    assert_eq!(client.expect("pub")["data"], numbered(0, LARGE));
    assert_eq!(client.rest(), b"\x88\x02\x03\xE8");
}

#[test]
fn client_that_pings_and_never_reads_is_slow_like_any_other() {
    const QUEUE: usize = 16 * 1024;
    let gateway = gateway_with_small_buffers(json!({"client.queue_max_size": QUEUE}));
    let client = narrow_client(&gateway, "ann");
    let pings = frame(FIN | PING, [0; 125]).repeat(64);
    eventually("the client is found slow", || {
        let _ = client.stream().write_all(&pings);
        gateway.metric(&closed("slow")) == 1.0
    });
    (0..16).for_each(|_| _ = client.stream().write_all(&pings));
    assert!(gateway.metric(UNSENT) <= (QUEUE + 2 * pings.len()) as f64);
}

fn gateway_with_small_buffers(mut settings: Value) -> Gateway {
    settings["limits.socket_send_buffer"] = SEND_BUFFER.into();
    gateway(settings)
}

/// A member of `all` whose kernel takes only a few kilobytes on its behalf.
fn narrow_client(gateway: &Gateway, user: &str) -> Raw {
    let mut client =
        Raw::connect_with(gateway.address, |socket| socket.set_recv_buffer_size(4096).unwrap());
    client.send(raw::upgrade(&member_token(user))).expect_connected();
    client
}

fn stalled_in_the_first_of_three_events() -> (Gateway, Raw) {
    let gateway = gateway_with_small_buffers(json!({}));
    let client = narrow_client(&gateway, "ann");
    (0..3).for_each(|number| gateway.publish("#ann", numbered(number, LARGE)));
    eventually("all three are queued", || gateway.metric(UNSENT) > (2 * LARGE) as f64);
    (gateway, client)
}

/// The unacknowledged bytes of each of the gateway's sockets, as the kernel lists them.
fn kernel_send_queues(gateway: &Gateway) -> Vec<usize> {
    let local = format!("0100007F:{:04X}", gateway.address.port());
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[1] == local)
        .map(|row| usize::from_str_radix(&row[4][..8], 16).unwrap())
        .collect()
}

const SEND_BUFFER: usize = 8192;
/// More than the kernel takes for a narrow client.
const LARGE: usize = 60 * 1024;
const WRITTEN: &str = "doorbell_output_written_bytes_total";
const DROPPED: &str = "doorbell_output_dropped_bytes_total";
const UNSENT: &str = "doorbell_output_unsent_bytes";
