//! Who hears an event, and in what form.

use std::thread;

use crate::support::*;

#[test]
fn every_tab_of_the_user_hears_it_and_nobody_else() {
    let gateway = Gateway::with(json!({"runtime.reactors": 3}));
    let mut tabs: Vec<_> = (0..20).map(|_| gateway.connect("ann")).collect();
    let mut bob = gateway.connect("bob");

    // Tabs close in between, the oldest among them, and the rest must not be disturbed.
    while !tabs.is_empty() {
        let unread = tabs.len();
        gateway.publish("#ann", json!({"unread": unread}));
        for tab in &mut tabs {
            assert_eq!(tab.push(), json!({"channel": "#ann", "pub": {"data": {"unread": unread}}}));
        }
        tabs.remove(if unread % 2 == 0 { 0 } else { unread / 2 });
    }
    gateway.assert_reaches("#bob", &mut bob);
}

#[test]
fn token_channels_are_joined_once_each() {
    let gateway = Gateway::with(json!({"channel.namespaces": [{"name": "mail"}]}));
    let token = token::with(json!({"sub": "ann", "channels": ["news", "mail:7", "news", "#ann"]}));
    let mut client = gateway.open(&token).connected();
    assert_eq!(client.channels(), ["#ann", "mail:7", "news"]);
    for channel in ["news", "#ann", "mail:7"] {
        gateway.assert_reaches(channel, &mut client);
    }
}

#[test]
fn token_that_names_an_unknown_namespace_is_refused() {
    let gateway = Gateway::start();
    let token = token::with(json!({"sub": "ann", "channels": ["nope:7"]}));
    assert_eq!(gateway.open(&token).disconnect_code(), 3004);
}

#[test]
fn user_id_may_hold_anything() {
    let gateway = Gateway::start();
    let long = "u".repeat(200);
    let users = ["a", "a:b", "7", "7,42", "a#b", "имя@почта.рф", "q\"\\\n", &long];
    let mut clients = users.map(|user| gateway.connect(user));
    for (user, client) in users.iter().zip(&mut clients) {
        assert_eq!(client.channels(), [format!("#{user}")]);
        gateway.assert_reaches(&format!("#{user}"), client);
    }
    // Nobody has heard a later user's event either.
    for (user, client) in users.iter().zip(&mut clients) {
        gateway.assert_reaches(&format!("#{user}"), client);
    }
}

#[test]
fn personal_channel_can_live_in_a_namespace() {
    let gateway = Gateway::with(json!({
        "channel.namespaces": [{"name": "mail"}],
        "client.subscribe_to_user_personal_channel.personal_channel_namespace": "mail",
    }));
    let mut client = gateway.connect("ann");
    assert_eq!(client.channels(), ["mail:#ann"]);
    gateway.publish("#ann", "unheard");
    gateway.assert_reaches("mail:#ann", &mut client);
}

#[test]
fn numbers_and_strings_arrive_as_written() {
    let gateway = Gateway::start();
    let mut client = gateway.connect("ann");
    let data = r#"{"z":123456789012345678901234567890,"a":[1.10,1e400,-0],"s":"\u00e9é\/"}"#;
    gateway.post("/api/publish", format!(r##"{{"channel":"#ann","data":{data}}}"##));
    assert_contains(&client.text(), data);
}

#[test]
fn each_publishers_order_is_kept() {
    let gateway = Gateway::with(json!({"runtime.reactors": 2}));
    let tabs = [(); 4].map(|()| gateway.connect("ann"));
    thread::scope(|scope| {
        for publisher in 0..3 {
            let gateway = &gateway;
            scope.spawn(move || (0..100).for_each(|n| gateway.publish("#ann", [publisher, n])));
        }
    });
    for mut tab in tabs {
        let mut next = [0; 3];
        for _ in 0..300 {
            let [publisher, n]: [usize; 2] = serde_json::from_value(tab.data()).unwrap();
            assert_eq!(n, next[publisher]);
            next[publisher] += 1;
        }
    }
}

#[test]
fn push_larger_than_the_socket_buffers_completes_unprompted() {
    let gateway = Gateway::with(json!({
        "client.ping_interval": "10m",
        "client.queue_max_size": 16 << 20,
        "limits.payload_size": 8 << 20,
    }));
    let mut client =
        Raw::connect_with(gateway.address, |socket| socket.set_recv_buffer_size(8192).unwrap());
    client.send(raw::upgrade(&token::of("ann"))).expect_connected();

    // Linux lets a send buffer grow to 4 MiB.
    let large = "0123456789".repeat(600_000);
    gateway.post("/api/publish", format!(r##"{{"channel":"#ann","data":"{large}"}}"##));
    gateway.publish("#ann", "behind it");
    assert!(client.expect("pub")["data"] == large.as_str());
    assert_eq!(client.expect("pub")["data"], "behind it");
}

#[test]
fn burst_to_a_crowd_arrives_whole_with_and_without_io_uring() {
    for io_uring in [true, false] {
        let gateway = Gateway::with(json!({"runtime.io_uring": io_uring, "runtime.reactors": 1}));
        let token = token::with(json!({"sub": "ann", "channels": ["all"]}));
        let mut clients: Vec<_> = (0..20).map(|_| gateway.open(&token).connected()).collect();
        let data = |number| json!([number, "x".repeat(500)]);
        let publish = |number| json!({"publish": {"channel": "all", "data": data(number)}});
        gateway.api("batch", json!({"commands": (0..1000).map(publish).collect::<Vec<_>>()}));
        for client in &mut clients {
            (0..1000).for_each(|number| assert_eq!(client.data(), data(number)));
        }
    }
}
