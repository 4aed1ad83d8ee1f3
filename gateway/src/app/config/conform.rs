//! Shaping what was given like the schema.
//!
//! Unknown and unset keys are taken out, and each value is checked and given its key's type, since
//! a variable holds only text.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::catalog::{join, key_of};
use super::review::Review;
use super::{range, text};

type Section = Map<String, Value>;

pub struct Conformer<'a> {
    pub variables: &'a BTreeMap<String, String>,
    pub review: &'a mut Review,
}

impl Conformer<'_> {
    /// Returns `None` where the key is to have its default.
    pub fn conform(&mut self, value: Value, schema: &Value, path: &str) -> Result<Option<Value>> {
        Ok(match (value, schema) {
            (Value::Null, _) => None,
            (Value::String(text), _) if text.is_empty() => None,
            // A section with no keys of its own is a map of the user's.
            (Value::Object(given), Value::Object(known)) if known.is_empty() => {
                let entry = |(name, value)| {
                    let path = format!("{path}[{name:?}]");
                    Ok((name, self.scalar(value, &json!(""), &path).context(path)?))
                };
                Some(Value::Object(given.into_iter().map(entry).collect::<Result<_>>()?))
            }
            (Value::Array(pairs), Value::Object(known)) if known.is_empty() => {
                let map = map_of(pairs).with_context(|| path.to_owned())?;
                self.conform(map.into(), schema, path)?
            }
            (Value::Object(given), Value::Object(keys)) => Some(self.section(given, keys, path)?),
            (_, Value::Object(_)) => {
                self.review.handle_flat_section(path);
                None
            }
            (Value::Array(items), Value::Array(known)) => Some(self.list(items, known, path)?),
            // A secret may hold spaces, and must not fall apart into several weaker ones.
            (one, Value::Array(_)) if key_of(path) == "ingest[].key" => {
                Some(json!([self.scalar(one, &json!(""), path).with_context(|| path.to_owned())?]))
            }
            (Value::String(text), Value::Array(_)) => {
                let text = text::resolve(&text, &key_of(path), self.variables);
                Some(text.with_context(|| path.to_owned())?.split_whitespace().collect())
            }
            (value, _)
                if is_negative(&value)
                    && let Some(meant) = range::meaning_of_negative(&key_of(path)) =>
            {
                Some(meant)
            }
            (value, _) => {
                let value = self.scalar(value, schema, path).with_context(|| path.to_owned())?;
                // Zero stands for the default, except that port 0 is any free port.
                Some(value).filter(|value| path.ends_with("port") || !is_zero(value, schema))
            }
        })
    }

    fn section(&mut self, given: Section, known: &Section, path: &str) -> Result<Value> {
        let mut section = Map::new();
        for (key, value) in given {
            let path = &join(path, &key);
            match known.get(&key) {
                Some(kind) => section.extend(self.conform(value, kind, path)?.map(|it| (key, it))),
                None => self.review.handle_key(path, &value),
            }
        }
        Ok(section.into())
    }

    fn list(&mut self, items: Vec<Value>, known: &[Value], path: &str) -> Result<Value> {
        let schema = &known.first().cloned().unwrap_or_else(|| json!(""));
        let item = |(index, item)| {
            let path = format!("{path}[{index}]");
            match schema.is_object() {
                true => Ok(self.conform(item, schema, &path)?.unwrap_or_default()),
                false => self.scalar(item, schema, &path).context(path),
            }
        };
        items.into_iter().enumerate().map(item).collect()
    }

    /// A value of a type that cannot be converted is left for deserialization to report.
    fn scalar(&self, value: Value, schema: &Value, path: &str) -> Result<Value> {
        let key = &key_of(path);
        let text = match value {
            Value::String(text) => text::resolve(&text, key, self.variables)?,
            Value::Number(number) if schema.is_number() || duration(schema).is_some() => {
                number.to_string()
            }
            // The parser has already dropped any leading zeros, and rounded a long number.
            Value::Number(_) if !schema.is_boolean() => bail!("expected text; put it in quotes"),
            other => return Ok(other),
        };
        if schema.is_number() {
            let number =
                text.trim().parse().map_err(|_| anyhow!("{text:?} is not a whole number"))?;
            range::check_number(key, number)?;
            return Ok(u64::try_from(number)?.into());
        }
        if schema.is_boolean() {
            return match text.trim().to_lowercase().as_str() {
                "true" | "1" | "yes" | "on" => Ok(true.into()),
                "false" | "0" | "no" | "off" => Ok(false.into()),
                _ => bail!("{text:?} is neither true nor false"),
            };
        }
        if duration(schema).is_some() {
            range::check_duration(humantime::parse_duration(&text)?)?;
        }
        Ok(text.into())
    }
}

/// Centrifugo also takes a map as a list of `key` and `value`.
fn map_of(pairs: Vec<Value>) -> Result<Map<String, Value>> {
    let mut map = Map::new();
    for pair in pairs {
        let is_pair = pair.as_object().is_some_and(|pair| pair.len() == 2);
        let (key, value) = (pair["key"].as_str().zip(pair.get("value")))
            .filter(|_| is_pair)
            .context("each item must have a `key` and a `value`, and nothing else")?;
        ensure!(map.insert(key.into(), value.clone()).is_none(), "{key:?} is there twice");
    }
    Ok(map)
}

fn is_negative(value: &Value) -> bool {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    text.strip_prefix('-').is_some_and(|rest| rest.starts_with(|it| ('1'..='9').contains(&it)))
}

fn is_zero(value: &Value, schema: &Value) -> bool {
    value == 0
        || value == ""
        || (duration(schema).is_some() && duration(value).is_some_and(|span| span.is_zero()))
}

fn duration(value: &Value) -> Option<std::time::Duration> {
    humantime::parse_duration(value.as_str()?).ok()
}
