//! Text with a document's fields in it, such as `#{to}` or `mail:{folder.id}`.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use doorbell_core::options::Options;
use doorbell_core::{ChannelName, KEY_BYTES_MAX};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Template {
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    /// Names of fields and places in lists, joined by dots.
    Field(String),
}

impl Template {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "the template is empty");
        let mut pieces = text.split('{');
        let mut parts = vec![Part::text(pieces.next().unwrap_or_default())?];
        for piece in pieces {
            let (path, rest) = piece.split_once('}').context("a '{' is not closed")?;
            ensure!(path.split('.').all(|name| !name.is_empty()), "{{{path}}} names no field");
            parts.extend([Part::Field(path.into()), Part::text(rest)?]);
        }
        Ok(Self { parts })
    }

    /// `None` if the text is empty.
    pub fn parse_optional(text: &str) -> Result<Option<Self>> {
        (!text.is_empty()).then(|| Self::parse(text)).transpose()
    }

    /// Renders an idempotency key or a coalescing key. A digest stands for one that is too long.
    pub fn key(&self, document: &Value) -> Result<String, String> {
        let key = self.render(document)?;
        let is_short = key.len() <= KEY_BYTES_MAX;
        Ok(if is_short {
            key
        } else {
            BASE64_STANDARD_NO_PAD.encode(digest(&SHA256, key.as_bytes()))
        })
    }

    /// Fills in the fields, each of which must be a string or a number.
    pub fn render(&self, document: &Value) -> Result<String, String> {
        self.fill(|path| field(document, path))
    }

    /// Renders a channel's name. The template's own text decides what kind of channel it is, and
    /// no value can change that.
    pub fn channel(&self, document: &Value, options: &Options) -> Result<ChannelName, String> {
        let name = self.render(document)?;
        let specimen = self.fill(|path| match field(document, path)?.as_str() {
            "" => Err(format!("the field {path:?} is empty")),
            _ => Ok(MEANINGLESS.into()),
        })?;
        if Kind::of(&name, options) != Kind::of(&specimen, options) {
            return Err(format!("{name:?} is not the kind of channel that the template names"));
        }
        Ok(name.into())
    }

    fn fill(&self, value: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
        let piece = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Field(path) => value(path),
        };
        self.parts.iter().map(piece).collect()
    }
}

impl Part {
    fn text(text: &str) -> Result<Self> {
        ensure!(!text.contains('}'), "a '}}' closes nothing");
        Ok(Self::Text(text.into()))
    }
}

fn field(document: &Value, path: &str) -> Result<String, String> {
    let found = path.split('.').fold(document, |value, name| match name.parse::<usize>() {
        Ok(index) if value.is_array() => &value[index],
        _ => &value[name],
    });
    match found {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        Value::Null => Err(format!("the field {path:?} is missing")),
        _ => Err(format!("the field {path:?} is neither a string nor a number")),
    }
}

/// All that a channel's name says about who may subscribe to it.
#[derive(PartialEq)]
enum Kind<'a> {
    /// The rest of the name is the user's id, whatever it holds.
    Personal,
    Shared {
        private: bool,
        namespace: Option<&'a str>,
        user_lists: usize,
        users: usize,
    },
}

impl<'a> Kind<'a> {
    fn of(name: &'a str, options: &Options) -> Self {
        if options.owner(name).is_some() {
            return Self::Personal;
        }
        let marks = &options.channel;
        let list = name.rsplit_once(&marks.user_boundary).map(|(_, list)| list);
        Self::Shared {
            private: name.starts_with(&marks.private_prefix),
            namespace: name.split_once(&marks.namespace_boundary).map(|(namespace, _)| namespace),
            user_lists: name.matches(&marks.user_boundary).count(),
            users: list.map_or(0, |list| list.split(&marks.user_separator).count()),
        }
    }
}

/// Stands for a value that is part of no mark and of no namespace.
const MEANINGLESS: &str = "\u{fffc}";

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::app::config::Config;

    #[test]
    fn fields_are_strings_or_numbers_at_any_depth() {
        let document = json!({"a": {"b": 7}, "to": "{a}", "list": []});
        let render = |text| Template::parse(text).unwrap().render(&document);
        assert_eq!(render("mail:{a.b}/{to}!").unwrap(), "mail:7/{a}!");
        assert_eq!(render("{a.c}").unwrap_err(), "the field \"a.c\" is missing");
        assert!(render("{list}").unwrap_err().contains("\"list\" is neither"));
    }

    #[test]
    fn malformed_templates_are_refused() {
        for text in ["", "{", "}", "{}", "{a.}", "{a{b}}", "{a}}"] {
            assert!(Template::parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_value_cannot_change_the_kind_of_channel() {
        let mut config = Config::default();
        config.client.insecure = true;
        let options = crate::app::Settings::new(config, false).unwrap().core;
        for (text, value, allowed) in [
            ("#{v}", "a:b#c,d", true),
            ("#{v}", "", false),
            ("{v}", "news", true),
            ("{v}", "#ann", false),
            ("{v}", "$news", false),
            ("{v}", "admin:news", false),
            ("{v}:news", "admin", false),
            ("mail:{v}", "a:b,c", true),
            ("mail:{v}", "a#ann", false),
            ("$mail:{v}", "a", true),
            ("mail:box#{v}", "ann", true),
            ("mail:box#{v}", "ann,bob", false),
            ("mail:box#{v}", "ann#bob", false),
        ] {
            let channel = Template::parse(text).unwrap().channel(&json!({"v": value}), &options);
            let expected = allowed.then(|| text.replace("{v}", value).into());
            assert_eq!(channel.ok(), expected, "{text} with {value:?}");
        }
    }
}
