//! Orders of events that real sockets produce too seldom to test.

use std::num::NonZeroUsize;
use std::time::Duration;

use doorbell_wire::api::Method;
use serde_json::json;
use ws_codec::Opcode;

use super::client::{frame, request};
use super::network::Peer;
use super::world::{SOCKET_BYTES, START, World, as_user, sign};

#[test]
fn a_reused_slot_gets_nothing_that_was_meant_for_its_last_occupant() {
    let mut world = World::new(1, 2, |_| {});
    let token = sign(&json!({"sub": "ann", "exp": START + 1}));
    let mut ann = world.connect(&format!("/notify?token={token}"));
    world.react();
    // Ann leaves a job that will fail, a timer and, once a write finds her gone, a hang-up behind.
    ann.send(&json!({"token": "forged"}));
    world.react();
    ann.peer.reset();
    world.publish("#ann", &json!("finds the socket broken"));
    world.react();
    assert_eq!(world.clients(), 0);

    let mut bob = world.connect(&as_user("bob"));
    world.react();
    world.publish("#ann", &json!("not for bob"));
    assert!(world.work());
    world.pass(Duration::from_secs(60), |_| _ = bob.read());
    world.publish("#bob", &json!("for bob"));
    world.react();
    assert_eq!(bob.read().kinds(), ["connect", "pub"]);
    assert_eq!((&bob.messages[1]["pub"]["data"], bob.close_code), (&json!("for bob"), None));
}

#[test]
fn an_event_in_the_mailbox_does_not_reach_the_next_occupant_of_its_slot_and_channel_id() {
    let mut world = World::new(1, 2, |_| {});
    let ann = world.connect(&as_user("ann"));
    world.react();
    // More than a turn takes, so that the last are still queued when Ann has been replaced.
    (0..5000).for_each(|number| world.publish("#ann", &json!(number)));
    ann.peer.reset();
    let mut again = world.connect(&as_user("ann"));
    world.react();
    assert_eq!(again.read().kinds(), ["connect"]);
}

#[test]
fn a_command_does_not_overtake_an_event_of_a_large_channel() {
    let endings = [
        (Method::Unsubscribe, json!({"user": "user11", "channel": "room"}), "unsubscribe"),
        (Method::Disconnect, json!({"user": "user11"}), "disconnect"),
    ];
    for (method, request, ending) in endings {
        let mut world = World::new(1, 12, |_| {});
        let join = |number| {
            let token = sign(&json!({"sub": format!("user{number}"), "channels": ["room"]}));
            let client = world.connect(&format!("/notify?token={token}"));
            world.settle();
            client
        };
        // The last is on the room's roster, and is the only member of its own channel.
        let mut clients: Vec<_> = (0..12).map(join).collect();
        world.publish("room", &json!("before"));
        world.command(method, &request);
        world.settle();
        assert_eq!(clients[11].read().kinds(), ["connect", "pub", ending]);
        assert_eq!(clients[10].read().kinds(), ["connect", "pub"]);
    }
}

#[test]
fn a_full_pool_pauses_those_with_work_and_turns_newcomers_away_but_loses_nothing() {
    let mut world = World::new(2, 8, |config| config.runtime.queue_size = NonZeroUsize::MIN);
    let mut clients: Vec<_> = (0..3).map(|_| world.connect(&as_user("ann"))).collect();
    world.react();
    for client in &mut clients[..2] {
        for ttl in 1000..1003 {
            client.send(&json!({"token": sign(&json!({"sub": "ann", "exp": START + ttl}))}));
        }
    }
    world.react();

    let mut newcomer = world.connect(&as_user("bob"));
    world.publish("#ann", &json!(1));
    // Long enough for a pong to be overdue, had it not been us who stopped reading.
    world
        .pass(Duration::from_secs(60), |_| clients.iter_mut().for_each(|client| _ = client.read()));
    assert_eq!(newcomer.read().status, Some(503));
    assert!(newcomer.peer.is_ended());
    assert_eq!(world.gateway.objection().unwrap(), "overloaded");
    assert!(clients.iter().all(|client| client.kinds() == ["connect", "pub"]));

    world.settle();
    for client in &mut clients[..2] {
        let ttls: Vec<_> =
            client.read().messages[2..].iter().map(|push| &push["refresh"]["ttl"]).collect();
        assert_eq!(ttls, [940, 941, 942]);
    }
    let mut newcomer = world.connect(&as_user("bob"));
    world.react();
    assert_eq!((newcomer.read().kinds(), world.gateway.objection()), (vec!["connect"], None));
}

#[test]
fn an_idle_connection_holds_no_buffer_whatever_it_has_been_through() {
    const CLIENTS: usize = 20;
    let mut world = World::new(3, 2 * CLIENTS, |_| {});
    // These come and go plainly, so that every table has its size before the count starts.
    let first: Vec<_> =
        (0..CLIENTS).map(|user| world.connect(&as_user(&user.to_string()))).collect();
    world.react();
    first.iter().for_each(|client| client.peer.reset());
    world.react();

    let mut exercise = |user: usize| {
        let (user, peer) = (user.to_string(), Peer::connect(0, SOCKET_BYTES));
        let renewal = json!({"token": sign(&json!({ "sub": user }))}).to_string();
        let input = [request(&as_user(&user)), frame(Opcode::Text, renewal.as_bytes())].concat();
        for piece in input.chunks(50) {
            peer.write(piece);
            world.settle();
        }
        world.publish(&format!("#{user}"), &json!("x".repeat(2 * SOCKET_BYTES)));
        let read = || {
            world.react();
            Some(peer.read(usize::MAX).len()).filter(|&length| length > 0)
        };
        assert!(std::iter::from_fn(read).sum::<usize>() > 2 * SOCKET_BYTES);
        // The count of its messages is kept until the second ends.
        world.skip_wall_clock(Duration::from_secs(1));
        world.react();
    };
    exercise(0);
    let kept = allocation_counter::measure(|| (1..CLIENTS).for_each(&mut exercise));
    assert_eq!((kept.count_current, kept.bytes_current), (0, 0));
    assert_eq!(world.clients(), CLIENTS);
}

#[test]
fn an_event_of_a_forgotten_history_does_not_pass_for_the_first_of_the_next() {
    for seed in 0..8 {
        let mut world = World::new(seed, 1, |config| {
            config.channel.without_namespace.history_size = 5;
            config.channel.without_namespace.history_ttl = Duration::from_secs(60);
        });
        // Asking for a replay has the history read apart from the join, whatever the engine.
        let mut ann = world.connect(&format!("{}&since=:0", as_user("ann")));
        world.react();
        world.publish("#ann", &json!("forgotten"));
        world.gateway.cluster.memory.forget_histories();
        world.settle();
        world.publish("#ann", &json!("first"));
        world.settle();
        assert_eq!(ann.read().kinds(), ["connect", "pub"]);
        assert_eq!(ann.messages[1]["pub"], json!({"data": "first", "offset": 1}));
    }
}

#[test]
fn single_connection_never_closes_a_connection_that_came_after_the_greeting() {
    let timers = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _entered = timers.enter();
    for seed in 0..8 {
        let mut world = World::new(seed, 2, |config| {
            config.client.subscribe_to_user_personal_channel.single_connection = true;
        });
        let mut first = world.connect(&as_user("ann"));
        world.react();
        while first.read().messages.is_empty() {
            world.work();
            world.react();
        }
        let mut second = world.connect(&as_user("ann"));
        world.settle();
        assert_eq!((first.read().close_code, second.read().close_code), (Some(3504), None));
    }
}
