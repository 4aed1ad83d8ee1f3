//! The API's keys, and what each allows.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use doorbell_core::options::Secret;
use doorbell_core::{Action, Command, Error, is_name, section, throttled};
use doorbell_wire::api::Method;
use http::{HeaderMap, Uri, header};
use subtle::ConstantTimeEq;

use super::options::HttpApi;

section! {
    /// An item of `http_api.keys`. It works over HTTP and over gRPC.
    ApiKey {
        /// For the log.
        name: String,
        key: Secret,
        /// The only methods that it may call. If this is left out, it may do anything.
        methods: Option<Vec<String>>,
    }
}

/// What a caller may do.
pub enum Access {
    Full,
    Limited { key_name: String, methods: Vec<String> },
}

impl Access {
    /// Fails unless the method with that name may be called.
    pub(super) fn check(&self, method: &str) -> Result<(), Error> {
        match self {
            Self::Limited { key_name, methods } if !methods.iter().any(|it| it == method) => {
                throttled!(info, key = key_name, method, "refused a method that the key lacks");
                let cause = format!("the key {key_name:?} does not have {method} in its methods");
                Err(Error::permission_denied().because(cause))
            }
            _ => Ok(()),
        }
    }

    /// Puts an error in the place of each command that is not allowed.
    pub(super) fn restrict(&self, commands: &mut [Command]) {
        for command in commands.iter_mut().filter(|it| !matches!(it, Command::Invalid(_))) {
            if let Err(error) = self.check(method_of(command).map_or("", |it| it.names().0)) {
                *command = Command::Invalid(error.into());
            }
        }
    }
}

impl HttpApi {
    /// What the key in an HTTP request allows. `None` if it has none of our keys.
    pub fn access(&self, uri: &Uri, headers: &HeaderMap) -> Option<Access> {
        let authorization = || {
            let (scheme, key) =
                headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("apikey").then_some(key.trim().as_bytes())
        };
        match headers.get("x-api-key").map(|key| key.as_bytes()).or_else(authorization) {
            _ if self.insecure => Some(Access::Full),
            Some(offered) => self.find(&self.key, offered),
            None => form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
                .find(|(name, _)| name == "api_key")
                .and_then(|(_, offered)| self.find(&self.key, offered.as_bytes())),
        }
    }

    /// Whether a request has a key that is not limited to some methods.
    pub fn has_full_access(&self, uri: &Uri, headers: &HeaderMap) -> bool {
        matches!(self.access(uri, headers), Some(Access::Full))
    }

    pub fn has_unlimited_key(&self) -> bool {
        !self.key.is_empty() || self.keys.iter().any(|it| it.methods.is_none())
    }

    /// Fails on an item of `keys` that could not work, or whose meaning is in doubt.
    pub fn check_keys(&self, grpc_key: &Secret) -> Result<()> {
        let known: Vec<_> = Method::ALL.iter().map(|it| it.names().0).chain([SHED]).collect();
        let mut names = HashSet::new();
        let mut keys = HashSet::from([self.key.expose(), grpc_key.expose()]);
        for ApiKey { name, key, methods } in &self.keys {
            ensure!(
                is_name(name, "-_.") && names.insert(name),
                "http_api.keys: the name {name:?} must be unique, and of letters, digits, '-', \
                 '_' and '.'"
            );
            let entry = format!("http_api.keys, {name:?}");
            ensure!(!key.is_empty(), "{entry}: it needs a key");
            ensure!(keys.insert(key.expose()), "{entry}: another key has the same value");
            let Some(methods) = methods else { continue };
            ensure!(!methods.is_empty(), "{entry}: methods is empty; leave it out to allow all");
            // A batch is always allowed, since each of its commands is checked.
            for method in methods.iter().filter(|&it| it != "batch") {
                let is_known = known.contains(&method.as_str());
                ensure!(is_known, "{entry}: {method:?} is not one of {}", known.join(", "));
            }
        }
        Ok(())
    }

    /// `main_key` is the one that the caller's protocol has for itself.
    fn find(&self, main_key: &Secret, offered: &[u8]) -> Option<Access> {
        if is_key(main_key, offered) {
            return Some(Access::Full);
        }
        let found = self.keys.iter().find(|it| is_key(&it.key, offered))?;
        let limited = |methods| Access::Limited { key_name: found.name.clone(), methods };
        Some(found.methods.clone().map_or(Access::Full, limited))
    }
}

#[cfg(feature = "grpc")]
impl super::Options {
    /// What the key in a gRPC call's metadata allows.
    pub(super) fn grpc_access(&self, metadata: &HeaderMap) -> Option<Access> {
        if self.grpc_api.insecure {
            return Some(Access::Full);
        }
        let offered = metadata.get(header::AUTHORIZATION)?.as_bytes().strip_prefix(b"apikey ")?;
        self.http_api.find(&self.grpc_api.key, offered)
    }
}

/// It takes the same time wherever the two differ. An empty key matches nothing.
pub(super) fn is_key(key: &Secret, offered: &[u8]) -> bool {
    !key.is_empty() && bool::from(offered.ct_eq(key.expose().as_bytes()))
}

/// `None` for a command that is not part of the API.
fn method_of(command: &Command) -> Option<Method> {
    Some(match command {
        Command::Publish(..) => Method::Publish,
        Command::Broadcast(..) => Method::Broadcast,
        Command::User(command) => match command.action {
            Action::Subscribe { .. } => Method::Subscribe,
            Action::Unsubscribe { .. } => Method::Unsubscribe,
            Action::Refresh { .. } => Method::Refresh,
            Action::Disconnect(_) => Method::Disconnect,
        },
        Command::Presence(_) => Method::Presence,
        Command::PresenceStats(_) => Method::PresenceStats,
        Command::History(_) => Method::History,
        Command::RemoveHistory(_) => Method::HistoryRemove,
        Command::Channels(_) => Method::Channels,
        Command::Info => Method::Info,
        Command::UserStatus(_) => Method::UserStatus,
        Command::Connections(_) => Method::Connections,
        Command::Journal(..) => Method::Journal,
        Command::Resync(_) | Command::ResyncAll | Command::Forward(_) | Command::Invalid(_) => {
            None?
        }
    })
}

/// The one method that is no command.
pub(super) const SHED: &str = "shed";
