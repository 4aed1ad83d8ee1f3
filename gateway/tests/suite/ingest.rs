//! Another system's own JSON becomes events.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::RequestBuilder;

use crate::support::*;

crate::on_both_brokers!(event_refused_while_cut_off_becomes_resync_on_another_node);

#[test]
fn key_is_shown_by_basic_bearer_or_signature() {
    let gateway = start(json!({"channel": "#{to}"}));
    let mut ann = gateway.connect("ann");
    let body = json!({"to": "ann"});
    for request in each_way(&gateway, KEY, &body.to_string()) {
        assert_eq!(answer(request), (200, String::new()));
        assert_eq!(ann.data(), body);
    }
}

#[test]
fn wrong_key_is_refused_and_logged() {
    let gateway = start(json!({"channel": "#{to}"}));
    let mut ann = gateway.connect("ann");
    let (body, url) = (r#"{"to":"ann"}"#, gateway.url("/ingest/mail"));
    let keyless = http().post(&url).body(body);
    let altered = http().post(&url).header("X-Signature", signature(KEY, "{}")).body(body);
    for request in each_way(&gateway, API_KEY, body).into_iter().chain([keyless, altered]) {
        let response = request.send().unwrap();
        assert_eq!(response.status(), 401);
        assert!(response.headers()["WWW-Authenticate"].as_bytes().starts_with(b"Basic "));
        assert_contains(&response.text().unwrap(), "the key is wrong or missing");
    }
    let line = gateway.process.wait_for_log("refused an ingest");
    assert_contains(&line, r#"name="mail" status=401 cause="the key is wrong or missing"#);
    assert!(!gateway.process.stderr().contains(API_KEY));
    assert_eq!(gateway.metric("doorbell_ingest_refused_total"), 5.0);
    gateway.assert_reaches("#ann", &mut ann);
}

#[test]
fn oversized_body_is_refused_logged_and_counted() {
    let ingest = [entry(json!({"channel": "#{to}"}))];
    let gateway = Gateway::with(json!({"ingest": ingest, "http_server.internal_port": 0}));
    let answer = send(&gateway, " ".repeat((1 << 20) + 1));
    assert_eq!(answer, (413, "the body is over 1048576 bytes\n".into()));
    assert_contains(&gateway.process.wait_for_log("refused an ingest"), "status=413");
    assert_eq!(gateway.metric("doorbell_ingest_refused_total"), 1.0);
}

#[test]
fn key_opens_only_its_own_route() {
    let gateway = start(json!({"channel": "#{to}"}));
    let disconnect = http().post(gateway.url("/api/disconnect")).header("X-API-Key", KEY);
    assert_eq!(answer(disconnect.body(r#"{"user":"ann"}"#)).0, 401);
    assert_eq!(answer(http().post(gateway.url("/ingest/other")).bearer_auth(KEY)).0, 404);
}

#[test]
fn unusable_body_is_refused_with_its_cause() {
    let gateway = start(json!({"channel": "#{to.id}"}));
    assert_eq!(send(&gateway, json!({"to": {}})), (400, "the field \"to.id\" is missing\n".into()));
    let line = gateway.process.wait_for_log("refused an ingest");
    assert_contains(&line, r#"status=400 cause="the field \"to.id\" is missing""#);
    for (body, cause) in [
        ("{".to_owned(), "not JSON"),
        (json!({"to": {"id": ""}}).to_string(), "is empty"),
        (json!({"to": {"id": ["ann"]}}).to_string(), "neither a string nor a number"),
        (json!({"to": {"id": "a".repeat(1024)}}).to_string(), "over 1024 bytes"),
    ] {
        let (status, text) = send(&gateway, body);
        assert_eq!(status, 400);
        assert_contains(&text, cause);
    }
}

#[test]
fn extra_fields_are_passed_on_as_written() {
    let gateway = start(json!({"channel": "#{to}"}));
    let mut ann = gateway.connect("ann");
    let body = r#"{"channel":"news","size":12345678901234567890123.10,"to":"ann"}"#;
    assert_eq!(send(&gateway, body).0, 200);
    assert_eq!(ann.text(), format!(r##"{{"channel":"#ann","pub":{{"data":{body}}}}}"##));
}

#[test]
fn list_is_filtered_and_cut_down_to_the_fields() {
    let gateway = start(json!({
        "channel": "#{to}",
        "each": "batch.items",
        "filter": {"type": "mail.*", "about.isSpam": "false"},
        "fields": ["about.id", "absent"],
    }));
    let mut ann = gateway.connect("ann");
    let item =
        |kind, id, spam| json!({"to": "ann", "type": kind, "about": {"id": id, "isSpam": spam}});
    let items = [
        item("mail.new", 1, false),
        item("mail.new", 2, true),
        json!({"type": "login"}),
        item("Mail.Moved", 3, false),
    ];
    assert_eq!(send(&gateway, json!({"batch": {"items": items}})), (200, String::new()));
    assert_eq!([ann.data(), ann.data()], [json!({"id": 1}), json!({"id": 3})]);

    // A bad item costs only itself, and its channel is told.
    let items = [json!({"to": "ann", "type": "mail.new"}), item("mail.new", 4, false)];
    let refusal = send(&gateway, json!({"batch": {"items": items}}));
    assert_eq!(refusal, (400, "the field \"about.isSpam\" is missing\n".into()));
    assert_eq!(ann.data(), json!({"id": 4}));
    ann.expect("resync");
    assert_contains(&send(&gateway, json!({"batch": {"items": 1}})).1, "not a list");
    gateway.assert_reaches("#ann", &mut ann);
}

#[test]
fn lowercasing_changes_the_channel_and_not_the_data() {
    let body = json!({"to": "Аня@Example.COM"});
    for (lowercase, user) in [(true, "аня@example.com"), (false, "Аня@Example.COM")] {
        let gateway = start(json!({"channel": "#{to}", "lowercase": lowercase}));
        let mut client = gateway.connect(user);
        send(&gateway, &body);
        assert_eq!(client.data(), body);
    }
}

#[test]
fn repeated_idempotency_key_is_delivered_once() {
    let gateway = start(json!({"channel": "#{to}", "idempotency_key": "{id}"}));
    let mut ann = gateway.connect("ann");
    for id in [1, 1, 2] {
        assert_eq!(send(&gateway, json!({"to": "ann", "id": id})).0, 200);
    }
    assert_eq!([ann.data()["id"].take(), ann.data()["id"].take()], [1, 2]);
}

#[test]
fn value_cannot_leave_its_kind_of_channel() {
    let gateway = start(json!({"channel": "{list}"}));
    let claims = json!({"sub": "ann", "channels": ["news"]});
    let mut ann = gateway.open(&token::with(claims)).connected();
    for list in ["#ann", "$news", "admin:news", "news#ann"] {
        let (status, text) = send(&gateway, json!({"list": list}));
        assert_eq!(status, 400, "{list}");
        assert_contains(&text, "not the kind of channel");
    }
    send(&gateway, json!({"list": "news"}));
    assert_eq!(ann.data(), json!({"list": "news"}));
}

#[test]
fn refused_event_becomes_resync_for_its_user_alone() {
    let ingest = [entry(json!({"channel": "#{to}"}))];
    let gateway = Gateway::with(json!({"ingest": ingest, "limits.payload_size": 100}));
    let (mut ann, mut bob) = (gateway.connect("ann"), gateway.connect("bob"));
    assert_eq!(send(&gateway, json!({"to": "ann", "text": "a".repeat(100)})).0, 400);
    assert_eq!(ann.expect("resync"), json!({"reason": "overload"}));
    gateway.assert_reaches("#ann", &mut ann);
    gateway.assert_reaches("#bob", &mut bob);
}

fn event_refused_while_cut_off_becomes_resync_on_another_node(kind: BrokerKind) {
    let broker = Broker::running(kind);
    let proxy = Proxy::to(broker.address);
    let ingest = [entry(json!({"channel": "#{to}"}))];
    let cut_off = Gateway::with(json!({"ingest": ingest, "bus.url": broker.url_at(proxy.address)}));
    cut_off.wait_until_ready();
    let other = broker.gateway();
    let (mut ann, mut bob) = (other.connect("ann"), other.connect("bob"));

    proxy.freeze();
    proxy.cut();
    cut_off.wait_for_metric("doorbell_bus_up", 0);
    assert_eq!(send(&cut_off, json!({"to": "ann"})).0, 503);
    proxy.thaw();
    assert_eq!(ann.expect("resync"), json!({"reason": "overload"}));
    other.assert_reaches("#bob", &mut bob);
}

#[test]
fn dovecot_preset_decodes_headers_and_keeps_field_names() {
    let gateway = start(json!({"preset": "dovecot"}));
    let mut ann = gateway.connect("ann");
    send(&gateway, json!({"user": "ann", "event": "flagsSet"}));
    for (uid, (event, encoded, decoded)) in [
        ("messageNew", "=?utf-8?B?0J/RgNC4?=\r\n =?utf-8?B?0LLQtdGC?= Ann", "Привет Ann"),
        ("MessageNew", "=?koi8-r?Q?=F0=D2=C9=D7=C5=D4?= <a@example.com>", "Привет <a@example.com>"),
        ("messageNew", "=?iso-2022-jp?B?GyRCRnxLXBsoQg==?=", "日本"),
        ("messageNew", "Привет =?broken", "Привет =?broken"),
        ("messageNew", "=?UTF-8?B?SW52b2ljZSBkdWU?=", "Invoice due"),
        ("messageNew", "=?UTF-8?b?SW52b2ljZQ?= =?UTF-8?B?IGR1ZQ?=", "Invoice due"),
        ("messageNew", "", ""),
    ]
    .into_iter()
    .enumerate()
    {
        let mail = |header| {
            json!({
                "user": "ann", "event": event, "folder": "INBOX", "imap-uidvalidity": 7,
                "imap-uid": uid, "from": header, "subject": header, "snippet": encoded, "unseen": 2,
            })
        };
        let mut body = mail(encoded);
        body["extra"] = json!(1);
        for _retry in 0..2 {
            assert_eq!(send(&gateway, &body).0, 200);
        }
        assert_eq!(ann.data(), mail(decoded));
    }
    let raw = b"{\"user\":\"ann\",\"event\":\"messageNew\",\"subject\":\"caf\xe9\"}".to_vec();
    assert_eq!(answer(http().put(gateway.url("/ingest/mail")).bearer_auth(KEY).body(raw)).0, 200);
    assert_eq!(ann.data()["subject"], "caf\u{fffd}");
}

#[test]
fn text_that_is_cut_inside_a_character_arrives() {
    for rules in [json!({"preset": "dovecot"}), json!({"channel": "#{user}"})] {
        let gateway = start(rules);
        let mut ann = gateway.connect("ann");
        for (written, read) in [
            (r"See you \ud83d", "See you \u{fffd}"),
            (r"\uDE00\uD83D\ud83d\ude00", "\u{fffd}\u{fffd}\u{1f600}"),
            (r"C:\\ud83d", r"C:\ud83d"),
        ] {
            let body = format!(r#"{{"user":"ann","event":"messageNew","snippet":"{written}"}}"#);
            assert_eq!(send(&gateway, body).0, 200);
            assert_eq!(ann.data()["snippet"], read);
        }
    }
}

#[test]
fn body_may_be_a_list_and_a_path_may_lead_through_one() {
    let rules = json!({"channel": "#{to.0.id}", "fields": ["n", "to.1.id"], "lowercase": true});
    let gateway = start(rules);
    let mut ann = gateway.connect("ann");
    let event = |n| json!({"to": [{"id": "Ann"}, {"id": "bob"}], "n": n});
    assert_eq!(send(&gateway, json!([event(1), event(2)])).0, 200);
    (1..=2).for_each(|n| assert_eq!(ann.data(), json!({"n": n, "id": "bob"})));
    assert_eq!(
        send(&gateway, json!({"to": []})),
        (400, "the field \"to.0.id\" is missing\n".into())
    );
    let (status, text) = send(&start(json!({"channel": "news"})), json!([3]));
    assert_eq!((status, text.contains("expected a JSON object")), (400, true), "{text}");
}

#[test]
fn dovecot_presets_coalesce_by_folder() {
    for (preset, last) in [("dovecot", 2), ("dovecot-lua", 3)] {
        let ingest = [entry(json!({"preset": preset}))];
        let gateway = Gateway::with(
            json!({"ingest": ingest, "channel.without_namespace.coalesce_window": "1h"}),
        );
        let mut ann = gateway.connect("ann");
        // Two deliveries at once can be told of in the wrong order.
        for (folder, n) in [("INBOX", 1), ("INBOX", 3), ("INBOX", 2), ("Work", 9)] {
            let event = json!({"user": "ann", "event": "messageNew", "folder": folder, "unseen": n, "modseq": n});
            assert_eq!(send(&gateway, event).0, 200);
        }
        gateway.process.signal(rustix::process::Signal::TERM);
        assert_eq!([(); 3].map(|()| ann.data()["unseen"].take()), [1, 9, last], "{preset}");
    }
}

#[test]
fn stalwart_backlog_of_megabytes_is_taken() {
    let gateway = start(json!({"preset": "stalwart"}));
    let mut client = gateway.connect("2999");
    let event = |n| {
        let data = json!({"accountId": n, "documentId": 1, "changeId": 1, "more": "a".repeat(500)});
        json!({"type": "message-ingest.ham", "data": data})
    };
    let body = json!({"events": (0..3000).map(event).collect::<Vec<_>>()}).to_string();
    assert!(body.len() > 1 << 20);
    let [.., signed] = each_way(&gateway, KEY, &body);
    assert_eq!(answer(signed).0, 200);
    assert_eq!(client.data()["accountId"], 2999);
}

#[test]
fn stalwart_preset_knows_a_retry_under_a_new_id_and_hides_other_recipients() {
    let gateway = start(json!({"preset": "stalwart"}));
    let mut client = gateway.connect("42");
    let time = "2026-01-01T00:00:00Z";
    let ham = "message-ingest.ham";
    for id in ["first try", "second try"] {
        let event = |kind, n| {
            let data =
                json!({"accountId": 42, "documentId": n, "changeId": 7, "to": ["bcc@example.com"]});
            json!({"id": id, "createdAt": time, "type": kind, "data": data})
        };
        let body =
            json!({"events": [event(ham, 1), event("message-ingest.spam", 2), event(ham, 3)]});
        let [.., signed] = each_way(&gateway, KEY, &body.to_string());
        assert_eq!(answer(signed).0, 200);
    }
    for document in [1, 3] {
        let data = json!({"type": ham, "createdAt": time, "accountId": 42, "documentId": document, "changeId": 7});
        assert_eq!(client.data(), data);
    }
    gateway.assert_reaches("#42", &mut client);
}

#[test]
fn entry_that_could_not_work_is_refused_at_start() {
    let sound = || entry(json!({"channel": "a"}));
    for (ingest, cause) in [
        (json!([{"name": "mail", "preset": "dovecot"}]), "needs a key"),
        (json!([entry(json!({}))]), "channel: the template is empty"),
        (json!([entry(json!({"channel": "#{to"}))]), "not closed"),
        (json!([entry(json!({"channel": "a", "fields": ["a.id", "b.id"]}))]), "end in \"id\""),
        (json!([sound(), sound()]), "must be unique"),
    ] {
        let config = json!({"client": {"insecure": true}, "ingest": ingest}).to_string();
        assert_contains(
            &Doorbell::new().file("c.json", &config).fail("check --config c.json"),
            cause,
        );
    }
}

fn start(rules: Value) -> Gateway {
    Gateway::with(json!({"ingest": [entry(rules)]}))
}

fn entry(mut rules: Value) -> Value {
    (rules["name"], rules["key"]) = (json!("mail"), json!(KEY));
    rules
}

fn send(gateway: &Gateway, body: impl ToString) -> (u16, String) {
    let [basic, ..] = each_way(gateway, KEY, &body.to_string());
    answer(basic)
}

fn each_way(gateway: &Gateway, key: &str, body: &str) -> [RequestBuilder; 3] {
    let url = gateway.url("/ingest/mail");
    let requests = [
        http().put(&url).basic_auth("anyone", Some(key)),
        http().post(&url).bearer_auth(key),
        http().post(&url).header("X-Signature", signature(key, body)),
    ];
    requests.map(|request| request.body(body.to_owned()))
}

fn signature(key: &str, body: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
    BASE64_STANDARD.encode(hmac::sign(&key, body.as_bytes()))
}

fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

const KEY: &str = "ingest:key";
