//! The mappings for mail stores that Doorbell knows.

use doorbell_core::options::Options;

use super::options::{Ingest, Preset};
use crate::ingress::mapping::Rules;

impl Ingest {
    /// The entry's rules, with its preset's value for each key that it leaves empty.
    pub(super) fn rules_with_preset(&self, options: &Options) -> Rules {
        let (own, preset) = (&self.rules, self.preset.rules(options));
        Rules {
            channel: or(&own.channel, preset.channel),
            each: or(&own.each, preset.each),
            filter: or(&own.filter, preset.filter),
            fields: or(&own.fields, preset.fields),
            mime_fields: or(&own.mime_fields, preset.mime_fields),
            lowercase: own.lowercase,
            idempotency_key: or(&own.idempotency_key, preset.idempotency_key),
            coalesce_key: or(&own.coalesce_key, preset.coalesce_key),
            coalesce_version: or(&own.coalesce_version, preset.coalesce_version),
        }
    }

    /// Whether a body may hold many events, and so be large.
    pub(super) fn takes_lists(&self) -> bool {
        !self.rules.each.is_empty() || self.preset == Preset::Stalwart
    }
}

impl Preset {
    fn rules(self, options: &Options) -> Rules {
        let list = |names: &str| names.split(' ').map(Into::into).collect();
        match self {
            Self::None => Rules::default(),
            // The OX push driver. Its manual spells the event with a capital, and its code does not.
            Self::Dovecot => Rules {
                channel: options.personal_channel("{user}").into(),
                filter: [("event".into(), "messageNew".into())].into(),
                fields: list(
                    "user event folder imap-uidvalidity imap-uid from subject snippet unseen",
                ),
                mime_fields: list("from subject"),
                idempotency_key: "{imap-uidvalidity}/{imap-uid}/{folder}".into(),
                coalesce_key: "{folder}".into(),
                ..Rules::default()
            },
            // examples/dovecot/doorbell.lua. Dovecot decodes the subject for it, but not the sender.
            Self::DovecotLua => Rules {
                channel: options.personal_channel("{user}").into(),
                fields: list(
                    "user event folder unseen messages imap-uidvalidity imap-uid from subject snippet",
                ),
                mime_fields: list("from"),
                idempotency_key: "{id}".into(),
                coalesce_key: "{folder}".into(),
                coalesce_version: "{modseq}".into(),
                ..Rules::default()
            },
            Self::Stalwart => Rules {
                channel: options.personal_channel("{data.accountId}").into(),
                each: "events".into(),
                filter: [("type".into(), "message-ingest.ham".into())].into(),
                // The rest of `data` comes from the delivery, and may name its other recipients.
                fields: list(
                    "type createdAt data.accountId data.documentId data.mailboxId data.changeId \
                     data.messageId data.size",
                ),
                // An event's own `id` is new at each retry.
                idempotency_key: "{data.changeId}/{data.documentId}".into(),
                ..Rules::default()
            },
        }
    }
}

fn or<T: Clone + Default + PartialEq>(given: &T, preset: T) -> T {
    if *given == T::default() { preset } else { given.clone() }
}
