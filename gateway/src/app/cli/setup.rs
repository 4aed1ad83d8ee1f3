//! Writing a first configuration, and checking one.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use doorbell_core::options::Secret;

use crate::app::Settings;
use crate::app::config::Loaded;
use crate::ingress::consumer::Consumers;

pub fn init(path: &Path) -> Result<()> {
    let template = match path.extension().and_then(|ending| ending.to_str()) {
        Some("toml") => include_str!("init.toml"),
        Some("json") => JSON,
        Some("yaml" | "yml") => YAML,
        _ => bail!("the name must end in .toml, .json, .yaml or .yml"),
    };
    let text = template
        .replace("{secret}", Secret::generate().expose())
        .replace("{api_key}", Secret::generate().expose());
    // Only its owner may read it, since it holds the secrets.
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot create {}", path.display()))?;
    println!("Wrote {0}. Next: doorbell serve --config {0}", path.display());
    Ok(())
}

pub fn check(loaded: Loaded, prints_settings: bool) -> Result<()> {
    loaded.warnings().for_each(|warning| eprintln!("warning: {warning}"));
    Consumers::new(&loaded.config.consumers, &loaded.config.socketio.redis)?;
    let settings = Settings::new(loaded.config, false)?;
    settings.check_certificate()?;
    settings.broker()?;
    let verdict = match prints_settings {
        true => format!("{:#}\n", settings.config.shown()),
        false => "The configuration is valid.\n".into(),
    };
    Ok(io::stdout().write_all(verdict.as_bytes())?)
}

const JSON: &str = r#"{
  "http_api": { "key": "{api_key}" },
  "client": { "allowed_origins": [], "token": { "hmac_secret_key": "{secret}" } }
}
"#;

const YAML: &str = r#"http_api:
  key: "{api_key}"
client:
  allowed_origins: []
  token:
    hmac_secret_key: "{secret}"
"#;
