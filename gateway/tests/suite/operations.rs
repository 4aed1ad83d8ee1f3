//! Health, metrics, the internal port and shutdown.

use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn health_and_readiness_are_open_but_metrics_need_the_key() {
    let gateway = Gateway::start();
    assert_eq!(["/health", "/ready", "/metrics"].map(|path| gateway.status(path)), [200, 200, 401]);
    assert_eq!(Gateway::with(json!({"prometheus.enabled": true})).status("/metrics"), 200);
}

#[test]
fn internal_port_takes_over_all_but_the_clients() {
    let gateway = Gateway::with(json!({"http_server.internal_port": 0}));
    assert!(gateway.internal_address.ip().is_loopback(), "it follows the public address");
    let public = |path| format!("http://{}{path}", gateway.address);
    for path in ["/health", "/ready", "/metrics"] {
        assert_eq!(gateway.status(path), 200, "{path}");
        assert_eq!(http().get(public(path)).send().unwrap().status(), 404, "{path}");
    }
    let publish = http().post(public("/api/publish")).header("X-API-Key", API_KEY).body("{}");
    assert_eq!(publish.send().unwrap().status(), 404);
    assert_eq!(Upgrade::new(gateway.internal_address, "/notify").status(), 404);
    gateway.assert_reaches("#ann", &mut gateway.connect("ann"));
}

#[test]
fn metrics_count_connections_and_events() {
    let gateway = Gateway::start();
    let _not_upgraded = Raw::connect(gateway.address);
    let tabs = [(); 3].map(|()| gateway.connect("ann"));
    gateway.publish("#ann", 1);
    gateway.publish("#nobody", 1);
    gateway.wait_for_metric("doorbell_connections", 3);
    gateway.wait_for_metric("doorbell_published_total", 2);
    gateway.wait_for_metric("doorbell_delivered_total", 3);

    drop(tabs);
    gateway.wait_for_metric("doorbell_connections", 0);
    let metrics = gateway.metrics();
    let mut samples = metrics.lines().filter(|line| !line.starts_with('#'));
    assert!(samples.all(|line| line.starts_with("doorbell_")), "{metrics}");
    assert_contains(&metrics, "doorbell_closed_total{reason=");
}

#[test]
fn descriptor_metric_follows_the_connections() {
    let gateway = Gateway::start();
    let tabs = [(); 100].map(|()| gateway.connect("ann"));
    let with_tabs = gateway.metric("doorbell_process_open_fds");
    assert!(with_tabs > 100.0, "{with_tabs}");
    drop(tabs);
    eventually("they are closed", || {
        gateway.metric("doorbell_process_open_fds") <= with_tabs - 100.0
    });
}

#[test]
fn memory_metric_agrees_with_the_kernel() {
    let gateway = Gateway::start();
    let reported = gateway.metric("doorbell_process_anonymous_memory_bytes");
    let ratio = reported / gateway.process.resident_bytes() as f64;
    assert!((0.7..1.3).contains(&ratio), "{ratio}");
}

#[test]
#[ignore = "needs unshare, and the right to make namespaces; run scripts/test"]
fn tcp_memory_has_a_budget_in_a_network_namespace() {
    let doorbell = Doorbell::new();
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--net", BINARY, "serve"]).current_dir(doorbell.path(""));
    let process = Process::spawn(unshare.envs([
        ("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET),
        ("DOORBELL_PROMETHEUS_ENABLED", "true"),
        ("DOORBELL_HTTP_SERVER_EXTRA_ADDRESSES", "unix:socket"),
    ]));
    process.wait_for_log("listening address=");
    let metric = |name: &str| {
        let request = raw::get("/metrics", "Connection: close\r\n");
        let text = Raw::connect_unix(&doorbell.path("socket")).send(request).rest();
        let text = String::from_utf8(text).unwrap();
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("{name} is missing")).parse::<u64>().unwrap()
    };
    let pressure = metric("doorbell_host_tcp_memory_pressure_bytes");
    assert_eq!(pressure, metric("doorbell_host_memory_bytes") / 16);
    eventually("there is a budget", || {
        metric("doorbell_kernel_tcp_budget_bytes") == pressure / 4 * 3
    });
}

#[test]
fn term_closes_clients_with_3001_and_exits_cleanly() {
    let mut gateway = Gateway::start();
    let clients =
        [gateway.connect("ann"), gateway.connect("bob"), gateway.upgrade("/notify").open()];
    let _never_answers = Raw::sign_in(&gateway, "eve");

    gateway.process.signal(Signal::TERM);
    for mut client in clients {
        assert_eq!(client.disconnect_code(), 3001);
    }
    assert_eq!(gateway.process.wait().code(), Some(0));
}

#[test]
fn shed_asks_its_share_to_reconnect_and_refuses_nonsense() {
    let gateway = Gateway::with(json!({"runtime.reactors": 1}));
    let mut clients: Vec<_> = (0..10).map(|_| gateway.connect("ann")).collect();
    assert_eq!(gateway.api("shed", json!({"percent": 101, "seconds": 1}))["error"]["code"], 107);
    assert_eq!(gateway.post("/api/shed", r#"{"percent":20}"#).status(), 400);

    let reply = gateway.api("shed", json!({"percent": 30, "seconds": 0.2}));
    assert_eq!(reply, json!({"result": {"clients": 3}}));
    gateway.wait_for_metric(r#"doorbell_closed_total{reason="shed"}"#, 3);
    gateway.publish("#ann", 1);
    let pushes = clients.iter_mut().map(Client::push);
    assert_eq!(pushes.filter(|push| push["disconnect"]["code"] == 3011).count(), 3);
}
