//! An engine's three streams: their names, their subjects and their settings.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Context as _, Result};
use async_nats::jetstream::Context;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{
    Config, RawMessageError, RawMessageErrorKind, Republish, Stream,
};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use doorbell_core::Revocation;
use doorbell_core::options::Options;
use tokio::sync::{Mutex, MutexGuard};

use super::sequence::Progress;
use crate::log::IDEMPOTENCY_TTL;

/// It outlives each connection.
pub struct Streams {
    root: String,
    pub(super) histories: Config,
    /// Notes that are soon forgotten, such as the idempotency keys of events that are not kept.
    pub(super) keys: Config,
    pub(super) revocations: Config,
    /// Each `history_ttl` that a namespace has, the shortest first.
    pub(super) ttls: Vec<Duration>,
    pub(super) progress: parking_lot::Mutex<Progress>,
    turns: Box<[Mutex<()>]>,
    hasher: RandomState,
}

impl Streams {
    pub fn new(root: &str, replicas: usize, options: &Options) -> Self {
        let config = |name: &str, subject: &str, max_age| Config {
            name: format!("{root}{name}").to_uppercase().replace('.', "_"),
            subjects: vec![format!("{root}.{subject}")],
            max_age,
            num_replicas: replicas,
            ..Config::default()
        };
        // A stream has one set of limits, so it keeps what the most generous namespace does, and
        // reading applies each channel's own.
        let retentions = || options.channel.all().filter_map(|it| options.retention(it));
        let max_age = retentions().map(|kept| kept.meta_ttl).fold(IDEMPOTENCY_TTL, Duration::max);
        let histories = Config {
            republish: Some(Republish {
                source: format!("{root}.history.>"),
                destination: format!("{root}.events.>"),
                headers_only: false,
            }),
            // With room for the mark of a gap.
            max_messages_per_subject: retentions().map(|kept| kept.size as i64).max().unwrap_or(0)
                + 1,
            duplicate_window: IDEMPOTENCY_TTL,
            allow_rollup: true,
            allow_direct: true,
            ..config("", "history.>", max_age)
        };
        let mut ttls: Vec<_> = retentions().map(|kept| kept.ttl).collect();
        ttls.sort_unstable();
        ttls.dedup();
        Self {
            root: root.into(),
            histories,
            keys: Config {
                max_messages_per_subject: 1,
                ..config(".keys", "keys.*", IDEMPOTENCY_TTL)
            },
            revocations: config(
                ".revocations",
                "revocations.*",
                Duration::from_secs(Revocation::SECONDS_MAX),
            ),
            ttls,
            progress: Default::default(),
            turns: (0..TURNS).map(|_| Mutex::default()).collect(),
            hasher: RandomState::new(),
        }
    }

    pub(super) fn subject(&self, kind: &str, name: &str) -> String {
        format!("{}.{kind}.{name}", self.root)
    }

    /// A digest, so that no user's text is in a subject.
    pub(super) fn subject_of(&self, channel: &str) -> String {
        self.subject("history", &fingerprint(channel))
    }

    /// This node's writers of a subject take turns, since of any that race only one succeeds.
    pub(super) async fn turn(&self, subject: &str) -> MutexGuard<'_, ()> {
        self.turns[self.hasher.hash_one(subject) as usize % TURNS].lock().await
    }
}

/// Makes a stream, or brings its settings up to date.
pub async fn ensure(jetstream: &Context, wanted: &Config) -> Result<Stream> {
    let settings = |it: &Config| (it.num_replicas, it.max_age, it.max_messages_per_subject.max(0));
    let ensure = async {
        let stream = jetstream.get_or_create_stream(wanted.clone()).await?;
        let found = &stream.cached_info().config;
        if settings(found) != settings(wanted) || (wanted.allow_direct && !found.allow_direct) {
            jetstream.update_stream(wanted).await?;
        }
        anyhow::Ok(stream)
    };
    ensure.await.with_context(|| format!("cannot set up the JetStream stream {}", wanted.name))
}

pub fn found(result: Result<StreamMessage, RawMessageError>) -> Result<Option<StreamMessage>> {
    match result {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        result => Ok(Some(result?)),
    }
}

pub fn fingerprint(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..18])
}

/// Enough that channels which are written at the same time seldom share one.
const TURNS: usize = 4096;
