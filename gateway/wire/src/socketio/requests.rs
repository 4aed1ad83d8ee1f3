//! From a client's packets to a session's requests.

use doorbell_core::json::{self, nullable};
use doorbell_core::session::{ConnectRequest, Request, RequestId, Requests};
use doorbell_core::{Disconnect, Payload, shortened};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::events::read_position;
use super::{SEPARATOR, attachments, packets};

/// The id of an event whose sender wants no acknowledgement. With no id at all, an error would end
/// the connection.
pub const NO_ACK: RequestId = RequestId::MAX;

/// A packet of Socket.IO's: `TYPE[ATTACHMENTS-][/NAMESPACE,][ID][JSON]`.
struct Packet<'a> {
    kind: &'a str,
    attachments: usize,
    namespace: &'a str,
    id: Option<u64>,
    json: &'a str,
}

/// The packets before a malformed one are carried out, and then the connection is closed.
pub fn read(message: &str) -> Option<Requests> {
    let (mut texts, mut requests) = (message.split(char::from(SEPARATOR)), Requests::new());
    while let Some(text) = texts.next() {
        let request = match text {
            "1" => Some((None, Request::Leave)),
            "3" => Some((None, Request::Pong)),
            "6" => continue,
            _ => Packet::parse(text).and_then(|packet| packet.into_request(&mut texts)),
        };
        let Some(request) = request.filter(|_| requests.len() < PACKETS_MAX) else {
            let cause = "a Socket.IO packet is malformed, or a message has too many".into();
            requests.push((None, Request::Unserved(cause, Vec::new())));
            requests.push((None, Request::Invalid(Disconnect::bad_request().into())));
            break;
        };
        requests.push(request);
    }
    Some(requests)
}

/// Where the last packet begins whose attachments have not all come.
pub fn unfinished_from(message: &[u8]) -> Option<usize> {
    let (mut start, mut last, mut awaited) = (0, 0, 0);
    for packet in packets(message) {
        if awaited > 0 {
            awaited -= 1;
        } else if let [b'4', b'5' | b'6', ..] = packet {
            let parsed = str::from_utf8(packet).ok().and_then(Packet::parse);
            (last, awaited) = (start, parsed.map_or(0, |it| it.attachments));
        }
        start += packet.len() + 1;
    }
    (awaited > 0).then_some(last)
}

impl<'a> Packet<'a> {
    /// `text` is a packet of Engine.IO's.
    fn parse(text: &'a str) -> Option<Self> {
        let (kind, mut rest) = text.strip_prefix('4')?.split_at_checked(1)?;
        let (mut attachments, mut namespace) = (0, "/");
        if let "5" | "6" = kind {
            let (count, after) = rest.split_once('-')?;
            (attachments, rest) = (count.parse().ok().filter(|&it| it <= ATTACHMENTS_MAX)?, after);
        }
        if rest.starts_with('/') {
            (namespace, rest) = rest.split_once(',').unwrap_or((rest, ""));
        }
        let json = rest.trim_start_matches(|it: char| it.is_ascii_digit());
        let digits = &rest[..rest.len() - json.len()];
        let id = if digits.is_empty() { None } else { Some(digits.parse().ok()?) };
        Some(Self { kind, attachments, namespace, id, json })
    }

    /// Takes its attachments from the packets that follow it.
    fn into_request(
        self,
        rest: impl Iterator<Item = &'a str>,
    ) -> Option<(Option<RequestId>, Request)> {
        let binaries = rest.take(self.attachments).map(|packet| packet.strip_prefix('b'));
        let binaries =
            binaries.collect::<Option<Vec<_>>>().filter(|it| it.len() == self.attachments)?;
        if self.namespace != "/" {
            let cause = format!(
                "only the main namespace is served, and not {:?}",
                shortened(self.namespace)
            );
            let refusal = format!(r#"44{},{{"message":"Invalid namespace"}}"#, self.namespace);
            return Some((
                None,
                Request::Unserved(
                    cause,
                    if self.kind == "0" { refusal.into() } else { Vec::new() },
                ),
            ));
        }
        Some(match self.kind {
            "0" => (None, Request::Connect(connect(self.json)?.into())),
            "1" => (None, Request::Leave),
            "2" | "5" => {
                let id = |id: u64| RequestId::new(u32::try_from(id).ok()?.checked_add(1)?);
                (
                    Some(self.id.map_or(Some(NO_ACK), id)?),
                    event(&attachments::put_back(self.json, &binaries)?)?,
                )
            }
            "3" | "6" => (None, Request::AcknowledgeNumber(self.id?)),
            _ => return None,
        })
    }
}

/// `json` is the client's `auth`, with what it adds for recovery.
fn connect(json: &str) -> Option<ConnectRequest> {
    #[serde_with::apply(_ => #[serde(default, deserialize_with = "nullable")])]
    #[derive(Default, Deserialize)]
    struct Auth {
        /// One that is not a string may mean something to the connect webhook.
        token: Value,
        pid: String,
        offset: Value,
    }
    let Auth { token, pid, offset } =
        if json.is_empty() { Auth::default() } else { json::from_object(json.as_bytes()).ok()? };
    let token = token.as_str().unwrap_or_default();
    let cursor =
        (!pid.is_empty()).then(|| read_position(&pid, offset.as_str().unwrap_or_default()));
    Some(ConnectRequest {
        token: token.strip_prefix("Bearer ").unwrap_or(token).into(),
        data: Payload::copy_from_slice(json.as_bytes()),
        earlier: cursor.map(|cursor| (pid, cursor)),
        ..ConnectRequest::default()
    })
}

/// One argument is the call's data, and several are a list.
fn event(json: &str) -> Option<Request> {
    let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    let (name, arguments) = items.split_first()?;
    let name = match serde_json::from_str(name.get()).ok()? {
        Value::String(name) => name,
        Value::Number(number) => number.to_string(),
        _ => return None,
    };
    let data = match arguments {
        [] => Vec::new(),
        [only] => only.get().into(),
        several => serde_json::to_vec(several).ok()?,
    };
    Some(Request::Rpc(name, data.into()))
}

const PACKETS_MAX: usize = 1024;
/// In one event. Socket.IO's own servers take 10.
const ATTACHMENTS_MAX: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_becomes_a_call_with_its_attachments_in_place() {
        let two = r#"452-7["a",{"_placeholder":true,"num":1},[{"_placeholder": true, "num": 0}]]"#;
        for (message, id, data) in [
            (r#"42["a"]"#.into(), NO_ACK.get(), ""),
            (r#"42/,0["a", {"n": 1e400}]"#.into(), 1, r#"{"n": 1e400}"#),
            (format!("{two}\x1ebAA==\x1eb/w=="), 8, r#"[{"$binary":"/w=="},[{"$binary":"AA=="}]]"#),
        ] {
            let [(Some(found), Request::Rpc(name, found_data))] = &read(&message).unwrap()[..]
            else {
                panic!("{message}")
            };
            assert_eq!((found.get(), &**name, &found_data[..]), (id, "a", data.as_bytes()));
        }
        assert_eq!(unfinished_from(format!("3\x1e{two}\x1ebAA==").as_bytes()), Some(2));
    }

    #[test]
    fn a_malformed_packet_ends_the_connection() {
        let twice = r#"451-["a",{"_placeholder":true,"num":0},{"_placeholder":true,"num":0}]"#;
        let bad_base64 = "451-[\"a\",{\"_placeholder\":true,\"num\":0}]\x1eb\"";
        let others = [
            "", "4", "9", "bAA==", "42", "42[]", "42[{}]", "42{}", "40[]", "43[]", "44{}",
            "4599-[]",
        ];
        let too_large_an_id = r#"4299999999999["a"]"#;
        for message in
            others.into_iter().chain([bad_base64, too_large_an_id, &format!("{twice}\x1eb")])
        {
            assert!(
                matches!(read(message).unwrap().last(), Some((_, Request::Invalid(_)))),
                "{message}"
            );
        }
    }
}
