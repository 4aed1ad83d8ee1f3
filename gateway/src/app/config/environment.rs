//! `DOORBELL_*` and `CENTRIFUGO_*` variables.
//!
//! Keys hold underscores, so a variable's name cannot be split into a path. The schema is walked
//! instead, and each key's name is looked up.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::catalog::flat;
use super::review::Review;

/// A variable that sets no key.
pub struct Unused {
    pub name: String,
    /// The name in flat form, without its prefix and with `[]` for the name of a list's item.
    pub key: String,
    pub value: String,
}

/// Writes the variables into `tree`, and hands `review` those that name no key.
pub fn overlay(
    tree: &mut Value,
    schema: &Value,
    variables: &BTreeMap<String, String>,
    review: &mut Review,
) -> Result<()> {
    // They are sorted, so where both prefixes set a key, ours comes later and wins.
    let for_keys = variables.iter().filter(|(name, _)| !is_for_placeholders(name));
    let unused = for_keys.filter_map(|(name, value)| {
        Some((
            unprefixed(name).filter(|key| key.starts_with('_'))?,
            (name.as_str(), value.as_str()),
        ))
    });
    let mut overlay =
        Overlay { unused: unused.collect(), used: BTreeSet::new(), items: Vec::new() };
    overlay.apply(tree, schema, "")?;
    for (key, &(name, value)) in &overlay.unused {
        let variable = Unused { name: name.into(), key: overlay.key_of(key), value: value.into() };
        review.handle_variable(&variable, |key| overlay.used.contains(key));
    }
    Ok(())
}

/// Whether `${name}` may stand for this variable in a text.
pub fn is_for_placeholders(name: &str) -> bool {
    unprefixed(name).is_some_and(|key| key.starts_with("_VAR_"))
}

pub fn unprefixed(name: &str) -> Option<&str> {
    name.strip_prefix("DOORBELL").or_else(|| name.strip_prefix("CENTRIFUGO"))
}

struct Overlay<'a> {
    /// Names and values, by name without the prefix.
    unused: BTreeMap<&'a str, (&'a str, &'a str)>,
    /// The keys that variables have set, in flat form.
    used: BTreeSet<String>,
    /// How the variables of each named item begin, and how those of its list do.
    items: Vec<(String, String)>,
}

impl Overlay<'_> {
    fn apply(&mut self, value: &mut Value, schema: &Value, name: &str) -> Result<()> {
        if let Some(known) = schema.as_object().filter(|known| !known.is_empty()) {
            if value.is_null() || value == "" {
                *value = json!({});
            }
            // A value of the wrong type is reported later, with its path.
            let mut stand_in = Default::default();
            let section = value.as_object_mut().unwrap_or(&mut stand_in);
            for (key, schema) in known {
                self.apply(section.entry(key).or_insert(Value::Null), schema, &join(name, key))?;
            }
            return Ok(());
        }

        let item_schema = schema.get(0).filter(|item| item.is_object());
        if let Some((variable, text)) = self.unused.remove(name) {
            self.used.insert(flat(&name[1..]));
            *value = if super::file::is_structure(text, schema) {
                super::file::json(text).with_context(|| format!("{variable} is not valid JSON"))?
            } else if item_schema.is_some() {
                text.split_whitespace().map(|name| json!({ "name": name })).collect()
            } else {
                text.into()
            };
        }
        // An item of a named list takes its options from variables under its own name.
        if let (Some(items), Some(schema)) = (value.as_array_mut(), item_schema) {
            for item in items {
                if let Some(item_name) = item["name"].as_str() {
                    let start = join(name, item_name);
                    self.apply(item, schema, &start)?;
                    self.items.push((format!("{start}_"), name.to_owned()));
                }
            }
        }
        Ok(())
    }

    /// See [`Unused::key`].
    fn key_of(&self, name: &str) -> String {
        let in_item = self.items.iter().filter_map(|(start, list)| {
            name.strip_prefix(start).map(|rest| (rest.len(), format!("{list}[]_{rest}")))
        });
        flat(&in_item.min().map_or(name.to_owned(), |(_, name)| name)[1..])
    }
}

fn join(name: &str, key: &str) -> String {
    format!("{name}_{}", flat(key).to_uppercase())
}
