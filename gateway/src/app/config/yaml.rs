//! YAML, with its numbers kept as the text that was typed.
//!
//! Only the key knows whether `00417733` is a number or a secret, so the conversion is left to it.

use anyhow::{Result, bail, ensure};
use serde_json::{Map, Value, json};
use yaml_rust2::parser::{MarkedEventReceiver, Parser};
use yaml_rust2::scanner::{Marker, TScalarStyle};
use yaml_rust2::{Event, Yaml, YamlLoader};

pub fn parse(text: &str) -> Result<Value> {
    // The loader reports its errors, such as a repeated key, only when it runs the parser itself.
    YamlLoader::load_from_str(text)?;
    let mut reader = Reader::default();
    Parser::new_from_str(text).load(&mut reader, true)?;
    if let Some(line) = reader.tagged_line {
        bail!("line {line} has a tag, which is not expanded; quote a value that begins with '!'");
    }
    match reader.loader.documents() {
        [] | [Yaml::Null | Yaml::BadValue] => Ok(json!({})),
        [document @ Yaml::Hash(_)] => convert(document),
        [_] => bail!("expected keys, each followed by a colon"),
        _ => bail!("it holds more than one YAML document"),
    }
}

#[derive(Default)]
struct Reader {
    loader: YamlLoader,
    /// Where a tag such as `!env` stands. The loader would take the name after it for the value.
    tagged_line: Option<usize>,
}

impl MarkedEventReceiver for Reader {
    fn on_event(&mut self, mut event: Event, mark: Marker) {
        if let Event::Scalar(text, style, _, tag) = &mut event {
            if tag.as_ref().is_some_and(|tag| tag.handle != "tag:yaml.org,2002:") {
                self.tagged_line.get_or_insert(mark.line());
            }
            if matches!(Yaml::from_str(text), Yaml::Integer(_)) {
                *style = TScalarStyle::SingleQuoted;
            }
        }
        self.loader.on_event(event, mark);
    }
}

fn convert(yaml: &Yaml) -> Result<Value> {
    Ok(match yaml {
        Yaml::String(text) | Yaml::Real(text) => text.as_str().into(),
        Yaml::Integer(number) => number.to_string().into(),
        Yaml::Boolean(flag) => (*flag).into(),
        Yaml::Array(items) => items.iter().map(convert).collect::<Result<_>>()?,
        Yaml::Hash(entries) => {
            let mut section = Map::new();
            for (key, value) in entries {
                let is_text = !key.is_hash() && !key.is_array();
                ensure!(is_text, "a key is not text; is a `{{{{ }}}}` left in?");
                let key = convert(key)?;
                section.insert(key.as_str().map_or(key.to_string(), Into::into), convert(value)?);
            }
            merge(section)?.into()
        }
        Yaml::Null => Value::Null,
        Yaml::Alias(_) | Yaml::BadValue => {
            bail!("a value does not fit its tag, or is its own alias")
        }
    })
}

/// Applies the merge key, `<<`. A section's own keys win, and then those that are merged first.
fn merge(mut section: Map<String, Value>) -> Result<Map<String, Value>> {
    let sources = match section.remove("<<") {
        Some(Value::Array(sources)) => sources,
        source => source.into_iter().collect(),
    };
    for source in sources {
        let Value::Object(keys) = source else { bail!("`<<` takes a section, or a list of them") };
        keys.into_iter().for_each(|(key, value)| _ = section.entry(key).or_insert(value));
    }
    Ok(section)
}
