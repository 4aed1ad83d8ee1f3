//! Text values: placeholders, and what the tools that carry a secret can do to it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use doorbell_core::options::Secret;
use regex::Regex;
use wildmatch::WildMatch;

use super::environment::is_for_placeholders;

/// The text that `key` is to have, when it was given as `text`.
pub fn resolve(text: &str, key: &str, variables: &BTreeMap<String, String>) -> Result<String> {
    let text = expand(text, key, variables)?;
    ensure!(
        text != Secret::HIDDEN,
        "{text} is what `check --print` shows for a secret; put the real value in its place"
    );
    if is_pem(&text) {
        return Ok(text);
    }
    if is_among(ANY_CASE, key) {
        return Ok(text.trim().to_lowercase());
    }
    if !is_among(SHARED_SECRETS, key) {
        return Ok(text.trim_matches(LINE_ENDS).to_owned());
    }
    // Whoever shares the secret may or may not have the same stray bytes, so we cannot drop them.
    ensure!(
        text.trim() == text,
        "it has a line end or a space at its start or end; remove that wherever the secret is \
         used (`echo` adds a line end, and `printf %s` does not)"
    );
    ensure!(
        !text.contains(char::REPLACEMENT_CHARACTER),
        "it is not UTF-8 text; use a secret such as `openssl rand -hex 32` prints"
    );
    Ok(text)
}

/// Replaces each `${DOORBELL_VAR_NAME}`, and refuses placeholders that were meant for another tool.
/// Left as it is, one of those could become a secret that anyone can guess.
fn expand(text: &str, key: &str, variables: &BTreeMap<String, String>) -> Result<String> {
    let (mut expanded, mut end) = (String::new(), 0);
    for found in PLACEHOLDER.captures_iter(text) {
        let mut groups = found.iter().flatten();
        let (whole, name) = groups.next().zip(groups.next()).expect("every form has a name");
        let name = name.as_str();
        if !is_for_placeholders(name) || whole.as_str() != format!("${{{name}}}") {
            if is_among(TEMPLATES, key) && !is_for_placeholders(name) {
                continue;
            }
            bail!(
                "nothing has replaced the placeholder {name:?}; Doorbell expands only the form \
                 ${{DOORBELL_VAR_NAME}}, to the variable of that name"
            );
        }
        let value = variables.get(name);
        let value = value
            .ok_or_else(|| anyhow!("the variable {name:?} is used, but is empty or not set"))?;
        ensure!(
            whole.len() == text.len() || is_pem(value) || !value.contains(LINE_ENDS),
            "the variable {name:?} has a line end, which would fall inside the value"
        );
        expanded.extend([&text[end..whole.start()], value]);
        end = whole.end();
    }
    Ok(expanded + &text[end..])
}

fn is_pem(text: &str) -> bool {
    text.contains("-----BEGIN")
}

fn is_among(patterns: &[&str], key: &str) -> bool {
    patterns.iter().any(|pattern| WildMatch::new(pattern).matches(key))
}

/// The forms of shells and Compose, Kubernetes, Windows, and Helm and Jinja. Those that a random
/// password or a JWKS URL could hold count only as a whole value.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\$\{+ *([A-Za-z_][A-Za-z0-9_.]*)(?:[-:?=+ ][^}]*)?\}",
        r"\$\(([A-Z_][A-Z0-9_]+)\)",
        r"^\$([A-Z_][A-Z0-9_]+)$",
        r"^%([A-Z_][A-Z0-9_]+)%$",
        r"^\{\{-? *([A-Za-z0-9_.]+).*\}\}$",
    ];
    Regex::new(&forms.join("|")).expect("the forms are valid")
});

/// Keys whose value another program must have, byte for byte.
const SHARED_SECRETS: &[&str] =
    &["*.key", "*.key[]", "*secret_key", "*.ticket_keys[]", "*password", "*.token"];
/// Keys in which `${user}` is a `$` and then a field of the event.
const TEMPLATES: &[&str] =
    &["*.channel", "*.idempotency_key", "*.coalesce_key", "*.coalesce_version"];
/// Keys whose value is one of a few words.
const ANY_CASE: &[&str] = &["log.*", "engine.type"];
const LINE_ENDS: [char; 2] = ['\r', '\n'];
