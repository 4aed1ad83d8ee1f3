//! Keys that are given on the command line, such as `--log.level=debug`.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::file;
use super::schema::schema;

/// Keys and their values. A later one wins.
#[derive(Default)]
pub struct Flags(Vec<(String, Value)>);

impl Flags {
    /// Sorts a command line into its keys and all the rest.
    pub fn take_from(arguments: impl Iterator<Item = OsString>) -> (Self, Vec<OsString>) {
        let (mut arguments, mut flags, mut rest) = (arguments.peekable(), Self::default(), vec![]);
        let schema = schema();
        while let Some(argument) = arguments.next_if(|it| it != "--") {
            let flag = argument.to_str().and_then(|it| it.strip_prefix("--")).unwrap_or_default();
            let (key, value) = flag.split_once('=').map_or((flag, None), |(k, v)| (k, Some(v)));
            let kind = kind_of(key, &schema);
            if !key.contains(['.', '_']) && !kind.is_array() {
                rest.push(argument);
                continue;
            }
            let is_switch = kind.is_boolean() || key.ends_with(".enabled");
            let is_value = |next: &OsString| {
                !is_switch && next.to_str().is_some_and(|it| !it.starts_with('-'))
            };
            let next = || arguments.next_if(is_value)?.into_string().ok();
            // Not the text "true", which a secret whose value was left out would become.
            flags.set(key, value.map(String::from).or_else(next).map_or(true.into(), Value::from));
        }
        rest.extend(arguments);
        (flags, rest)
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.0.push((key.into(), value));
    }

    pub fn first_key(&self) -> Option<&str> {
        self.0.first().map(|(key, _)| key.as_str())
    }

    /// Writes the keys into `tree`, where they are judged like a file's.
    pub(super) fn overlay(&self, tree: &mut Value, schema: &Value) -> Result<()> {
        for (key, value) in &self.0 {
            // A shell's variable that is not set would otherwise undo what the file says.
            ensure!(value != "", "the flag --{key} has an empty value");
            let kind = kind_of(key, schema);
            let value = match value.as_str() {
                Some(text) if file::is_structure(text, kind) => {
                    file::json(text).with_context(|| format!("--{key} is not valid JSON"))?
                }
                _ => value.clone(),
            };
            let place = key.split('.').try_fold(&mut *tree, |section, name| {
                if section.is_null() {
                    *section = json!({});
                }
                Some(section.as_object_mut()?.entry(name).or_insert(Value::Null))
            });
            *place.with_context(|| format!("the flag --{key} names no key"))? = value;
        }
        Ok(())
    }
}

/// The key's default, or null if there is no such key.
fn kind_of<'a>(key: &str, schema: &'a Value) -> &'a Value {
    key.split('.').fold(schema, |section, name| &section[name])
}
