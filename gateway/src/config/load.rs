//! From a file and the environment to a [`Config`].

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use config::FileFormat;
use serde_json::{Map, Value, json};

use super::ignored::Ignored;
use super::schema::schema;
use super::{Config, MIB, environment};

/// A configuration, and what was ignored on the way to it.
pub struct Loaded {
    pub config: Config,
    pub ignored: Vec<Ignored>,
}

/// Reads `file`, if any, and lays `variables` over it.
pub fn load(
    file: Option<&Path>,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<Loaded> {
    let mut tree = match file {
        Some(path) => read(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => json!({}),
    };
    let schema = schema();
    let mut ignored = environment::overlay(&mut tree, &schema, variables)?;
    conform(&mut tree, &schema, "", &mut ignored)?;
    let config = serde_path_to_error::deserialize(tree)
        .map_err(|error| anyhow!("{}: {}", error.path(), error.inner()))?;
    Ok(Loaded { config, ignored })
}

fn read(path: &Path) -> Result<Value> {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let format = match extension.to_str() {
        Some("toml") => FileFormat::Toml,
        Some("yaml" | "yml") => FileFormat::Yaml,
        Some("json") => FileFormat::Json,
        _ => bail!("the name must end in .toml, .yaml or .json"),
    };
    let mut text = String::new();
    File::open(path)?.take(FILE_BYTES_MAX as u64 + 1).read_to_string(&mut text)?;
    ensure!(text.len() <= FILE_BYTES_MAX, "it is larger than {FILE_BYTES_MAX} bytes");
    let source = config::File::from_str(text.trim_start_matches('\u{feff}'), format);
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

/// Shapes `value` like `schema`: drops unknown and unset keys, and converts scalars that a
/// variable or a loosely typed format gave as another type.
fn conform(
    value: &mut Value,
    schema: &Value,
    path: &str,
    ignored: &mut Vec<Ignored>,
) -> Result<()> {
    match (&mut *value, schema) {
        // A section with no keys of its own is a map of the user's.
        (Value::Object(_), Value::Object(known)) if known.is_empty() => {}
        (Value::Object(given), Value::Object(known)) => {
            conform_section(given, known, path, ignored)?
        }
        (_, Value::Object(_)) => bail!("{path}: expected a section of keys"),
        (Value::Array(items), Value::Array(known)) => {
            for (index, item) in items.iter_mut().enumerate() {
                let schema = known.first().cloned().unwrap_or_else(|| json!(""));
                conform(item, &schema, &format!("{path}[{index}]"), ignored)?;
            }
        }
        (Value::String(text), Value::Array(_)) => *value = text.split_whitespace().collect(),
        (Value::String(text), Value::Number(_)) => {
            let number = text.trim().parse::<i64>();
            *value = number.map_err(|_| anyhow!("{path}: {text:?} is not a whole number"))?.into();
        }
        (Value::String(text), Value::Bool(_)) => {
            *value = Value::Bool(match text.trim().to_lowercase().as_str() {
                "true" | "1" | "yes" | "on" => true,
                "false" | "0" | "no" | "off" => false,
                _ => bail!("{path}: {text:?} is neither true nor false"),
            });
        }
        (Value::Number(number), Value::String(_)) => *value = number.to_string().into(),
        _ => {}
    }
    Ok(())
}

fn conform_section(
    given: &mut Map<String, Value>,
    known: &Map<String, Value>,
    path: &str,
    ignored: &mut Vec<Ignored>,
) -> Result<()> {
    let path_of =
        |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    for (key, mut value) in std::mem::take(given) {
        if value.is_null() || value == "" {
            continue;
        }
        let Some(schema) = known.get(&key) else {
            let nearest = nearest(&key, known.keys()).map(path_of).unwrap_or_default();
            Ignored::all(path_of(&key), &value, &nearest, ignored);
            continue;
        };
        conform(&mut value, schema, &path_of(&key), ignored)?;
        // Zero stands for the default, except that port 0 is any free port.
        if key.ends_with("port") || !is_zero(&value, schema) {
            given.insert(key, value);
        }
    }
    Ok(())
}

fn is_zero(value: &Value, schema: &Value) -> bool {
    let duration = |value: &Value| humantime::parse_duration(value.as_str()?).ok();
    value == 0 || (duration(schema).is_some() && duration(value).is_some_and(|span| span.is_zero()))
}

pub(super) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Option<&'a str> {
    known.min_by_key(|candidate| strsim::damerau_levenshtein(name, candidate)).map(String::as_str)
}

const FILE_BYTES_MAX: usize = 4 * MIB;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn load_text(name: &str, text: &str, variables: &[(&str, &str)]) -> Result<Loaded> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(name);
        std::fs::write(&path, text)?;
        load(Some(&path), variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn zero_and_empty_values_mean_the_default() {
        let text =
            r#"{"client": {"channel_limit": 0, "ping_interval": "0s"}, "bus": {"subject": ""}}"#;
        assert_eq!(load_text("a.json", text, &[]).unwrap().config, Config::default());
    }

    #[test]
    fn variables_beat_the_file_and_our_own_prefix_beats_the_other() {
        let variables = [
            ("CENTRIFUGO_HTTP_SERVER_PORT", "2"),
            ("DOORBELL_HTTP_SERVER_PORT", "3"),
            ("CENTRIFUGO_CLIENT_PONG_TIMEOUT", "1s"),
            ("DOORBELL_CLIENT_ALLOWED_ORIGINS", "https://a.example https://b.example"),
            ("DOORBELL_HTTP_API_KEY", "007"),
            ("DOORBELL_BUS_SUBJECT", ""),
        ];
        let text = "http_server:\n  port: 1\nbus:\n  subject: kept\n";
        let Loaded { config, ignored } = load_text("a.yaml", text, &variables).unwrap();
        assert!(ignored.is_empty());
        assert_eq!(
            (config.http_server.port, config.client.pong_timeout),
            (3, Duration::from_secs(1))
        );
        assert_eq!(config.client.allowed_origins, ["https://a.example", "https://b.example"]);
        assert_eq!((config.http_api.key.expose(), config.bus.subject.as_str()), ("007", "kept"));
    }

    #[test]
    fn a_syntax_error_gives_the_line_but_not_what_is_on_it() {
        let error = load_text("a.toml", "[http_api]\nkey = hunter2\n", &[]).err().unwrap();
        let report = format!("{error:#}");
        assert!(report.contains("line 2") && !report.contains("hunter2"), "{report}");
    }
}
