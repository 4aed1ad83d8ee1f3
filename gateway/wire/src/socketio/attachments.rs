//! Binary values among an event's arguments.
//!
//! Payloads and webhooks are JSON, so there such a value is `{"$binary":"BASE64"}`. Socket.IO sends
//! it as a packet of its own, and leaves a placeholder in the JSON. Both forms have quotes that are
//! not escaped, so neither can be found inside a string.

use std::borrow::Cow;
use std::sync::LazyLock;

use doorbell_core::Payload;
use doorbell_core::json::payload::or_base64;
use regex::{Captures, Regex};

pub const BINARY_KEY: &str = "$binary";

/// Puts a placeholder for each binary value, and returns those values in base64.
pub fn take(json: &str) -> (Cow<'_, str>, Vec<String>) {
    static VALUE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"\{\s*"\$binary"\s*:\s*"((?:[A-Za-z0-9+/=]|\\/)*)"\s*\}"#)
            .expect("it is valid")
    });
    let mut taken = Vec::new();
    let json = VALUE.replace_all(json, |found: &Captures| {
        // PHP escapes each slash.
        let base64 = found[1].replace('\\', "");
        if !is_base64(&base64) {
            return found[0].to_owned();
        }
        taken.push(base64);
        format!(r#"{{"_placeholder":true,"num":{}}}"#, taken.len() - 1)
    });
    (json, taken)
}

/// Puts each attachment in the place of its placeholder. `None` unless each is used exactly once.
pub fn put_back<'a>(json: &'a str, attachments: &[&str]) -> Option<Cow<'a, str>> {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"\{\s*"_placeholder"\s*:\s*true\s*,\s*"num"\s*:\s*([0-9]+)\s*\}"#;
        Regex::new(pattern).expect("it is valid")
    });
    if attachments.is_empty() {
        return Some(json.into());
    }
    let mut unused: Vec<_> =
        attachments.iter().map(|it| Some(it).filter(|it| is_base64(it))).collect();
    let mut placed = Some(0);
    let json = PLACEHOLDER.replace_all(json, |found: &Captures| {
        let base64 = found[1].parse().ok().and_then(|index: usize| unused.get_mut(index)?.take());
        placed = placed.zip(base64).map(|(count, _)| count + 1);
        format!(r#"{{"{BINARY_KEY}":"{}"}}"#, base64.unwrap_or(&""))
    });
    (placed == Some(attachments.len())).then_some(json)
}

fn is_base64(text: &str) -> bool {
    !text.contains(['\r', '\n']) && or_base64(&Payload::new(), text).is_ok()
}
