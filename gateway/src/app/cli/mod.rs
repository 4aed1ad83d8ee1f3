//! The command line.

mod demo;
mod manual;

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, CommandFactory, Parser};
use clap_complete::Shell;
use doorbell_core::clock;
use doorbell_core::options::{Secret, Token};

use super::config::{self, Config, Loaded};
use super::{Settings, log, server};
use crate::ingress::consumer::Consumers;
use crate::service::tokens;

/// A WebSocket notification gateway.
#[derive(Parser)]
#[command(name = "doorbell", version)]
enum Cli {
    /// Try it: an inbox page on loopback, with no configuration
    Demo {
        /// The port; 0 is any free one
        #[arg(short, long, default_value_t = 8000)]
        port: u16,
        /// Also listen to a bus, such as nats://127.0.0.1:4222
        #[arg(long, value_name = "URL")]
        bus: Option<String>,
    },
    /// Run the gateway
    Serve {
        #[command(flatten)]
        file: ConfigFile,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Write a commented configuration with fresh secrets
    Init {
        /// Where to write it; an existing file is never replaced
        #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
        config: PathBuf,
    },
    /// Validate a configuration
    Check(ConfigFile),
    /// Sign a token with the configured secret
    Token {
        /// The user's id
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        user: String,
        #[command(flatten)]
        file: ConfigFile,
        /// How long it is valid
        #[arg(long, default_value = "1h", value_parser = humantime::parse_duration)]
        ttl: Duration,
        /// A channel besides the personal one; may be repeated
        #[arg(long = "channel", value_name = "NAME")]
        channels: Vec<String>,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the man page, in roff
    Man,
}

#[derive(Args)]
struct ConfigFile {
    /// A TOML, YAML or JSON file [default: doorbell.toml, if there is one]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
struct Overrides {
    /// Overrides http_server.address
    #[arg(short, long)]
    address: Option<String>,
    /// Overrides http_server.port; 0 is any free one
    #[arg(short, long)]
    port: Option<u16>,
    /// Overrides http_server.internal_port
    #[arg(long, value_name = "PORT")]
    internal_port: Option<u16>,
}

pub fn run() -> Result<()> {
    match Cli::parse() {
        Cli::Demo { port, bus } => demo::run(port, bus.as_deref()),
        Cli::Serve { file, overrides } => serve(&file, &overrides),
        Cli::Init { config } => init(&config),
        Cli::Check(file) => check(&file),
        Cli::Token { user, file, ttl, channels } => {
            println!("{}", token(&file.load()?.config.client.token, &user, ttl, &channels)?);
            Ok(())
        }
        Cli::Completions { shell } => Ok(manual::completions(shell, Cli::command())?),
        Cli::Man => Ok(manual::man(Cli::command())?),
    }
}

fn serve(file: &ConfigFile, overrides: &Overrides) -> Result<()> {
    let load = || {
        let mut loaded = file.load()?;
        overrides.apply(&mut loaded.config);
        anyhow::Ok(loaded)
    };
    let warn = |loaded: Loaded| {
        loaded.warnings().for_each(|warning| tracing::warn!("{warning}"));
        loaded.config
    };
    let loaded = load()?;
    log::start(&loaded.config.log);
    server::run(warn(loaded), &|| load().map(warn), None)
}

fn init(path: &Path) -> Result<()> {
    ensure!(path.extension().is_some_and(|ending| ending == "toml"), "the name must end in .toml");
    let text = include_str!("init.toml")
        .replace("{secret}", Secret::generate().expose())
        .replace("{api_key}", Secret::generate().expose());
    // Only its owner may read it, since it holds the secrets.
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot create {}", path.display()))?;
    println!("Wrote {0}. Next: doorbell serve --config {0}", path.display());
    Ok(())
}

fn check(file: &ConfigFile) -> Result<()> {
    let loaded = file.load()?;
    loaded.warnings().for_each(|warning| eprintln!("warning: {warning}"));
    Consumers::new(&loaded.config.consumers)?;
    let settings = Settings::new(loaded.config, false)?;
    settings.check_certificate()?;
    settings.broker()?;
    println!("The configuration is valid.");
    Ok(())
}

fn token(config: &Token, user: &str, ttl: Duration, channels: &[String]) -> Result<String> {
    ensure!(!config.hmac_secret_key.is_empty(), "set client.token.hmac_secret_key to sign tokens");
    let now = clock::unix();
    let expiry = now.saturating_add(ttl).as_secs();
    let user_claim = if config.user_id_claim.is_empty() { "sub" } else { &config.user_id_claim };
    let mut claims = serde_json::json!({ user_claim: user, "iat": now.as_secs(), "exp": expiry });
    for (claim, value) in [("aud", &config.audience), ("iss", &config.issuer)] {
        if !value.is_empty() {
            claims[claim] = value.as_str().into();
        }
    }
    if !channels.is_empty() {
        claims["channels"] = channels.into();
    }
    tokens::sign(&config.hmac_secret_key, &claims)
}

impl ConfigFile {
    fn load(&self) -> Result<Loaded> {
        let default = Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists());
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        config::load(self.config.as_deref().or(default), variables)
    }
}

impl Overrides {
    fn apply(&self, config: &mut Config) {
        let server = &mut config.http_server;
        self.address.iter().for_each(|address| server.address.clone_from(address));
        server.port = self.port.unwrap_or(server.port);
        server.internal_port = self.internal_port.or(server.internal_port);
    }
}

const DEFAULT_FILE: &str = "doorbell.toml";
