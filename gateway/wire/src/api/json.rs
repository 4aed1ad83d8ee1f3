//! The JSON that holds several commands, or that names a command's method.

use compact_str::CompactString;
use doorbell_core::json::{self, Reader};
use doorbell_core::{ChannelName, Command};
use serde::Deserialize;
use serde::de::Error as _;
use serde_json::value::RawValue;

use super::{Batch, BatchEntry, Method, PublishRequest, UNKNOWN};

pub fn parse_batch(body: &[u8], reader: &Reader) -> serde_json::Result<Batch> {
    #[derive(Deserialize)]
    struct Body<'a> {
        #[serde(borrow)]
        commands: Option<Vec<BatchEntry<'a>>>,
    }
    let parse = |entry: &BatchEntry| {
        let mut requests = entry.requests();
        match (requests.next(), requests.next()) {
            (None, _) => Ok((UNKNOWN, Command::unknown())),
            (Some((method, json)), None) => {
                Ok((method, method.parse(json.get().as_bytes(), reader)?))
            }
            (Some(_), Some(_)) => Err(serde_json::Error::custom("two methods in one command")),
        }
    };
    reader.read_if_known::<Body>(body)?.commands.iter().flatten().map(parse).collect()
}

/// Reads `{"method": …, "payload": …}`, whose payload may be a string that holds the JSON.
pub fn parse_envelope(json: &[u8]) -> Command {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        method: CompactString,
        #[serde(borrow)]
        payload: &'a RawValue,
    }
    Reader::default().read(json).map_or_else(Command::invalid, |Envelope { method, payload }| {
        let inner = serde_json::from_str::<String>(payload.get());
        parse_unanswered(&method, inner.as_deref().unwrap_or(payload.get()).as_bytes())
    })
}

/// Reads a request that gets no response, and so may not be one that only reads.
pub fn parse_unanswered(method: &str, json: &[u8]) -> Command {
    use Method::*;
    match Method::named(method) {
        None | Some(Presence | PresenceStats | History | Channels | Info) => Command::unknown(),
        Some(UserStatus | Connections | Journal) => Command::unknown(),
        Some(method) => method.parse(json, &Reader::default()).unwrap_or_else(Command::invalid),
    }
}

/// Reads the publish requests in a message of the bus. A bad one costs only its own line, and is
/// followed by a [`Command::Resync`] for each channel that can be made out in it.
pub fn parse_publishes(mut body: &[u8], mut take: impl FnMut(Command)) {
    if body.trim_ascii().is_empty() {
        take(Command::invalid("the message is empty"));
    }
    let mut open_lines = 0;
    while let rest @ [_, ..] = body.trim_ascii_start() {
        // A request may itself span lines, so the parser is what finds its end.
        let json = json::object(rest).and_then(|rest| {
            let mut stream = serde_json::Deserializer::from_slice(rest).into_iter::<&RawValue>();
            Ok(stream.next().expect("the text is not blank")?.get().as_bytes())
        });
        let length = match json {
            Ok(json) => {
                take_request(json, &mut take);
                json.len()
            }
            Err(error) => {
                // Each line that opens more than it closes has the parser read all that follows.
                open_lines += usize::from(error.line() > 1);
                take(Command::invalid(error));
                let end = rest.iter().position(|&byte| byte == b'\n');
                end.filter(|_| open_lines < OPEN_LINES_MAX).unwrap_or(rest.len())
            }
        };
        body = &rest[length..];
    }
}

fn take_request(json: &[u8], take: &mut impl FnMut(Command)) {
    #[derive(Default, Deserialize)]
    struct Named {
        channel: Option<ChannelName>,
        channels: Option<Vec<ChannelName>>,
    }
    match Reader::default().read::<PublishRequest>(json) {
        Ok(request) => take(request.into()),
        Err(error) => {
            take(Command::invalid(error));
            let Named { channel, channels } = Reader::default().read(json).unwrap_or_default();
            let channels = channels.unwrap_or_else(|| channel.into_iter().collect());
            channels.into_iter().map(Command::Resync).for_each(take);
        }
    }
}

/// After this many lines with unclosed JSON, the rest of a message is skipped. Each such line makes
/// the parser read all that follows it.
const OPEN_LINES_MAX: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_of_open_lines_is_given_up() {
        let mut refused = 0;
        parse_publishes(&b"{\"a\":\n".repeat(1000), |_| refused += 1);
        assert_eq!(refused, OPEN_LINES_MAX);
    }

    #[test]
    fn a_bad_line_costs_only_itself() {
        let body = b"{\"channel\":\"a\"}\r\n{\"channel\":\n[]\n\n{\n \"channel\": \"b\"\n}\n{\"data\":\"\xff\"}";
        let mut channels = Vec::new();
        parse_publishes(body, |command| {
            channels.push(command.publishes().map_or("bad".into(), |(all, _)| all[0].clone()))
        });
        assert_eq!(channels, ["a", "bad", "bad", "b", "bad"]);
    }
}
