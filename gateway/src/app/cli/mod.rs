//! The command line. It has Centrifugo's forms too, so that its scripts and manifests carry over.

mod demo;
mod manual;
mod setup;
mod tokens;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use super::config::{self, Flags, Loaded};
use super::{log, server};

/// A WebSocket notification gateway. With no command, it serves.
#[derive(Parser)]
#[command(name = "doorbell", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "Any key of the configuration is a flag too, as in --log.level=debug.")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    file: EitherFile,
    #[command(flatten)]
    addresses: Addresses,
}

#[derive(Subcommand)]
enum Command {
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
        addresses: Addresses,
    },
    /// Write a commented configuration with fresh secrets
    Init {
        /// Where to write it; an existing file is never replaced
        #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
        config: PathBuf,
    },
    /// Validate a configuration
    Check {
        #[command(flatten)]
        file: ConfigFile,
        /// Show the settings in force as JSON, with secrets hidden
        #[arg(long)]
        print: bool,
    },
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
    /// Say whom a token signs in, or why it does not
    Checktoken {
        /// A connection token
        token: String,
        #[command(flatten)]
        file: EitherFile,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print a JSON Schema of the configuration, with which an editor can complete it
    Schema,
    /// Print the man page, in roff
    Man,
    /// Centrifugo's form of `init`
    Genconfig {
        /// Where to write it; an existing file is never replaced
        #[arg(short, long, value_name = "FILE", default_value = CENTRIFUGO_FILE)]
        config: PathBuf,
    },
    /// Centrifugo's form of `check`
    Checkconfig {
        #[command(flatten)]
        file: EitherFile,
        /// Show the settings in force as JSON, with secrets hidden
        #[arg(long)]
        print: bool,
    },
    /// Print the version
    Version,
    /// Centrifugo's form of `token`
    Gentoken {
        #[command(flatten)]
        file: EitherFile,
        #[command(flatten)]
        request: tokens::Request,
    },
    /// Sign a token for one subscription
    Gensubtoken {
        #[command(flatten)]
        file: EitherFile,
        #[command(flatten)]
        request: tokens::Request,
        /// The channel
        #[arg(short = 's', long, value_parser = NonEmptyStringValueParser::new())]
        channel: String,
    },
}

#[derive(Args)]
struct ConfigFile {
    /// A TOML, YAML or JSON file [default: doorbell.toml, if there is one]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

// Only for Centrifugo's forms, since `config.json` is as likely to be another program's.
#[derive(Args)]
struct EitherFile {
    /// A TOML, YAML or JSON file [default: doorbell.toml or config.json, if there is one]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
struct Addresses {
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
    let (flags, arguments) = Flags::take_from(std::env::args_os());
    let Cli { command, file, addresses } = Cli::parse_from(arguments);
    let Some(command) = command else {
        return serve(|flags| file.load(flags), addresses.over(flags));
    };
    use Command::*;
    match command {
        Serve { file, addresses } => serve(|flags| file.load(flags), addresses.over(flags)),
        Check { file, print } => setup::check(file.load(&flags)?, print),
        Checkconfig { file, print } => setup::check(file.load(&flags)?, print),
        Token { user, file, ttl, channels } => {
            let keys = file.load(&flags)?.config.client.token;
            println!("{}", tokens::for_connection(&keys, &user, ttl, &channels)?);
            Ok(())
        }
        Gentoken { file, request } => request.print(&file.load(&flags)?.config.client, None),
        Gensubtoken { file, request, channel } => {
            request.print(&file.load(&flags)?.config.client, Some(&channel))
        }
        Checktoken { token, file } => tokens::check(file.load(&flags)?.config, token),
        _ if let Some(key) = flags.first_key() => {
            bail!("this command reads no configuration, so it does not take --{key}")
        }
        Demo { port, bus } => demo::run(port, bus.as_deref()),
        Init { config } | Genconfig { config } => setup::init(&config),
        Completions { shell } => Ok(manual::completions(shell, Cli::command())?),
        Version => Ok(write!(io::stdout(), "{}", Cli::command().render_version())?),
        Schema => Ok(writeln!(io::stdout(), "{:#}", config::json_schema())?),
        Man => Ok(manual::man(Cli::command())?),
    }
}

fn serve(load: impl Fn(&Flags) -> Result<Loaded>, flags: Flags) -> Result<()> {
    let warn = |loaded: Loaded| {
        loaded.warnings().for_each(|warning| tracing::warn!("{warning}"));
        loaded.config
    };
    let loaded = load(&flags)?;
    log::start(&loaded.config.log);
    server::run(warn(loaded), &|| load(&flags).map(warn), None)
}

impl ConfigFile {
    fn load(&self, flags: &Flags) -> Result<Loaded> {
        load(self.config.as_deref(), &[DEFAULT_FILE], flags)
    }
}

impl EitherFile {
    fn load(&self, flags: &Flags) -> Result<Loaded> {
        load(self.config.as_deref(), &[DEFAULT_FILE, CENTRIFUGO_FILE], flags)
    }
}

fn load(path: Option<&Path>, defaults: &[&str], flags: &Flags) -> Result<Loaded> {
    let found: Vec<_> = defaults.iter().map(Path::new).filter(|path| path.exists()).collect();
    // If one were preferred, a reload or an upgrade could change files without a word.
    ensure!(path.is_some() || found.len() < 2, "choose one of {found:?} with --config");
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    config::load(path.or(found.first().copied()), variables, flags)
}

impl Addresses {
    fn over(self, mut flags: Flags) -> Flags {
        for (key, value) in [
            ("http_server.address", self.address.map(|it| (!it.is_empty()).then_some(it).into())),
            ("http_server.port", self.port.map(Into::into)),
            ("http_server.internal_port", self.internal_port.map(Into::into)),
        ] {
            value.into_iter().for_each(|value| flags.set(key, value));
        }
        flags
    }
}

const DEFAULT_FILE: &str = "doorbell.toml";
const CENTRIFUGO_FILE: &str = "config.json";
