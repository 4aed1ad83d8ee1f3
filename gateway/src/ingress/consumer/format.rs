//! How a command is written in a stream's entry or a NATS message.

use std::collections::BTreeMap;

use bytes::Bytes;
use doorbell_core::{Command, Content};
use doorbell_wire::api::json;

use crate::ingress::options::DataFields;

pub struct Format {
    /// The name of the field that names the method.
    pub method: String,
    pub data_mode: DataFields,
}

/// An entry's fields, or a message's headers.
pub type Fields = BTreeMap<String, String>;

impl Format {
    pub fn parse(&self, fields: &Fields, body: Bytes) -> Command {
        let field = |name: &str| fields.get(name).map_or("", String::as_str);
        let names = &self.data_mode;
        if !names.enabled {
            return match field(&self.method) {
                "" => json::parse_envelope(&body),
                method => json::parse_unanswered(method, &body),
            };
        }

        let channels = match field(&names.channels_value) {
            "" => return Command::invalid(format!("{} is missing", names.channels_value)),
            list => list.split(',').map(Into::into).collect(),
        };
        let mut content = Content::of(body);
        match field(&names.version_value) {
            "" => {}
            text if let Ok(version) = text.parse() => content.publication.version = version,
            _ => return Command::invalid(format!("{} is not a number", names.version_value)),
        }
        let tag = |(name, value): (&String, &String)| {
            Some((name.strip_prefix(&names.tags_value_prefix)?.to_owned(), value.clone()))
        };
        content.publication.tags = fields.iter().filter_map(tag).collect();
        content.idempotency_key = field(&names.idempotency_key_value).into();
        content.coalesce_key = field(&names.coalesce_key_value).into();
        content.version_epoch = field(&names.version_epoch_value).into();
        content.is_known_json = content.is_json();
        Command::Broadcast(channels, content.into())
    }
}
