//! How a command is written in a stream's entry or a NATS message.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::command::{Command, PublishRequest};
use crate::config::DataFields;

pub struct Format {
    /// The name of the field that names the method.
    pub method: String,
    pub data_mode: DataFields,
}

/// An entry's fields, or a message's headers.
pub type Fields = BTreeMap<String, String>;

impl Format {
    pub fn parse(&self, fields: &Fields, body: Bytes) -> Result<Command, String> {
        let field = |name: &str| fields.get(name).map_or("", String::as_str);
        let names = &self.data_mode;
        if !names.enabled {
            let command = match field(&self.method) {
                "" => Command::from_envelope(&body),
                method => Command::unanswered(method, &body),
            };
            return command.map_err(|error| error.to_string());
        }

        let channels = match field(&names.channels_value) {
            "" => return Err(format!("{} is missing", names.channels_value)),
            list => list.split(',').map(Into::into).collect(),
        };
        let version = match field(&names.version_value) {
            "" => 0,
            text => text.parse().map_err(|error| format!("{}: {error}", names.version_value))?,
        };
        let tag = |(name, value): (&String, &String)| {
            Some((name.strip_prefix(&names.tags_value_prefix)?.to_owned(), value.clone()))
        };
        let request = PublishRequest {
            channels: Some(channels),
            tags: fields.iter().filter_map(tag).collect(),
            idempotency_key: field(&names.idempotency_key_value).into(),
            version,
            version_epoch: field(&names.version_epoch_value).into(),
            ..PublishRequest::of_bytes(body, String::new())
        };
        Ok(Command::Broadcast(request))
    }
}
