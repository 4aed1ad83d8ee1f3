//! A client's packets are read the same whether or not they wait for attachments, and any payload
//! that is sent as an event reads back as one event.

#![no_main]

use doorbell_core::session::{Form, Request};
use doorbell_core::{Event, EventKind, Publication};
use doorbell_wire::Format;
use doorbell_wire::socketio::unfinished_from;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let protocol = Format::SocketIo.protocol();
    let requests = protocol.decode(input);
    assert!(
        requests.iter().flatten().count() <= protocol.count_requests(input, Default::default()) + 1
    );
    if let Some(start) = unfinished_from(input) {
        assert_eq!(unfinished_from(&input[start..]), Some(0));
        assert_eq!(unfinished_from(&input[..start.saturating_sub(1)]), None);
    }

    let publication = Publication { data: input.to_vec().into(), ..Publication::default() };
    let event = Event { channel: "a".into(), kind: EventKind::Publication(publication) };
    let sent = protocol.encode_event(&event, 0, Form::Plain).unwrap();
    // A client may not send all that it may be sent.
    let is_plain = !sent.starts_with(b"45")
        || sent.len() < 200 && !input.windows(12).any(|it| it == b"_placeholder");
    if is_plain {
        let read = protocol.decode(&sent).unwrap();
        assert!(matches!(&read[..], [(_, Request::Rpc(name, _))] if name == "message"));
    }
});
