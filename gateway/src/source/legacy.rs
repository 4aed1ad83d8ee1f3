//! `POST /api`, the older style of the HTTP API: commands that name their own method.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::command::{Answer, Command, Method, Response};
use crate::protocol::{Error, Reader, is_default};

/// A command's id, and either the command or why it cannot be run.
pub type Entry = (u32, Result<Command, Error>);

pub fn parse(body: &[u8], reader: &Reader) -> serde_json::Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(default)]
        id: u32,
        method: Option<Name>,
        #[serde(borrow)]
        params: Option<&'a RawValue>,
    }
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Name {
        Number(usize),
        Text(String),
    }

    let entry = |envelope: serde_json::Result<&RawValue>| {
        reader.count_item::<serde_json::Error>()?;
        let Envelope { id, method, params } = reader.read(envelope?.get().as_bytes())?;
        let method = match method.unwrap_or(Name::Number(0)) {
            Name::Number(number) => BY_NUMBER.get(number).and_then(|name| Method::named(name)),
            Name::Text(name) => Some(Method::named(&name).ok_or_else(unknown_name)?),
        };
        let params = params.map_or("{}", RawValue::get).as_bytes();
        let command = method.map_or(Ok(Command::Unknown), |method| method.parse(params, reader));
        Ok((id, command.map_err(|error| Error::bad_request().because(error))))
    };
    serde_json::Deserializer::from_slice(crate::protocol::object(body)?)
        .into_iter()
        .map(entry)
        .collect()
}

/// One line of the response.
pub fn encode(id: u32, answer: Answer) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Line {
        #[serde(skip_serializing_if = "is_default")]
        id: u32,
        #[serde(flatten)]
        response: Response,
    }
    serde_json::to_string(&Line { id, response: answer.into() })
}

fn unknown_name() -> serde_json::Error {
    let names: Vec<_> = Method::ALL.iter().map(|method| method.name()).collect();
    serde::de::Error::custom(format!("no such method; the methods are {}", names.join(", ")))
}

const BY_NUMBER: [&str; 13] = [
    "publish",
    "broadcast",
    "unsubscribe",
    "disconnect",
    "presence",
    "presence_stats",
    "history",
    "history_remove",
    "channels",
    "info",
    "rpc",
    "subscribe",
    "refresh",
];
