//! The handover format, held against a stored sample of each version.
//!
//! A sample is notes, each after its length as a varint. It is never written again: a new version
//! gets a file of its own.

use std::time::Duration;

use prost::Message as _;
use serde_json::json;
use ws_codec::Opcode;

use super::client::{Client, frame};
use super::network::{FakeNetwork, Peer};
use super::world::{SOCKET_BYTES, START, World};
use crate::engine::{Engine, Query, Retention};
use crate::protocol::api::{Report, Revocation};
use crate::protocol::handover::*;
use crate::protocol::{
    ClientInfo, ConnectRequest, Empty, Error, HistoryResult, Publication, StreamPosition,
};

const VERSION_1: &[u8] = include_bytes!("handover-1.bin");

#[test]
fn every_note_of_version_1_reads_as_it_was_meant() {
    assert!(read(VERSION_1) == notes());
}

#[test]
fn connections_and_history_of_version_1_go_on() {
    let mut world = World::new(1, 2, |config| {
        config.channel.without_namespace.history_size = 10;
        config.channel.without_namespace.history_ttl = Duration::from_secs(60);
        config.websocket.compression_min_size = usize::MAX;
        config.client.expired_close_delay = Duration::ZERO;
    });
    let peers = [(); 2].map(|()| Peer::connect(0, SOCKET_BYTES));
    for note in read(VERSION_1) {
        match note {
            Note::Parcel(parcel) => {
                let accept = |_| poller::Network::accept(&mut FakeNetwork(0), 0).unwrap();
                world.reactors[0].unpack(world.now, parcel, peers.map(accept).into()).unwrap();
            }
            Note::Store(mut store) => world.local.restore_histories(store.histories.remove(0)),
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
    assert_eq!(bob.messages, [json!({"push": news})]);
    assert_eq!(bob.close_code, Some(3012), "he had been pinged");
    let query = Query { since: Some(6), limit: 10, ..Query::default() };
    let retention = Retention { meta_ttl: Duration::from_secs(60), ..Retention::default() };
    let page = futures_util::FutureExt::now_or_never(world.local.history("#ann", retention, query));
    let data: Vec<_> =
        page.unwrap().unwrap().publications.into_iter().map(|one| one.data).collect();
    assert_eq!(data, ["7", "\"new\""]);
}

fn read(mut sample: &[u8]) -> Vec<Note> {
    let next =
        || (!sample.is_empty()).then(|| Envelope::decode_length_delimited(&mut sample).unwrap());
    std::iter::from_fn(next).map(|envelope| envelope.note.unwrap()).collect()
}

/// Every field is set, and no two of a message to the same value.
fn notes() -> Vec<Note> {
    let publication = Publication { data: "7".into(), offset: 7, ..Publication::default() };
    let hello = Hello {
        version: 1,
        identity: vec![7; 64].into(),
        listeners: vec!["public  8000".into()],
        sockets: 2,
        personal_prefix: "#".into(),
        broker: "a on b".into(),
        broker_is_up: true,
    };
    let stream = Stream {
        channel: "#ann".into(),
        offset: 7,
        epoch: 0xabcd,
        publications: vec![publication.clone()],
        publications_ms: 60_000,
        position_ms: 70_000,
        version: 3,
        version_epoch: "v".into(),
    };
    let receipt =
        Receipt { channel: "#ann".into(), key: "k".into(), offset: 7, epoch: 0xabcd, life_ms: 9 };
    let store = Store {
        histories: vec![Histories {
            shard: 5,
            epoch: 6,
            streams: vec![stream],
            receipts: vec![receipt],
        }],
        revocations: vec![Revocation { user: "eve".into(), sid: "s".into(), until: 2, at: 1 }],
        lacks_revocations: true,
        peers: vec!["other".into()],
    };
    let publish = Publish {
        channel: "a".into(),
        publication: Some(publication.into()),
        skip_history: true,
        idempotency_key: "k".into(),
        version_epoch: "v".into(),
    };
    let answer = Answer {
        error: Some(Error::internal().into()),
        position: Some(StreamPosition { offset: 1, epoch: "e".into() }.into()),
        history: Some(HistoryResult { offset: 2, ..HistoryResult::default() }.into()),
        report: Some(Report { too_large: true, ..Report::default() }.into()),
    };
    let info = Some(ClientInfo { user: "ann".into(), ..ClientInfo::default() }.into());
    vec![
        Note::Hello(hello),
        Note::Listeners(Empty {}),
        Note::Refusal(Refusal { cause: "no".into() }),
        Note::Ready(Empty {}),
        Note::Overlap(Empty {}),
        Note::Parcel(Parcel { unused_generation: 10, sockets: sockets() }),
        Note::Store(store),
        Note::End(Empty {}),
        Note::Loaded(Empty {}),
        Note::Commit(Commit { is_certain: true, consumed: vec![4, 5], pause_us: 6 }),
        Note::Serving(Empty {}),
        Note::Event(Event { push: "p".into(), epoch: 2 }),
        Note::Order(Order { channel: "a".into(), command: "{}".into() }),
        Note::Message(Message { connection: 3, message: "m".into() }),
        Note::Gap(Empty {}),
        Note::Stop(Empty {}),
        Note::Call(Call { id: 4, publishes: vec![publish], command: "{}".into() }),
        Note::Reply(Reply { id: 4, answers: vec![answer] }),
        Note::Visitor(Visitor { channel: "a".into(), client: "c".into(), info }),
    ]
}

/// Ann is on `/notify`, and halfway through a ping. Bob has an SDK, and owes a pong.
fn sockets() -> Vec<Socket> {
    let listening =
        |channel: &str| Subscription { channel: channel.into(), options: 1, ..Default::default() };
    let header = |name: &str| vec![Header { name: name.into(), value: "1".into() }];
    let own = Subscription {
        options: 0b111,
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
        is_owed_resync: false,
        sid: 11,
        permits: vec![12],
        info: "1".into(),
        meta: "2".into(),
        headers: header("a"),
        emulated_headers: header("b"),
        header_user: "h".into(),
        request: Some(ConnectRequest { name: "n".into(), ..ConnectRequest::default() }.into()),
        cursor: "1.".into(),
    };
    let unlisted = Subscription { options: 0, ..listening("\0#bob") };
    let bob = Session {
        state: 0b11,
        subscriptions: vec![unlisted, listening("news")],
        is_owed_resync: true,
        ..Session::default()
    };
    let ann = Socket {
        slot: 3,
        generation: 9,
        stage_ms: 20_000,
        input: frame(Opcode::Ping, b"hi")[..3].to_vec().into(),
        message_ms: 30_000,
        unsent_frames: vec![b"\x81\x0c{\"unsent\":1}".to_vec()],
        peer: "192.0.2.1".into(),
        origin: "https://mail.example".into(),
        life_ms: 40_000,
        session: Some(ann.into()),
        ..Socket::default()
    };
    let session = Some(bob.into());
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
