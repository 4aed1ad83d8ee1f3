//! `POST /api`, the older style of the HTTP API: commands that name their own method.

use doorbell_core::json::{self, Reader, is_default};
use doorbell_core::{Command, CommandResult};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Method, Response, UNKNOWN};

/// A command's id and method, which its line of the response needs.
pub type Label = (u32, Method);

pub fn parse(body: &[u8], reader: &Reader) -> serde_json::Result<(Vec<Label>, Vec<Command>)> {
    #[derive(Deserialize)]
    struct Envelope<'a> {
        #[serde(default, deserialize_with = "json::nullable")]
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
            Name::Number(number) => BY_NUMBER.split(' ').nth(number).and_then(Method::named),
            Name::Text(name) => Some(Method::named(&name).ok_or_else(unknown_name)?),
        };
        let params = params.map_or("{}", RawValue::get).as_bytes();
        let command = method.map_or(Ok(Command::unknown()), |method| method.parse(params, reader));
        Ok(((id, method.unwrap_or(UNKNOWN)), command.unwrap_or_else(Command::invalid)))
    };
    serde_json::Deserializer::from_slice(json::object(body)?).into_iter().map(entry).collect()
}

/// One line of the response.
pub fn encode(((id, method), result): (Label, CommandResult)) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Line {
        #[serde(skip_serializing_if = "is_default")]
        id: u32,
        #[serde(flatten)]
        response: Response,
    }
    serde_json::to_string(&Line { id, response: method.response(result) })
}

fn unknown_name() -> serde_json::Error {
    let names: Vec<_> = Method::ALL.iter().map(|method| method.names().0).collect();
    serde::de::Error::custom(format!("no such method; the methods are {}", names.join(", ")))
}

/// The methods in the order of their numbers.
const BY_NUMBER: &str = "publish broadcast unsubscribe disconnect presence presence_stats history \
    history_remove channels info rpc subscribe refresh";
