//! The SDKs' endpoints for clients without WebSocket, and who may call them from a page.

use reqwest::Method;
use reqwest::blocking::RequestBuilder;

use crate::notify_sse::history;
use crate::support::*;

crate::on_both_brokers!(emulation_on_one_node_reaches_a_stream_on_another);

const ENDPOINTS: [&str; 4] = ["sse", "http_stream", "uni_sse", "uni_http_stream"];
const PAGE: &str = "https://mail.example";

#[test]
fn commands_go_by_emulation_and_replies_come_down_the_stream() {
    let gateway = Gateway::with(settings());
    for request in [
        get(&gateway, "sse", &connect()),
        post(&gateway, "sse", &connect()),
        post(&gateway, "http_stream", &connect()),
    ] {
        let mut ann = open(request);
        let connected = ann.expect("/connect");
        assert_ne!(connected["session"], connected["client"]);
        assert_eq!(emulate(&gateway, &connected, &subscribe(2)), 204);
        assert_eq!(ann.expect(""), json!({"id": 2, "subscribe": {}}));
        gateway.post("/api/publish", "{\"channel\":\"news\",\"data\":[\r\n\n1]}");
        assert_eq!(ann.expect("/push/pub/data"), json!([1]));
        gateway.api("disconnect", json!({"user": "ann"}));
        assert_eq!(ann.expect("/push/disconnect/code"), 3503);
        ann.expect_end();
    }
}

#[test]
fn only_the_session_opens_a_stream_to_commands() {
    let gateway = Gateway::with(settings());
    let mut ann = open(post(&gateway, "http_stream", &connect()));
    let connected = ann.expect("/connect");
    let by_client_id = json!({"node": connected["node"], "session": connected["client"]});
    assert_eq!(emulate(&gateway, &by_client_id, &subscribe(2)), 204);
    let elsewhere = json!({"node": "other", "session": connected["session"]});
    assert_eq!(emulate(&gateway, &elsewhere, &subscribe(3)), 404);
    assert_eq!(emulate(&gateway, &connected, &subscribe(4)), 204);
    assert_eq!(ann.expect(""), json!({"id": 4, "subscribe": {}}));
}

#[test]
fn stream_lives_on_emulated_pongs_and_ends_without_them() {
    let mut settings = settings();
    settings["client.ping_interval"] = "1100ms".into();
    settings["client.pong_timeout"] = "1s".into();
    let gateway = Gateway::with(settings);
    let mut ann = open(post(&gateway, "sse", &connect()));
    let connected = ann.expect("/connect");
    assert_eq!(ann.message(), json!({}));
    emulate(&gateway, &connected, &json!({}));
    assert_eq!(ann.message(), json!({}));
    assert_eq!(ann.expect("/push/disconnect/code"), 3012);
}

#[test]
fn http_stream_and_emulation_speak_protobuf() {
    let gateway = Gateway::with(settings());
    let binary = |path, body: Vec<u8>| {
        http().post(gateway.url(path)).header("Content-Type", "application/octet-stream").body(body)
    };
    let command = |id, method, body: &[u8]| delimited(&[&[8, id], &*field(method, body)].concat());
    let connect = command(1, 4, &field(1, token::of("ann").as_bytes()));
    let mut ann = Events::open(binary("/connection/http_stream", connect));
    let mut receive = || {
        let mut length = ann.bytes(1);
        length.extend(ann.bytes(usize::from(length[0] >> 7)));
        ann.bytes(prost::decode_length_delimiter(&length[..]).unwrap())
    };
    let reply: Reply = prost::Message::decode(&*receive()).unwrap();
    let Connected { session, node } = reply.connect.unwrap();

    let subscribe = command(2, 5, &field(1, b"news"));
    let request = [field(1, &node), field(2, &session), field(3, &subscribe)].concat();
    assert_eq!(binary("/emulation", request).send().unwrap().status(), 204);
    assert_eq!(delimited(&receive()), command(2, 6, b""));
    gateway.api("publish", json!({"channel": "news", "data": 7, "skip_history": true}));
    assert_eq!(receive(), field(4, &[field(2, b"news"), field(4, &field(4, b"7"))].concat()));
}

fn emulation_on_one_node_reaches_a_stream_on_another(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let mut settings = settings();
    settings["bus.url"] = broker.url().into();
    let nodes = [Gateway::with(settings.clone()), Gateway::with(settings)];
    nodes.iter().for_each(Gateway::wait_until_ready);
    let mut ann = open(post(&nodes[0], "sse", &connect()));
    let connected = ann.expect("/connect");
    eventually("the nodes have met", || emulate(&nodes[1], &connected, &subscribe(2)) == 204);
    assert_eq!(ann.expect(""), json!({"id": 2, "subscribe": {}}));

    // What no node issued is not relayed.
    for field in ["node", "session"] {
        let mut invented = connected.clone();
        invented[field] = "11111111-2222-4333-8444-555555555555".into();
        assert_eq!(emulate(&nodes[1], &invented, &subscribe(3)), 404);
    }
}

#[test]
fn full_node_has_an_event_source_come_back() {
    let gateway = Gateway::with(json!({"client.connection_limit": 1}));
    let _ann = gateway.connect("ann");
    let request = http().get(gateway.url(&format!("/notify?token={}", token::of("bob"))));
    let response = request.header("Accept", "text/event-stream").send().unwrap();
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["content-type"], "text/event-stream");
    assert_contains(&response.text().unwrap(), "client.connection_limit\nretry: ");
}

#[test]
fn unidirectional_streams_carry_bare_pushes() {
    let gateway = Gateway::with(settings());
    let valid = json!({"token": token::with(json!({"sub": "ann", "channels": ["news"]}))});
    let expired = json!({"token": token::with(json!({"sub": "ann", "exp": 1}))});
    let requests = |body| {
        let posts = ["uni_sse", "uni_http_stream"].map(|name| post(&gateway, name, body));
        posts.into_iter().chain([get(&gateway, "uni_sse", body)])
    };
    for mut ann in requests(&valid).map(open) {
        ann.expect("/connect/subs/news");
        gateway.publish("news", 1);
        assert_eq!(ann.expect("/pub/data"), 1);
        assert_eq!(ann.last_id, "");
    }
    for mut ann in requests(&expired).map(open) {
        assert_eq!(ann.expect("/disconnect/code"), 3005);
        ann.expect_end();
    }
}

#[test]
fn endpoints_are_off_by_default() {
    let gateway = Gateway::start();
    for path in ENDPOINTS.map(|name| format!("/connection/{name}")) {
        assert_eq!(gateway.post(&path, "{}").status(), 404, "{path}");
    }
    assert_eq!(gateway.post("/emulation", "{}").status(), 404);
}

#[test]
fn bad_requests_get_their_status() {
    let gateway = Gateway::with(settings());
    let (ambiguous, large) =
        ("Content-Length: 2\r\nTransfer-Encoding: chunked", "Content-Length: 65537");
    for (start, header, body, status) in [
        ("GET /connection/sse", "A: b", "", 400),
        ("GET /connection/uni_sse?cf_connect=x", "A: b", "", 400),
        ("POST /connection/uni_http_stream", "Content-Length: 0", "", 400),
        ("POST /emulation", "Content-Length: 1", "x", 400),
        ("GET /connection/http_stream", "A: b", "", 405),
        ("OPTIONS /connection/sse", "A: b", "", 405),
        ("GET /emulation", "A: b", "", 405),
        ("POST /notify/poll", "A: b", "", 405),
        ("POST /connection/http_stream", large, "", 413),
        ("POST /emulation", large, &"x".repeat(65_537), 413),
        ("POST /connection/http_stream", ambiguous, "{}", 400),
        ("POST /connection/sse", "Content-Length: 2\r\nContent-Length: 2", "{}", 400),
        ("POST /emulation", "Transfer-Encoding: gzip, chunked", "", 400),
        ("GET /notify/poll", ambiguous, "", 400),
        ("GET /notify", &format!("{}{ambiguous}", raw::UPGRADE_HEADERS), "", 400),
    ] {
        let request = format!("{start} HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n{body}");
        let response = Raw::connect(gateway.address).send(request).response();
        assert_eq!(response.status, status, "{start} with {header}: {}", response.body);
    }
}

#[test]
fn allowed_page_may_read_every_answer_and_any_other_gets_403() {
    let gateway = Gateway::with(settings());
    let streams = ENDPOINTS.map(|name| format!("/connection/{name}"));
    let posts = streams.iter().map(String::as_str).chain(["/emulation"]);
    let gets = ["/notify", "/notify/poll", "/notify/poll?cursor=bad"];
    for (method, path) in
        posts.map(|path| (Method::POST, path)).chain(gets.map(|path| (Method::GET, path)))
    {
        let send = |origin| {
            let request = http().request(method.clone(), gateway.url(path));
            let request = if method == Method::POST { request.body("{}") } else { request };
            request.header("Accept", "text/event-stream").header("Origin", origin).send().unwrap()
        };
        let allowed = send(PAGE);
        assert_eq!(allowed.headers()["access-control-allow-origin"], PAGE, "{path}");
        assert_eq!(allowed.headers()["access-control-allow-credentials"], "true");
        let refused = send("https://other.example");
        assert_eq!(refused.status(), 403, "{path}");
        assert!(!refused.headers().contains_key("access-control-allow-origin"));
    }
}

#[test]
fn preflight_allows_the_method_and_headers() {
    let gateway = Gateway::with(settings());
    for (path, methods) in [
        ("/connection/http_stream", "POST, OPTIONS"),
        ("/connection/uni_http_stream", "POST, OPTIONS"),
        ("/emulation", "POST, OPTIONS"),
        ("/notify", "GET, OPTIONS"),
        ("/notify/poll", "GET, OPTIONS"),
    ] {
        let request = http().request(Method::OPTIONS, gateway.url(path)).header("Origin", PAGE);
        let response = request.header("Access-Control-Request-Headers", "a, b").send().unwrap();
        assert_eq!(response.status(), 204, "{path}");
        for (name, value) in [("origin", PAGE), ("methods", methods), ("headers", "a, b")] {
            assert_eq!(response.headers()[format!("access-control-allow-{name}")], value);
        }
    }
}

fn settings() -> Value {
    let mut settings = history();
    ENDPOINTS.iter().for_each(|name| settings[format!("{name}.enabled")] = true.into());
    settings["channel.without_namespace.allow_subscribe_for_client"] = true.into();
    settings["client.allowed_origins"] = json!([PAGE]);
    settings
}

fn connect() -> Value {
    json!({"id": 1, "connect": {"token": token::of("ann")}})
}

fn subscribe(id: u32) -> Value {
    json!({"id": id, "subscribe": {"channel": "news"}})
}

fn get(gateway: &Gateway, endpoint: &str, request: &Value) -> RequestBuilder {
    let query: String = form_urlencoded::byte_serialize(request.to_string().as_bytes()).collect();
    http().get(gateway.url(&format!("/connection/{endpoint}?cf_connect={query}")))
}

fn post(gateway: &Gateway, endpoint: &str, request: &Value) -> RequestBuilder {
    http().post(gateway.url(&format!("/connection/{endpoint}"))).json(request)
}

fn open(request: RequestBuilder) -> Events {
    let mut events = Events::open(request);
    if events.header("content-type") != Some("application/x-ndjson") {
        assert_eq!(events.bytes(1), b"\n");
    }
    events
}

fn emulate(gateway: &Gateway, connected: &Value, command: &Value) -> u16 {
    let (node, session) = (&connected["node"], &connected["session"]);
    let body = json!({"node": node, "session": session, "data": command.to_string()});
    http().post(gateway.url("/emulation")).json(&body).send().unwrap().status().as_u16()
}

fn field(number: u8, value: &[u8]) -> Vec<u8> {
    [vec![number << 3 | 2], delimited(value)].concat()
}

fn delimited(value: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    prost::encode_length_delimiter(value.len(), &mut out).unwrap();
    [&out, value].concat()
}

#[derive(prost::Message)]
struct Reply {
    #[prost(message, tag = "5")]
    connect: Option<Connected>,
}

#[derive(prost::Message)]
struct Connected {
    #[prost(bytes, tag = "9")]
    session: Vec<u8>,
    #[prost(bytes, tag = "10")]
    node: Vec<u8>,
}
