//! `DOORBELL_*` and `CENTRIFUGO_*` variables.
//!
//! Keys hold underscores, so a variable's name cannot be split into a path. The schema is walked
//! instead, and each key's name is looked up.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::ignored::{Ignored, is_essential};
use super::load::nearest;

/// Writes the variables into `tree`, and returns those that name no key.
pub fn overlay(
    tree: &mut Value,
    schema: &Value,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<Vec<Ignored>> {
    let mut variables: Vec<_> =
        variables.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    // Sorted, so that where both prefixes set a key, ours comes later and wins.
    variables.sort();
    let unused = variables.into_iter().filter_map(|(name, value)| {
        let key = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        key.starts_with('_').then(|| (key.to_owned(), Variable { name: name.clone(), value }))
    });
    let mut overlay = Overlay { unused: unused.collect(), known: Vec::new() };
    overlay.apply(tree, schema, "")?;

    substitute(tree, &overlay.unused)?;

    let ignore = |(key, variable): (&String, &Variable)| Ignored {
        name: variable.name.clone(),
        nearest: format!("DOORBELL{}", nearest(key, overlay.known.iter()).unwrap_or_default()),
        essential: is_essential(key, &variable.value.as_str().into()),
    };
    Ok(overlay
        .unused
        .iter()
        .filter(|(key, _)| !key.starts_with(USER_VARIABLES))
        .map(ignore)
        .collect())
}

/// Replaces `${DOORBELL_VAR_NAME}` in any text with that variable.
fn substitute(value: &mut Value, variables: &BTreeMap<String, Variable>) -> Result<()> {
    match value {
        Value::Object(section) => {
            section.values_mut().try_for_each(|value| substitute(value, variables))
        }
        Value::Array(items) => items.iter_mut().try_for_each(|value| substitute(value, variables)),
        Value::String(text) => {
            for (_, Variable { name, value }) in
                variables.iter().filter(|(key, _)| key.starts_with(USER_VARIABLES))
            {
                *text = text.replace(&format!("${{{name}}}"), value);
            }
            // Left as it is, the placeholder could become a secret that anyone can guess.
            let is_ours = |name: &&str| {
                PREFIXES.iter().any(|prefix| name.starts_with(&format!("{prefix}{USER_VARIABLES}")))
            };
            let mut names =
                text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
            match names.find(is_ours) {
                Some(name) => bail!("the variable {name:?} is used, but is empty or not set"),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

struct Overlay {
    /// By name without the prefix.
    unused: BTreeMap<String, Variable>,
    known: Vec<String>,
}

struct Variable {
    name: String,
    value: String,
}

impl Overlay {
    fn apply(&mut self, value: &mut Value, schema: &Value, name: &str) -> Result<()> {
        if let Some(known) = schema.as_object().filter(|known| !known.is_empty()) {
            if value.is_null() {
                *value = json!({});
            }
            // A value of the wrong type is reported later, with its path.
            let Some(section) = value.as_object_mut() else { return Ok(()) };
            for (key, schema) in known {
                self.apply(section.entry(key).or_insert(Value::Null), schema, &join(name, key))?;
            }
            return Ok(());
        }

        self.known.push(name.to_owned());
        let item_schema = schema.get(0).filter(|item| item.is_object());
        if let Some(Variable { name, value: text }) = self.unused.remove(name) {
            let structured = schema.is_object() || schema.is_array();
            *value = if structured && text.trim_start().starts_with(['[', '{']) {
                serde_json::from_str(&text).with_context(|| format!("{name} is not valid JSON"))?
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
                    let name = join(name, item_name);
                    self.apply(item, schema, &name)?;
                }
            }
        }
        Ok(())
    }
}

fn join(name: &str, key: &str) -> String {
    format!("{name}_{}", key.to_uppercase().replace(['-', '.'], "_"))
}

const PREFIXES: [&str; 2] = ["CENTRIFUGO", "DOORBELL"];
const USER_VARIABLES: &str = "_VAR_";
