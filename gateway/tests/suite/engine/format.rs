//! Samples of what version 1 stores. They must keep opening, so they are never to be edited.

use super::*;

#[test]
#[ignore = "needs redis-server; run scripts/test"]
fn redis_keys_of_version_1_open() {
    let broker = store(BrokerKind::Redis);
    let mut link = Raw::connect(broker.address);
    for command in [
        r"HSET doorbell.v1.position{c#ann} seed 42 top 7 version 00000000000000000009 version_epoch a",
        r#"RPUSH doorbell.v1.events{c#ann} "1000abcd:6:\x12\x04#ann\x22\x03\x22\x016""#,
        r#"RPUSH doorbell.v1.events{c#ann} "1000abcd:7:\x12\x04#ann\x22\x03\x22\x017""#,
        r"SET doorbell.v1.receipt.4{c#ann}key 1000abcd:6:",
    ] {
        let reply = link.send(command).send("\r\n").line();
        assert!(!reply.starts_with('-'), "{reply}");
    }
    assert_opens(&node(&engine_at(BrokerKind::Redis, broker.address)));
}

#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn jetstream_messages_of_version_1_open() {
    let broker = jetstream_with(&[
        (ANN, "Nats-Msg-Id: DE86VXt09pdg-Rmop_h6g3FA", "1000abcd:6:\x12\x04#ann\x22\x03\x22\x016"),
        (
            ANN,
            "Doorbell-Previous: 1\r\nDoorbell-Version: 9 ypeBEsobvcr6wjGzmiPcTaeG",
            "1000abcd:7:\x12\x04#ann\x22\x03\x22\x017",
        ),
    ]);
    assert_opens(&node(&engine_at(BrokerKind::Nats, broker.address)));
}

/// An event, the mark of a gap, another event, and then a renewal of all epochs.
#[test]
#[ignore = "needs nats-server; run scripts/test"]
fn jetstream_marks_of_version_1_open() {
    let broker = jetstream_with(&[
        (ANN, "Doorbell-Ttl: 3600000", "1000abcd:1:\x12\x04#ann\x22\x03\x22\x011"),
        (ANN, "Doorbell-Previous: 1\r\nDoorbell-Earlier: 1:1", "2000abcd:1:"),
        (
            ANN,
            "Doorbell-Previous: 2\r\nDoorbell-Earlier: 1:1",
            "2000abcd:2:\x12\x04#ann\x22\x03\x22\x012",
        ),
        ("doorbell.v1.history.renewals", "Sample: 1", "01000000:0:"),
    ]);
    let node = node(&engine_at(BrokerKind::Nats, broker.address));
    for offset in [3, 4] {
        assert_eq!(publish(&node, "#ann", offset), json!({"offset": offset, "epoch": "2100abcd"}));
    }
    assert_eq!(kept(&node, "#ann"), json!([1, 2, 3, 4]));
}

/// A server whose stream has these messages, each a subject, headers and a record.
fn jetstream_with(messages: &[(&str, &str, &str)]) -> Broker {
    let broker = store(BrokerKind::Nats);
    let mut link = Raw::connect(broker.address);
    link.send("CONNECT {\"headers\":true,\"verbose\":false}\r\nSUB reply 1\r\n");
    let mut request = |subject: &str, headers: &str, body: &str| {
        let head = format!("NATS/1.0\r\n{headers}\r\n\r\n");
        let sizes = format!("{} {}", head.len(), head.len() + body.len());
        link.send(format!("HPUB {subject} reply {sizes}\r\n{head}{body}\r\n"));
        while !link.line().starts_with("MSG") {}
        let reply = link.line();
        assert!(!reply.contains("error"), "{reply}");
    };
    let stream = json!({
        "name": "DOORBELL_V1",
        "subjects": ["doorbell.v1.history.>"],
        "republish": {"src": "doorbell.v1.history.>", "dest": "doorbell.v1.events.>"},
        "max_msgs_per_subject": 5,
        "allow_rollup_hdrs": true,
    });
    request("$JS.API.STREAM.CREATE.DOORBELL_V1", "Sample: 1", &stream.to_string());
    messages.iter().for_each(|(subject, headers, record)| request(subject, headers, record));
    broker
}

const ANN: &str = "doorbell.v1.history.sD-mVnax1BGyzkSF5kxGBWCJ";

/// Each sample has events 6 and 7, the idempotency key of the first, and the version of the second.
fn assert_opens(node: &Gateway) {
    let send = |mut request: Value| {
        (request["channel"], request["data"]) = ("#ann".into(), 8.into());
        call(node, "publish", request)
    };
    assert_eq!(send(json!({"idempotency_key": "key"})), json!({"offset": 6, "epoch": "1000abcd"}));
    assert_eq!(send(json!({"version": 9, "version_epoch": "a"}))["offset"], 7);
    assert_eq!(send(json!({}))["offset"], 8);
    assert_eq!(kept(node, "#ann"), json!([6, 7, 8]));
}
