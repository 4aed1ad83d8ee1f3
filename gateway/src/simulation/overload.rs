//! What clients see when the node, or the kernel under it, is short of something.

use std::time::Duration;

use serde_json::json;
use ws_codec::Opcode;

use super::client::{Client, frame};
use super::network::unread_bytes;
use super::world::{START, World, as_user, sign};

/// Clients that share the channel `all`, each with its `connect` push read and forgotten.
fn crowd(world: &mut World, count: usize) -> Vec<Client> {
    let token = |user: usize| sign(&json!({"sub": user.to_string(), "channels": ["all"]}));
    let connect = |user| world.connect(&format!("/notify?token={}", token(user)));
    let mut clients: Vec<_> = (0..count).map(connect).collect();
    world.react();
    clients.iter_mut().for_each(|client| client.read().messages.clear());
    clients
}

#[test]
fn a_fan_out_stops_at_the_kernel_budget_lets_the_rest_pass_and_goes_on_in_order() {
    let mut world = World::new(1, 1001, |_| {});
    let mut clients = crowd(&mut world, 1000);
    world.kernel_budget = 1 << 20;
    let large = json!("x".repeat(8192));
    world.publish("all", &large);
    world.react();
    world.publish("all", &json!("second"));
    world.publish("#999", &json!("personal"));
    let mut newcomer = world.connect(&as_user("new"));
    world.react();
    assert!((1 << 19..(1 << 20) + 16_384).contains(&unread_bytes()), "{}", unread_bytes());
    assert!(world.gateway.shared.hub.pending_bytes() < 16_384, "the payload exists once");
    assert_eq!(newcomer.read().kinds(), ["connect"]);
    assert_eq!(clients[999].read().messages.pop().unwrap()["pub"]["data"], "personal");

    while world.gateway.shared.hub.pending_bytes() + unread_bytes() > 0 {
        clients.iter_mut().for_each(|client| _ = client.read());
        world.react();
        assert!(unread_bytes() < (1 << 20) + 100_000);
    }
    for client in &clients {
        let data: Vec<_> = client.messages.iter().map(|push| &push["pub"]["data"]).collect();
        assert_eq!(data, [&large, &json!("second")]);
    }
}

#[test]
fn with_no_headroom_a_fan_out_trickles_and_those_it_never_reaches_are_told() {
    let mut world =
        World::new(1, 1000, |config| config.limits.fanout_timeout = Duration::from_secs(2));
    let mut clients = crowd(&mut world, 1000);
    world.kernel_budget = 0;
    world.publish("all", &json!("x".repeat(8192)));
    world.pass(Duration::from_secs(3), |_| {});

    clients.iter_mut().for_each(|client| _ = client.read());
    let count = |kind| clients.iter().filter(|client| client.kinds() == [kind]).count();
    // Two seconds at 1 MiB, with 9 KiB charged for each.
    assert!((210..250).contains(&count("pub")), "{}", count("pub"));
    assert_eq!(count("pub") + count("resync"), 1000);
    assert_eq!(clients[999].messages[0]["resync"]["reason"], "overload");
}

#[test]
fn time_that_the_process_did_not_run_evicts_nobody() {
    let mut world = World::new(1, 1, |_| {});
    let mut client = crowd(&mut world, 1).remove(0);
    // The ping is still on its way when the process stops, and for the first turn after.
    while !client.peer.has_unread() {
        world.pass(poller::Tick::LENGTH, |_| {});
    }
    world.skip(Duration::from_secs(600));
    world.react();
    world.pass(Duration::from_secs(60), |_| _ = client.read());
    assert_eq!(client.close_code, None);
}

#[test]
fn a_flood_waits_its_turn_loses_nothing_and_cannot_outlast_its_token() {
    let mut world = World::new(1, 1, |config| {
        config.limits.message_rate = 10;
        config.client.expired_close_delay = Duration::from_secs(1);
    });
    let token = sign(&json!({"sub": "ann", "exp": START + 3}));
    let mut client = world.connect(&format!("/notify?token={token}"));
    (0..100).for_each(|_| client.send(&json!({ "token": token })));
    world.settle();
    assert_eq!(client.read().messages.len(), 1 + 10);
    world.pass(Duration::from_secs(1), World::settle);
    assert_eq!(client.read().messages.len(), 1 + 20);

    let mut world = World::new(1, 1, |config| config.limits.message_rate = 10);
    let mut client = world.connect(&format!("/notify?token={token}"));
    client.peer.write(&frame(Opcode::Ping, b"").repeat(10_000));
    world.pass(Duration::from_secs(30), |_| _ = client.read());
    assert_eq!(client.close_code, Some(3005));
}

#[test]
fn a_message_that_trickles_in_does_not_move_its_deadline() {
    let mut world =
        World::new(1, 1, |config| config.limits.message_timeout = Duration::from_secs(5));
    let mut client = crowd(&mut world, 1).remove(0);
    let mut bytes = frame(Opcode::Text, &[b' '; 1000]).into_iter();
    let mut trickle = |seconds, client: &mut Client| {
        world.pass(Duration::from_secs(seconds), |_| {
            client.read().peer.write(&[bytes.next().unwrap()])
        });
        client.close_code
    };
    assert_eq!((trickle(4, &mut client), trickle(2, &mut client)), (None, Some(1008)));
}
