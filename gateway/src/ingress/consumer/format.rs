//! What the body of a broker's message is, and the commands that it stands for.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use doorbell_core::options::Options;
use doorbell_core::{Command, Content};
use doorbell_wire::api::json;

use super::options::DataFields;
use crate::ingress::mapping::{Mapping, Rules};

pub enum Format {
    /// A request of the API. The field with this name has its method.
    Request { method_field: String },
    /// A publication's data. The fields with these names have the rest.
    Data(DataFields),
    /// Another system's document.
    Document(Mapping),
}

/// An entry's fields, or a message's headers.
pub type Fields = BTreeMap<String, String>;

impl Format {
    /// `section` is the consumer's type, for errors.
    pub fn new(section: &str, method_field: &str, data: DataFields, rules: &Rules) -> Result<Self> {
        if *rules != Rules::default() {
            ensure!(!data.enabled, "set {section}.channel or publication_data_mode, not both");
            return Self::of_documents(section, rules);
        }
        Ok(match data.enabled {
            true => Self::Data(data),
            false => Self::Request { method_field: method_field.into() },
        })
    }

    pub fn of_documents(section: &str, rules: &Rules) -> Result<Self> {
        let mapping = Mapping::new(rules.clone());
        mapping.map(Self::Document).map_err(|error| anyhow!("{section}.{error:#}"))
    }

    /// A document may stand for any number of commands, and anything else for one.
    pub fn parse(&self, fields: &Fields, body: Bytes, options: &Options) -> Vec<Command> {
        match self {
            Self::Request { method_field } => vec![match field(fields, method_field) {
                "" => json::parse_envelope(&body),
                method => json::parse_unanswered(method, &body),
            }],
            Self::Data(names) => {
                vec![read_data(names, fields, body).unwrap_or_else(Command::invalid)]
            }
            Self::Document(mapping) => {
                let events = mapping.apply(&body, options).unwrap_or_else(|cause| vec![Err(cause)]);
                let command = |event| match event {
                    Ok((channel, content)) => Command::Publish(channel, Content::into(content)),
                    Err(cause) => Command::invalid(cause),
                };
                events.into_iter().map(command).collect()
            }
        }
    }
}

fn read_data(names: &DataFields, fields: &Fields, body: Bytes) -> Result<Command> {
    let field = |name| field(fields, name);
    let channels = field(&names.channels_value);
    ensure!(!channels.is_empty(), "{} is missing", names.channels_value);
    let mut content = Content::of(body);
    if !field(&names.version_value).is_empty() {
        let version = field(&names.version_value).parse();
        content.publication.version =
            version.with_context(|| format!("{} is not a number", names.version_value))?;
    }
    content.publication.wants_delta = match field(&names.delta_value).to_lowercase().as_str() {
        "true" | "t" | "1" => true,
        "false" | "f" | "0" | "" => false,
        _ => Err(anyhow!("{} is neither true nor false", names.delta_value))?,
    };
    let tag = |(name, value): (&String, &String)| {
        Some((name.strip_prefix(&names.tags_value_prefix)?.to_owned(), value.clone()))
    };
    content.publication.tags = fields.iter().filter_map(tag).collect();
    content.idempotency_key = field(&names.idempotency_key_value).into();
    content.coalesce_key = field(&names.coalesce_key_value).into();
    content.version_epoch = field(&names.version_epoch_value).into();
    content.is_known_json = content.is_json();
    Ok(Command::Broadcast(channels.split(',').map(Into::into).collect(), content.into()))
}

fn field<'a>(fields: &'a Fields, name: &str) -> &'a str {
    fields.get(name).map_or("", String::as_str)
}
