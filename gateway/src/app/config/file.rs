//! From a TOML, YAML or JSON file to a tree of values.

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use config::FileFormat;
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use doorbell_core::options::MIB;

use super::yaml;

pub fn read(path: &Path) -> Result<Value> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let parse = match extension.to_str() {
        Some("toml") => |text: &str| tree(text, FileFormat::Toml),
        Some("yaml" | "yml") => {
            |text: &str| tree(&yaml::parse(text)?.to_string(), FileFormat::Json)
        }
        Some("json") => |text: &str| tree(&json(text)?.to_string(), FileFormat::Json),
        _ => bail!("the name must end in .toml, .yaml or .json"),
    };
    let mut text = String::new();
    File::open(path)?.take(FILE_BYTES_MAX as u64 + 1).read_to_string(&mut text)?;
    ensure!(text.len() <= FILE_BYTES_MAX, "it is larger than {FILE_BYTES_MAX} bytes");
    parse(text.trim_start_matches('\u{feff}'))
}

/// Whether the text of a variable or a flag is JSON, given the default of its key.
pub fn is_structure(text: &str, default: &Value) -> bool {
    (default.is_object() || default.is_array()) && text.trim_start().starts_with(['[', '{'])
}

/// Parses JSON, and refuses a repeated key as TOML and YAML do. The second `"client"` of a file would
/// otherwise erase the first.
pub fn json(text: &str) -> Result<Value> {
    serde_json::from_str::<UniqueKeys>(text)?;
    Ok(serde_json::from_str(text)?)
}

/// This also nests a key that is written as a path at the top of a file: `"http_server.port": 80`.
fn tree(text: &str, format: FileFormat) -> Result<Value> {
    let source = config::File::from_str(text, format);
    let parsed = config::Config::builder().add_source(source).build().map_err(|error| {
        // A TOML error quotes the faulty line in a gutter, and that line may hold a secret.
        let report = error.to_string();
        let is_quote = |line: &str| {
            line.trim_start().trim_start_matches(char::is_numeric).trim_start().starts_with('|')
        };
        anyhow!(report.lines().filter(|line| !is_quote(line)).collect::<Vec<_>>().join(": "))
    })?;
    Ok(parsed.try_deserialize()?)
}

/// Any JSON value in which no object has a key twice.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($type:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some(key) = map.next_key::<String>()? {
            if let Some(key) = keys.replace(key) {
                return Err(de::Error::custom(format!("the key {key:?} is there twice")));
            }
            map.next_value::<Self>()?;
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    accept! {
        visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64),
        visit_str(&str)
    }
}

const FILE_BYTES_MAX: usize = 4 * MIB;
