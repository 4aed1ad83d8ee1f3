//! From events, and a session's messages, to Socket.IO's packets.

use doorbell_core::json::payload::{is_not_json, to_base64};
use doorbell_core::session::{Connected, Message, Phase, RequestId};
use doorbell_core::{Cursor, Disconnect, Error, Publication};
use serde_json::{Value, json};

use super::requests::NO_ACK;
use super::{BINARY_KEY, append, attachments, packets};

/// The tag that has an event's name.
pub const EVENT_TAG: &str = "event";
/// With this tag, a payload that is a list is the event's arguments, and not its one argument.
pub const ARGUMENTS_TAG: (&str, &str) = ("arguments", "list");

pub fn of_publication(publication: &Publication) -> Vec<u8> {
    let name = publication.tags.get(EVENT_TAG).map(String::as_str);
    let name = Value::from(name.filter(|name| !RESERVED.contains(name)).unwrap_or("message"));
    let data = as_json(&publication.data);
    let list = data.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let arguments = list.filter(|_| has_list(publication)).unwrap_or(&data).trim();
    let comma = if arguments.is_empty() { "" } else { "," };
    packet(EVENT, publication.id.map(|id| id.number()), &format!("[{name}{comma}{arguments}]"))
}

/// Whether an event's last argument may be a string, which a client would take for its offset.
pub fn may_end_in_text(publication: &Publication) -> bool {
    has_list(publication) || publication.data.trim_ascii_end().ends_with(b"\"")
}

/// Empty for what Socket.IO has no packet for.
pub fn of_message(id: Option<RequestId>, message: Message) -> Vec<u8> {
    let ack = id.filter(|&id| id != NO_ACK).map(|id| u64::from(id.get()) - 1);
    match (message, ack) {
        (Message::Connected(connected), _) => greeting(*connected),
        (Message::Resync(cause), _) => {
            packet(EVENT, None, &json!(["resync", {"reason": cause.reason()}]).to_string())
        }
        (Message::Verbatim(answer), _) => answer,
        (Message::RpcResult(data), Some(_)) if data.is_empty() => packet(ACK, ack, "[]"),
        (Message::RpcResult(data), Some(_)) => packet(ACK, ack, &format!("[{}]", as_json(&data))),
        (Message::Error(Error { code, message, .. }), Some(_)) => {
            packet(ACK, ack, &json!([{"error": {"code": code, "message": message}}]).to_string())
        }
        _ => Vec::new(),
    }
}

/// DISCONNECT for a client that is connected, or CONNECT_ERROR for one that is not. Either packet
/// keeps the client away, so none is sent if the client is to reconnect by itself.
pub fn of_disconnect(disconnect: &Disconnect, phase: Phase) -> Vec<u8> {
    let Disconnect { code, reason } = disconnect;
    // A client whose token had expired at sign-in would come back with the same token, for ever.
    let is_expired = phase == Phase::SigningIn && *code == Disconnect::expired().code;
    match phase {
        _ if !disconnect.is_final() && !is_expired => Vec::new(),
        // Its first packet was held up, or lost. A new connection may do better.
        _ if *code == Disconnect::stale().code => Vec::new(),
        Phase::Open => b"41".into(),
        _ => format!("44{}", json!({"message": reason, "data": {"code": code}})).into(),
    }
}

/// A client keeps an event's last argument as its offset, and shows it when it connects again.
pub fn with_offset(message: &[u8], cursor: &Cursor) -> Vec<u8> {
    let first = packets(message).next().unwrap_or_default();
    let list_start = first.iter().position(|&byte| byte == b'[');
    match list_start.map(|start| &first[..start]) {
        _ if first.starts_with(b"40") => message.into(),
        Some(b"42" | [.., b'-']) => {
            let (arguments, rest) = message.split_at(first.len() - 1);
            [arguments, format!(",\"{cursor}\"").as_bytes(), rest].concat()
        }
        // Either there is no event, or its last argument is the function that acknowledges it.
        _ => {
            let mut message = message.to_vec();
            append(&mut message, format!(r#"42["doorbell:offset","{cursor}"]"#).as_bytes());
            message
        }
    }
}

/// Where a client stood, by the `pid` and the `offset` that it shows.
pub fn read_position(pid: &str, offset: &str) -> Cursor {
    let read =
        |text: &str| Some(text).filter(|it| it.len() <= CURSOR_BYTES_MAX).and_then(Cursor::parse);
    // An empty cursor recovers nothing, and the client is told so.
    let mut cursor = pid.split_once('~').and_then(|(start, _)| read(start)).unwrap_or_default();
    // The offset may be from before this `pid`, since a client never clears it.
    cursor.catch_up_with(read(offset).unwrap_or_default());
    cursor
}

/// The CONNECT packet. A client counts itself as recovered if it is given the same `pid` as before.
/// A new `pid` holds the client's starting cursor, so that it can recover even before its first
/// event.
fn greeting(Connected { client, cursor, recovered, .. }: Connected) -> Vec<u8> {
    let start = cursor.filter(|cursor| cursor.channels() > 0);
    let greeting = match recovered.or(start.map(|start| format!("{start}~{:x}", fastrand::u32(..))))
    {
        Some(pid) => json!({"sid": client, "pid": pid}),
        None => json!({"sid": client}),
    };
    format!("40{greeting}").into()
}

/// `kind` has the packet's type without attachments, and with them.
fn packet(kind: [u8; 2], id: Option<u64>, json: &str) -> Vec<u8> {
    let ((json, binaries), id) =
        (attachments::take(json), id.map(|id| id.to_string()).unwrap_or_default());
    let mut message = Vec::from(match binaries.len() {
        0 => format!("4{}{id}{json}", kind[0]),
        count => format!("4{}{count}-{id}{json}", kind[1]),
    });
    binaries.iter().for_each(|base64| append(&mut message, format!("b{base64}").as_bytes()));
    message
}

/// A payload that is not JSON is one binary value.
fn as_json(payload: &[u8]) -> String {
    match is_not_json(payload) {
        true => json!({BINARY_KEY: to_base64(payload)}).to_string(),
        false => String::from_utf8_lossy(payload.trim_ascii()).into(),
    }
}

fn has_list(publication: &Publication) -> bool {
    publication.tags.get(ARGUMENTS_TAG.0).is_some_and(|value| value == ARGUMENTS_TAG.1)
}

const EVENT: [u8; 2] = [2, 5];
const ACK: [u8; 2] = [3, 6];
/// A client closes its connection when it gets an event with one of these names.
const RESERVED: [&str; 6] =
    ["connect", "connect_error", "disconnect", "disconnecting", "newListener", "removeListener"];
/// Room for 1,200 channels. Merging two cursors takes time by the square of this.
const CURSOR_BYTES_MAX: usize = 32 * 1024;

#[cfg(test)]
mod tests {
    use doorbell_core::{EventId, Position};

    use super::*;

    #[test]
    fn an_event_has_its_name_its_arguments_and_its_attachments() {
        let list = [(EVENT_TAG, "a\"b"), ARGUMENTS_TAG];
        for (data, tags, expected) in [
            (&b" [1, 2] "[..], &[][..], r#"42["message",[1, 2]]"#),
            (b"[1, 2]", &list, r#"42["a\"b",1, 2]"#),
            (b"[ ]", &list, r#"42["a\"b"]"#),
            (b"7", &list, r#"42["a\"b",7]"#),
            (b"7", &[(EVENT_TAG, "disconnect")], r#"42["message",7]"#),
            (b"\xff", &[], "451-[\"message\",{\"_placeholder\":true,\"num\":0}]\x1eb/w=="),
            (
                br#"[{"$binary": "\/w=="}]"#,
                &[],
                "451-[\"message\",[{\"_placeholder\":true,\"num\":0}]]\x1eb/w==",
            ),
            (br#"{"$binary":"a"}"#, &[], r#"42["message",{"$binary":"a"}]"#),
            (br#""{\"$binary\":\"\"}""#, &[], r#"42["message","{\"$binary\":\"\"}"]"#),
        ] {
            let tags = tags.iter().map(|&(key, value)| (key.into(), value.into())).collect();
            let publication = Publication { data: data.into(), tags, ..Publication::default() };
            assert_eq!(String::from_utf8(of_publication(&publication)).unwrap(), expected);
        }
    }

    #[test]
    fn an_offset_is_the_last_argument_unless_the_event_is_to_be_acknowledged() {
        let mut cursor = Cursor::default();
        cursor.set("a", Position { offset: 1, epoch: 2 });
        let marked = |data: &'static [u8], id| {
            let message =
                of_publication(&Publication { data: data.into(), id, ..Publication::default() });
            String::from_utf8(with_offset(&message, &cursor))
                .unwrap()
                .replace(&cursor.to_string(), "AT")
        };
        assert_eq!(marked(b"1", None), r#"42["message",1,"AT"]"#);
        assert_eq!(
            marked(b"\xff", None),
            "451-[\"message\",{\"_placeholder\":true,\"num\":0},\"AT\"]\x1eb/w=="
        );
        let id = Some(EventId::new(1, 7 << 16));
        assert_eq!(marked(b"1", id), "427[\"message\",1]\x1e42[\"doorbell:offset\",\"AT\"]");
    }
}
