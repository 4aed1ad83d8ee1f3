//! Every key with its type, default and meaning: as a JSON Schema for editors, and as docs/keys.md.
//!
//! Names, types and defaults come from the code, and the meanings from `meanings.txt`.

#[cfg(test)]
mod page;

use regex::Regex;
use serde_json::{Map, Value, json};
use wildmatch::WildMatch;

use super::catalog::join;
use super::schema::schema;

/// What `meanings.txt` says of some keys.
#[derive(Clone, Copy)]
struct Meaning {
    patterns: &'static str,
    text: &'static str,
    /// In words. Empty if the value in the code says it all.
    default: &'static str,
    choices: &'static str,
}

pub fn json_schema() -> Value {
    let mut root = describe("", &schema());
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "Doorbell's configuration".into();
    root
}

fn describe(key: &str, value: &Value) -> Value {
    if let Some(section) = value.as_object().filter(|section| !section.is_empty()) {
        let member =
            |(name, value): (&String, _)| (name.clone(), describe(&join(key, name), value));
        let properties: Map<_, _> = section.iter().map(member).collect();
        return json!({"type": "object", "properties": properties, "additionalProperties": false});
    }
    let meaning = Meaning::of(key).expect("a test sees that every key has a meaning");
    let choices: Vec<_> = meaning.choices.split_whitespace().collect();
    let text = json!({"type": "string", "examples": choices});
    let mut described = match value {
        Value::Bool(_) => json!({"type": "boolean"}),
        Value::Number(_) => json!({"type": "integer"}),
        Value::Object(_) => json!({"type": ["object", "array"]}),
        Value::Array(items) if value[0].is_object() => {
            json!({"type": "array", "items": describe(&format!("{key}[]"), &items[0])})
        }
        Value::Array(_) => json!({"type": ["array", "string"], "items": text}),
        _ => text,
    };
    let links = Regex::new(r"\[([^\]]+)\]\([^)]+\)").expect("the pattern is well formed");
    let mut description = format!("{}.", links.replace_all(meaning.text, "$1"));
    match meaning.default {
        "" if is_unset(value) => {}
        "" => described["default"] = value.clone(),
        default => description += &format!(" Default: {default}."),
    }
    described["description"] = description.into();
    described
}

/// Whether a value of the schema stands for no value at all. Its lists of sections have one sample.
fn is_unset(value: &Value) -> bool {
    [json!(""), json!("0s"), json!(0), json!([]), json!({})].contains(value) || value[0].is_object()
}

impl Meaning {
    fn of(key: &str) -> Option<Self> {
        let lines = MEANINGS.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.map(Self::parse).find(|meaning| matches(meaning.patterns, key))
    }

    fn parse(line: &'static str) -> Self {
        let mut cells = line.split('|').map(str::trim);
        let [patterns, text, default, choices] = [(); 4].map(|()| cells.next().unwrap_or_default());
        Self { patterns, text, default, choices }
    }
}

fn matches(patterns: &str, key: &str) -> bool {
    patterns.split_whitespace().any(|pattern| WildMatch::new(pattern).matches(key))
}

const MEANINGS: &str = include_str!("meanings.txt");
