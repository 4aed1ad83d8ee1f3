//! The handover format, held against a stored sample of each version.
//!
//! A sample is messages, each after its length as a varint. It is never written again: a new version
//! gets a file of its own. That of version 2 has only what is new in it, and begins with the keys
//! that belong to its batch.

use std::time::Duration;

use bytes::Bytes;
use doorbell_cluster::Log;
use doorbell_core::{Query, Retention};
use doorbell_wire::schema::client::{ConnectRequest, Empty, Publication};
use doorbell_wire::schema::handover::handover_message::Body;
use doorbell_wire::schema::handover::*;
use doorbell_wire::schema::node::Revocation;
use prost::Message as _;
use serde_json::json;
use ws_codec::Opcode;

use super::client::{Client, frame};
use super::network::{FakeNetwork, Peer};
use super::world::{SOCKET_BYTES, START, World};
use crate::net::reactor::Packed;
use crate::net::tls::{Key, Records, Suite};

const VERSION_1: &[u8] = include_bytes!("handover-1.bin");
const VERSION_2: &[u8] = include_bytes!("handover-2.bin");

#[test]
fn every_message_of_version_1_reads_as_it_was_meant() {
    assert!(read(VERSION_1) == messages());
}

#[test]
fn connections_and_history_of_version_1_go_on() {
    let mut world = World::new(1, 2, |config| {
        config.channel.without_namespace.history_size = 10;
        config.channel.without_namespace.history_ttl = Duration::from_secs(60);
        config.endpoints.websocket.compression_min_size = usize::MAX;
        config.client.expired_close_delay = Duration::ZERO;
    });
    let peers = [(); 2].map(|()| Peer::connect(0, SOCKET_BYTES));
    for message in read(VERSION_1) {
        match message {
            Body::Connections(batch) => unpack(&mut world, batch, &[]),
            Body::State(mut store) => {
                world.gateway.cluster.memory.restore(store.histories.remove(0))
            }
            _ => {}
        }
    }
    let [mut ann, mut bob] = peers.map(Client::upgraded);
    ann.peer.write(&frame(Opcode::Ping, b"hi")[3..]);
    world.publish("#ann", &json!("new"));
    world.publish("news", &json!("to both"));
    world.pass(Duration::from_secs(6), |_| _ = (ann.read(), bob.read()));

    let news = json!({"channel": "news", "pub": {"data": "to both", "offset": 1}});
    let expected = [
        json!({"unsent": 1}),
        json!({"channel": "#ann", "pub": {"data": "new", "offset": 8}}),
        news.clone(),
        json!({"disconnect": {"code": 3005, "reason": "connection expired"}}),
    ];
    assert_eq!(ann.messages, expected);
    let mut for_sdk = json!({"push": news});
    for_sdk["push"]["pub"]["epoch"] = bob.messages[0]["push"]["pub"]["epoch"].clone();
    assert_eq!(bob.messages, [for_sdk]);
    assert_eq!(bob.close_code, Some(3012), "he had been pinged");
    let query = Query { since: Some(6), limit: 10, reverse: false, bytes_max: usize::MAX };
    let retention = Retention { meta_ttl: Duration::from_secs(60), ..Retention::default() };
    let page = futures_util::FutureExt::now_or_never(
        world.gateway.cluster.memory.read("#ann", retention, query),
    );
    let data: Vec<_> =
        page.unwrap().unwrap().publications.into_iter().map(|one| one.data).collect();
    assert_eq!(data, ["7", "\"new\""]);
}

#[test]
fn every_message_of_version_2_reads_as_it_was_meant() {
    let (keys, messages) = version_2();
    assert!(VERSION_2.starts_with(&keys) && read(&VERSION_2[keys.len()..]) == messages);
}

#[test]
fn half_read_and_half_sent_records_of_version_2_go_on() {
    let mut world = World::new(1, 2, |_| {});
    let [ann, bob] = [(); 2].map(|()| Peer::connect(0, SOCKET_BYTES));
    let (keys, messages) = VERSION_2.split_at(Records::SAVED_BYTES);
    let Body::Connections(batch) = read(messages).remove(0) else {
        panic!("the batch comes first")
    };
    unpack(&mut world, batch, keys);
    world.reactors[0].serve();

    let Halves { mut client, sent, unread, .. } = halves();
    ann.write(&unread);
    world.pass(Duration::from_secs(1), |_| {});
    let mut records = [sent, ann.read(usize::MAX)].concat();
    let opened = client.open(&mut records, &mut Vec::new()).unwrap();
    let pongs = b"\x8a\x01a\x8a\x01b";
    assert_eq!(records[..opened.plaintext], [FIRST, SHARED, pongs].concat());
    let mut bob = Client::upgraded(bob);
    assert_eq!(bob.read().messages[0], json!({"unsent": 2}));
    assert_eq!(bob.close_code, Some(3001), "he was interrupted");
}

fn unpack(world: &mut World, batch: ConnectionBatch, keys: &[u8]) {
    let accept = |_| poller::Network::accept(&mut FakeNetwork(0), 0).unwrap();
    let sockets = batch.sockets.iter().map(accept).collect();
    let packed = Packed { batch, keys, sockets };
    world.reactors[0].unpack(world.now, packed, &mut Vec::new()).unwrap();
}

/// It leaves out the messages that came only after a commit of version 1, which are no longer read.
fn read(mut sample: &[u8]) -> Vec<Body> {
    let next = || {
        (!sample.is_empty()).then(|| HandoverMessage::decode_length_delimited(&mut sample).unwrap())
    };
    std::iter::from_fn(next).filter_map(|message| message.body).collect()
}

/// Ann has TLS. She and Bob have a frame to come that they share.
fn version_2() -> (Vec<u8>, Vec<Body>) {
    let (Halves { server, unsent, read, .. }, mut keys) = (halves(), Vec::new());
    server.save(&mut keys);
    let layer = Layer {
        phase: 4,
        incoming: read.into(),
        plaintext: ping(b'a').into(),
        outgoing: unsent.into(),
        withholds_byte: true,
    };
    let piece = |payload, start| Piece { payload, start, starts_frame: true };
    let ann = Socket {
        stage_ms: 20_000,
        layer: Some(layer),
        unsent: vec![piece(1, FIRST.len() as u64 - 1), piece(0, 0)],
        ..Socket::default()
    };
    let bob = Socket { slot: 1, stage: 7, unsent: vec![piece(0, 0)], ..Socket::default() };
    let payloads = vec![Bytes::from_static(SHARED), Bytes::from_static(FIRST)];
    let messages = vec![
        Body::Connections(ConnectionBatch {
            unused_generation: 1,
            sockets: vec![ann, bob],
            payloads,
            outgoing: vec![],
        }),
        Body::Commit(Commit { announcements: vec![Bytes::from_static(b"v")], ..Commit::default() }),
    ];
    (keys, messages)
}

/// Two ends of a connection, with a record cut in two in each direction.
struct Halves {
    server: Records,
    client: Records,
    sent: Vec<u8>,
    unsent: Vec<u8>,
    read: Vec<u8>,
    unread: Vec<u8>,
}

fn halves() -> Halves {
    let (suite, mut sent, mut read) = (Suite::ALL[1], Vec::new(), Vec::new());
    let end = |one, other| {
        Records::new(suite, Key::derive(suite, &[one; 48]), Key::derive(suite, &[other; 48]))
    };
    let (mut server, mut client) = (end(1, 2), end(2, 1));
    server.seal(FIRST, &mut sent).unwrap();
    client.seal(&ping(b'b')[..], &mut read).unwrap();
    let (unsent, unread) = (sent.split_off(9), read.split_off(9));
    Halves { server, client, sent, unsent, read, unread }
}

/// Its mask is zero.
fn ping(payload: u8) -> Vec<u8> {
    vec![0x89, 0x81, 0, 0, 0, 0, payload]
}

const FIRST: &[u8] = b"\x81\x0c{\"unsent\":1}";
const SHARED: &[u8] = b"\x81\x0c{\"unsent\":2}";

/// Every field is set, and no two of a message to the same value.
fn messages() -> Vec<Body> {
    let publication = Publication { data: "7".into(), offset: 7, ..Publication::default() };
    let hello = Hello {
        announced_servers: Vec::new(),
        version: 1,
        identity: vec![7; 64].into(),
        listeners: vec!["public  8000".into()],
        sockets: 2,
        personal_prefix: "#".into(),
        broker: "a on b".into(),
        broker_is_up: true,
    };
    let stream = History {
        channel: "#ann".into(),
        offset: 7,
        epoch: 0xabcd,
        publications: vec![publication],
        publications_ms: 60_000,
        position_ms: 70_000,
        version: 3,
        version_epoch: "v".into(),
    };
    let receipt = IdempotencyKey {
        channel: "#ann".into(),
        key: "k".into(),
        offset: 7,
        epoch: 0xabcd,
        life_ms: 9,
    };
    let store = NodeState {
        reports: None,
        journal: None,
        histories: vec![HistoryShard {
            shard: 5,
            epoch: 6,
            histories: vec![stream],
            keys: vec![receipt],
        }],
        revocations: vec![Revocation { user: "eve".into(), sid: "s".into(), until: 2, at: 1 }],
        lacks_revocations: true,
        peers: None,
    };
    vec![
        Body::Hello(hello),
        Body::Listeners(Empty {}),
        Body::Refusal(Refusal { cause: "no".into() }),
        Body::Ready(Empty {}),
        Body::Overlap(Empty {}),
        Body::Connections(ConnectionBatch {
            unused_generation: 10,
            sockets: sockets(),
            payloads: vec![],
            outgoing: vec![],
        }),
        Body::State(store),
        Body::End(Empty {}),
        Body::Loaded(Empty {}),
        Body::Commit(Commit {
            is_certain: true,
            consumed: vec![4, 5],
            pause_us: 6,
            announcements: vec![],
        }),
        Body::Serving(Empty {}),
    ]
}

/// Ann is on `/notify`, and halfway through a ping. Bob has an SDK, and owes a pong.
fn sockets() -> Vec<Socket> {
    let listening =
        |channel: &str| Subscription { channel: channel.into(), flags: 1, ..Default::default() };
    let header = |name: &str| vec![Header { name: name.into(), value: "1".into() }];
    let own = Subscription {
        flags: 0b111,
        offset: 7,
        epoch: 0xabcd,
        expires: START as u32 + 1000,
        info: "4".into(),
        ..listening("#ann")
    };
    let ann = Session {
        state: 0b10_0011,
        subscriptions: vec![own, listening("news")],
        expires: START as u32 + 5,
        has_untold_gap: false,
        sid: 11,
        permits: vec![12],
        info: "1".into(),
        meta: "2".into(),
        headers: header("a"),
        emulated_headers: header("b"),
        header_user: "h".into(),
        request: Some(ConnectRequest { name: "n".into(), ..ConnectRequest::default() }),
        cursor: "1.".into(),
        site: None,
        backend_overrules_token: false,
    };
    let unlisted = Subscription { flags: 0, ..listening("\0#bob") };
    let bob = Session {
        state: 0b11,
        subscriptions: vec![unlisted, listening("news")],
        has_untold_gap: true,
        ..Session::default()
    };
    let ann = Socket {
        slot: 3,
        generation: 9,
        stage_ms: 20_000,
        input: frame(Opcode::Ping, b"hi")[..3].to_vec().into(),
        message_ms: 30_000,
        unsent_frames: vec![Bytes::from_static(FIRST)],
        peer: "192.0.2.1".into(),
        origin: "https://mail.example".into(),
        life_ms: 40_000,
        session: Some(ann),
        ..Socket::default()
    };
    let session = Some(bob);
    let bob = Socket {
        slot: 8,
        stage: 1,
        format: 2,
        framing: 1,
        stage_ms: 3000,
        session,
        ..Socket::default()
    };
    vec![ann, bob]
}
