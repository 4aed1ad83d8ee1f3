//! From a file, the environment and flags to a [`Config`].

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::json;

use super::conform::Conformer;
use super::review::Review;
use super::schema::schema;
use super::{Config, Flags, dotenv, environment, file};

/// A configuration, and the keys and variables that were ignored on the way to it.
pub struct Loaded {
    pub config: Config,
    ignored: Vec<String>,
}

impl Loaded {
    /// All that the operator should be told, though the node can run.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.ignored.iter().cloned().chain(self.config.advice())
    }
}

/// Reads the file at `path`, if any, and lays `variables` and then `flags` over it.
pub fn load(
    path: Option<&Path>,
    variables: impl IntoIterator<Item = (String, String)>,
    flags: &Flags,
) -> Result<Loaded> {
    let read = |path: &Path| file::read(path).context(format!("cannot read {}", path.display()));
    let mut tree = path.map_or(Ok(json!({})), read)?;
    let variables: &BTreeMap<_, _> =
        &variables.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    let schema = schema();
    let mut review = Review::new(&schema);
    environment::overlay(&mut tree, &schema, variables, &mut review)?;
    flags.overlay(&mut tree, &schema)?;
    let tree = Conformer { variables, review: &mut review }.conform(tree, &schema, "")?;
    let mut ignored = review.finish()?;
    ignored.extend(dotenv::unread(variables));
    let config = serde_path_to_error::deserialize(tree.unwrap_or_default())
        .map_err(|error| anyhow!("{}: {}", error.path(), error.inner()))?;
    Ok(Loaded { config, ignored })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use doorbell_core::options::Secret;

    use super::*;
    use crate::app::config::catalog::{Catalog, flat};
    use crate::app::config::environment::Unused;

    fn load_text(name: &str, text: &str, variables: &[(&str, &str)]) -> Result<Loaded> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(name);
        std::fs::write(&path, text)?;
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        load(Some(&path), variables, &Flags::default())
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
    fn every_default_is_within_its_range() {
        let text = serde_json::to_string(&schema()).unwrap().replace(Secret::HIDDEN, "a secret");
        assert!(load_text("a.json", &text, &[]).unwrap().ignored.is_empty());
    }

    #[test]
    fn every_key_of_centrifugo_is_known_in_a_file_and_as_a_variable() {
        let schema = schema();
        let (catalog, mut review) = (Catalog::new(&schema), Review::new(&schema));
        let keys = include_str!("centrifugo_keys.txt").lines().skip(1);
        for key in keys.filter(|key| !catalog.is_ours(key)) {
            review.handle_key(&key.replace("[]", "[0]"), &json!(false));
            let value = if key.ends_with("subscription_type") { "stream" } else { "0" };
            let variable = Unused { name: key.into(), key: flat(key), value: value.into() };
            review.handle_variable(&variable, |_| false);
        }
        let warnings = review.finish().unwrap();
        assert!(warnings.iter().all(|warning| warning.contains("unsupported key")));
    }

    #[test]
    fn a_syntax_error_gives_the_line_but_not_what_is_on_it() {
        let error = load_text("a.toml", "[http_api]\nkey = hunter2\n", &[]).err().unwrap();
        let report = format!("{error:#}");
        assert!(report.contains("line 2") && !report.contains("hunter2"), "{report}");
    }
}
