//! docs/keys.md, and the tests that hold it to the code.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::{MEANINGS, Meaning, is_unset, matches};
use crate::app::config::catalog::keys;
use crate::app::config::schema::schema;

#[test]
fn the_page_is_what_the_code_says() {
    let (path, page) = (concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/keys.md"), page());
    if std::env::var_os("WRITE_KEYS").is_some() {
        fs::write(path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "run this test with WRITE_KEYS=1");
}

#[test]
fn every_key_has_a_meaning_and_every_meaning_has_a_key() {
    let schema = schema();
    let meaning = |key: &String| Meaning::of(key).unwrap_or_else(|| panic!("{key} has no meaning"));
    let used: BTreeSet<_> = keys(&schema).keys().map(|key| meaning(key).patterns).collect();
    for line in MEANINGS.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        assert!(used.contains(Meaning::parse(line).patterns), "no key takes: {line}");
    }
}

fn page() -> String {
    let (schema, mut page) = (schema(), String::from(INTRODUCTION));
    let mut left: Vec<_> = keys(&schema).into_iter().collect();
    for heading in MEANINGS.lines().filter_map(|line| line.strip_prefix("## ")) {
        let [title, patterns, introduction] = heading.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("a heading has three parts: {heading}");
        };
        page += &format!("\n## {title}\n\n{introduction}\n\n");
        page += "| Key | Type | Default | Meaning |\n|---|---|---|---|\n";
        let of_section = left.extract_if(.., |(key, _)| matches(patterns, key));
        page.extend(of_section.map(|(key, value)| row(&key, value)));
    }
    page
}

fn row(key: &str, value: &Value) -> String {
    let Meaning { text, default, choices, .. } = Meaning::of(key).unwrap();
    let choices =
        choices.split_whitespace().map(|it| format!("`{it}`")).collect::<Vec<_>>().join(", ");
    let kind = match value {
        Value::Bool(_) => "boolean".into(),
        Value::Number(_) => "number".into(),
        Value::Object(_) => "map".into(),
        Value::Array(_) if value[0].is_object() => "list of sections".into(),
        Value::Array(_) if choices.is_empty() => "list".into(),
        Value::Array(_) => format!("list of {choices}"),
        Value::String(text) if humantime::parse_duration(text).is_ok() => "duration".into(),
        _ if choices.is_empty() => "text".into(),
        _ => choices,
    };
    let default = match value {
        _ if !default.is_empty() => default.into(),
        _ if is_unset(value) => "none".into(),
        Value::String(text) => format!("`{text}`"),
        Value::Number(number) => with_unit(number.as_u64().unwrap()),
        _ => format!("`{value}`"),
    };
    format!("| `{key}` | {kind} | {default} | {text} |\n")
}

fn with_unit(number: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|&(bits, _)| number.trailing_zeros() >= bits) {
        Some((bits, unit)) => format!("`{number}` ({} {unit})", number >> bits),
        None => format!("`{number}`"),
    }
}

const INTRODUCTION: &str = "\
<!-- A test writes this page from the code and from gateway/src/app/config/reference/meanings.txt. -->

# Every key

[Configuration](configuration.md) says how to set a key in a file, a variable or a flag. In a name here, a dot
leads into a section, and `[]` stands for an item of a list. So `channel.namespaces[].history_size` is written:

```toml
[[channel.namespaces]]
name = \"mail\"
history_size = 100
history_ttl = \"1h\"
```

A default of \"none\" means that the feature is off, or that there is no limit.
";
