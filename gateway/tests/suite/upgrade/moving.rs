//! Plain connections, and all that the node holds for them.

use std::os::unix::net::UnixDatagram;

use super::*;
use crate::support::raw::{CONTINUATION, FIN, PING, TEXT};

#[test]
fn no_event_from_the_api_is_lost_or_repeated() {
    for settings in [json!({}), json!({"http_server.internal_port": 0})] {
        let node = Node::with(settings);
        let mut ann = node.connect("ann");
        let pooled = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let kept_alive = |data: Value| {
            let request = pooled.post(node.url("/api/publish")).header("X-API-Key", API_KEY);
            let response = request.json(&json!({"channel": "#ann", "data": data})).send().unwrap();
            assert_eq!(response.text().unwrap(), r#"{"result":{}}"#);
        };
        let one_each = |data: Value| node.publish("#ann", data);
        assert_unbroken(
            &[&kept_alive, &one_each],
            || ann.data(),
            || (0..5).for_each(|_| node.replace()),
        );
        assert!(node.metric("doorbell_upgrade_pause_seconds") > 0.0);
        node.wait_for_metric("doorbell_upgrade_draining_processes", 0);
        assert_eq!(node.metric("doorbell_connections"), 1.0);
    }
}

#[test]
fn reload_that_is_asked_for_meanwhile_reaches_the_new_process() {
    let node = Node::with(json!({}));
    node.install(&format!("kill -HUP $PPID\nexec '{BINARY}' \"$@\""));
    node.replace();
    node.process.wait_for_log("reloaded the configuration");
}

#[test]
fn old_process_ends_by_itself_and_the_new_one_drains_on_term() {
    let mut node = Node::with(json!({}));
    let mut ann = node.connect("ann");
    node.replace();
    assert_eq!(node.gateway.process.wait().code(), Some(0));
    node.assert_reaches("#ann", &mut ann);
    node.signal(Signal::TERM);
    assert_eq!(ann.disconnect_code(), 3001);
    drop(ann);
    eventually("the pid file is gone", || !node.doorbell.path("pid").exists());
}

#[test]
fn ids_subscriptions_and_presence_are_as_they_were() {
    let room = json!({"name": "room", "presence": true, "join_leave": true,
        "force_push_join_leave": true, "allow_subscribe_for_client": true});
    let node = Node::with(json!({"channel.namespaces": [room], "client.user_connection_limit": 1}));
    let mut ann = Sdk::with_claims(&node, json!({"sub": "ann", "info": {"a": 1}, "sid": "s1"}));
    ann.subscribe("room:1");
    ann.push();
    let presence = || node.api("presence", json!({"channel": "room:1"}));
    let (present, info) = (presence(), node.api("info", json!({})));

    node.replace();
    assert_eq!(presence(), present);
    assert_eq!(
        node.api("info", json!({}))["result"]["nodes"][0]["uid"],
        info["result"]["nodes"][0]["uid"]
    );
    ann.assert_hears(&node, "room:1");
    assert_eq!(node.open(&token::of("ann")).disconnect_code(), 3504, "her permit has moved");
    assert_ne!(Sdk::sign_in(&node, "bob").id(), ann.id());
    node.api("disconnect", json!({"user": "ann", "sid": "s2"}));
    ann.assert_hears(&node, "room:1");
    node.api("disconnect", json!({"user": "ann", "client": ann.id(), "sid": "s1"}));
    assert_eq!(ann.close_code(), 3503);
}

#[test]
fn history_idempotency_keys_and_revocations_are_kept() {
    let node = Node::with(json!({"channel.without_namespace": history()}));
    let (mut ann, bob) = (node.connect("ann"), node.connect("bob"));
    let once = json!({"channel": "#ann", "data": 1, "idempotency_key": "k"});
    let first = node.api("publish", once.clone());
    let eve = token::of("eve");
    node.api("disconnect", json!({"user": "eve", "revoke_until": token::now() + 60}));

    node.replace();
    assert_eq!(node.api("publish", once), first);
    node.publish("#ann", 2);
    let events = [json!({"data": 1, "offset": 1}), json!({"data": 2, "offset": 2})];
    assert_eq!([ann.expect("pub"), ann.expect("pub")], events);
    let resume = |user: &str, epoch: &Value| {
        let target =
            format!("/notify?token={}&since={}:0", token::of(user), epoch.as_str().unwrap());
        node.upgrade(&target).open().connected()
    };
    let mut again = resume("ann", &first["result"]["epoch"]);
    assert_eq!([again.expect("pub"), again.expect("pub")], events);
    // A channel with no event yet has its epoch too.
    let quiet = resume("bob", &bob.connect["subs"]["#bob"]["epoch"]);
    assert_eq!(quiet.connect["subs"]["#bob"]["recovered"], true);
    assert_eq!(node.open(&eve).disconnect_code(), 3500);
}

#[test]
fn half_read_input_goes_on_where_it_was() {
    let node = Node::with(json!({}));
    let request = raw::upgrade(&token::of("bob"));
    let mut in_head = Raw::connect(node.address);
    in_head.send(&request[..40]);
    let mut nameless = node.upgrade("/notify").open();
    let renewal = json!({"token": token::of("ann")}).to_string();
    let frames = [raw::frame(TEXT, &renewal[..9]), raw::frame(FIN | PING, "hello")];
    let frames = [&frames.concat()[..], &raw::frame(FIN | CONTINUATION, &renewal[9..])].concat();
    let mut in_frames: Vec<_> = (1..40).map(|cut| (cut, Raw::sign_in(&node, "ann"))).collect();
    in_frames.iter_mut().for_each(|(cut, client)| _ = client.send(&frames[..*cut]));
    let body = r##"{"channel":"#bob","data":1}"##;
    let mut in_body = Raw::connect(node.address);
    in_body.send(format!(
        "POST /api/publish HTTP/1.1\r\nHost: a\r\nX-API-Key: {API_KEY}\r\nContent-Length: {}\r\n\r\n{}",
        body.len(),
        &body[..5]
    ));
    eventually("input is held", || node.metric("doorbell_partial_input_bytes") > 0.0);

    node.replace();
    node.replace();
    in_head.send(&request[40..]).expect_connected();
    nameless.send_token(&token::of("cat"));
    assert_eq!(nameless.connected().channels(), ["#cat"]);
    for (cut, mut client) in in_frames {
        client.send(&frames[cut..]).expect_pong("hello");
        client.expect("refresh");
    }
    assert_eq!(in_body.send(&body[5..]).response().body, r#"{"result":{}}"#);
    assert_eq!(in_head.expect("pub")["data"], 1);
}

#[test]
fn unsent_bytes_follow_in_order() {
    let node = Node::with(json!({"client.queue_max_size": 64 << 20}));
    let mut ann = node.connect("ann");
    let padding = "x".repeat(200_000);
    (0..60).for_each(|number| node.publish("#ann", json!([number, padding])));
    eventually("she is behind", || node.metric("doorbell_output_unsent_bytes") > 1e6);
    node.replace();
    node.publish("#ann", json!([60, padding]));
    (0..=60).for_each(|number| assert!(ann.data() == json!([number, padding]), "{number}"));
}

#[test]
fn heartbeats_and_expiry_keep_their_times() {
    let node = Node::with(json!({"client.ping_interval": "2s", "client.pong_timeout": "1s",
        "client.expired_close_delay": "1s"}));
    let mut silent = Raw::sign_in(&node, "ann");
    let mut expiring = node.open(&token::with(json!({"sub": "bob", "exp": token::now() + 3})));
    expiring.expect("connect");
    node.replace();
    assert_eq!(expiring.disconnect_code(), 3005);
    assert_eq!(silent.close_code(), Some(3012));
}

#[test]
fn streams_and_polls_move_too() {
    let node =
        Node::with(json!({"channel.without_namespace": history(), "http_stream.enabled": true}));
    let url = |path: &str| format!("{}?token={}", node.url(path), token::of("ann"));
    let mut events = Events::open(http().get(url("/notify")).header("Accept", "text/event-stream"));
    events.expect("/connect");
    let connect = json!({"id": 1, "connect": {"token": token::of("bob")}});
    let mut stream = Events::open(http().post(node.url("/connection/http_stream")).json(&connect));
    let connected = stream.expect("/connect");
    let first: Value = http().get(url("/notify/poll")).send().unwrap().json().unwrap();
    node.wait_for_metric("doorbell_connections", 2);
    std::thread::scope(|scope| {
        let target =
            format!("{}&cursor={}", url("/notify/poll"), first["cursor"].as_str().unwrap());
        let poll = scope.spawn(move || http().get(target).send().unwrap().json::<Value>().unwrap());
        node.wait_for_metric("doorbell_connections", 3);
        node.replace();
        node.publish("#ann", 1);
        assert_eq!(poll.join().unwrap()["messages"][0]["pub"], json!({"data": 1, "offset": 1}));
    });
    assert_eq!(events.expect("/pub/data"), 1);
    let command = json!({"id": 2, "subscribe": {"channel": "secret"}}).to_string();
    let emulated =
        json!({"node": connected["node"], "session": connected["session"], "data": command});
    assert_eq!(node.post("/emulation", emulated.to_string()).status(), 204);
    assert_eq!(stream.expect("/error/code"), 103);
}

#[test]
fn new_settings_apply_and_listeners_are_kept_or_added() {
    let node = Node::with(json!({"runtime.reactors": 2}));
    let mut ann = node.connect("ann");
    let socket = node.doorbell.path("socket");
    node.reconfigure(|config| {
        config["runtime"]["reactors"] = 3.into();
        config["http_server"]["extra_addresses"] = json!([format!("unix:{}", socket.display())]);
    });
    node.replace();
    node.replace();
    node.process.wait_for_log("runtime.reactors changes only with a restart");
    Raw::connect_unix(&socket).send(raw::upgrade(&token::of("bob"))).expect_connected();
    node.assert_reaches("#ann", &mut ann);
}

#[test]
fn systemd_is_told_of_each_state_and_of_the_main_process() {
    let doorbell = Doorbell::new();
    let systemd = UnixDatagram::bind(doorbell.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let path = doorbell.path("notify");
    let node = Node::of(doorbell.env("NOTIFY_SOCKET", path.to_str().unwrap()), json!({}));
    let told = || {
        let mut datagram = [0; 256];
        let length = systemd.recv(&mut datagram).unwrap();
        String::from_utf8(datagram[..length].to_vec()).unwrap()
    };
    assert_eq!(told(), "READY=1\n");
    node.signal(Signal::HUP);
    assert_contains(&told(), "RELOADING=1\nMONOTONIC_USEC=");
    assert_eq!(told(), "READY=1\n");
    node.replace();
    let mut both = [told(), told()];
    both.sort();
    assert_eq!(both, [format!("MAINPID={}\n", node.pid()), "READY=1\n".into()]);
    node.signal(Signal::TERM);
    assert_eq!(told(), "STOPPING=1\n");
}
