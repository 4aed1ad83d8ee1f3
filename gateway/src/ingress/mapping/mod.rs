//! From another system's document to events, for ingest and for consumers.

mod template;
mod text;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, ensure};
use doorbell_core::json::{self, ITEMS_MAX};
use doorbell_core::options::Options;
use doorbell_core::{CHANNEL_BYTES_MAX, ChannelName, Content, section};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use template::Template;
use text::{decode_mime, mend_cut_characters};
use wildmatch::WildMatch;

section! {
    /// Fields are named by paths, with dots.
    Rules {
        /// A template, such as `#{user}`.
        channel: String,
        /// The list whose items are the events. Empty means the body, be it one event or a list.
        each: String,
        /// Patterns that an event's fields must match.
        filter: BTreeMap<String, String>,
        /// Empty means all of them.
        fields: Vec<String>,
        /// Published fields that hold a mail header, in MIME's encoding.
        mime_fields: Vec<String>,
        /// For the values that go into the channel's name.
        lowercase: bool,
        /// These three are templates.
        idempotency_key: String,
        coalesce_key: String,
        coalesce_version: String,
    }
}

pub type Event = (ChannelName, Content);
/// An error is what the sender is told.
pub type Mapped<T> = Result<T, String>;

/// Rules that have been checked.
pub struct Mapping {
    rules: Rules,
    channel: Template,
    idempotency_key: Option<Template>,
    /// Whether an event that lacks the fields of that template is refused.
    pub needs_idempotency_key: bool,
    coalesce_key: Option<Template>,
    coalesce_version: Option<Template>,
}

impl Mapping {
    /// An error begins with the key that is at fault.
    pub fn new(rules: Rules) -> Result<Self> {
        let mut names = HashSet::new();
        for name in rules.fields.iter().map(|path| last_name(path)) {
            ensure!(names.insert(name), "fields: two of them end in {name:?}");
        }
        Ok(Self {
            channel: Template::parse(&rules.channel).context("channel")?,
            idempotency_key: Template::parse_optional(&rules.idempotency_key)
                .context("idempotency_key")?,
            needs_idempotency_key: !rules.idempotency_key.is_empty(),
            coalesce_key: Template::parse_optional(&rules.coalesce_key).context("coalesce_key")?,
            coalesce_version: Template::parse_optional(&rules.coalesce_version)
                .context("coalesce_version")?,
            rules,
        })
    }

    /// For each event that passes the filter, its request or what is wrong with it.
    pub fn apply(&self, body: &[u8], options: &Options) -> Mapped<Vec<Mapped<Event>>> {
        // A mail's headers may hold any bytes, and mail stores pass them on as they are.
        let text = (!self.rules.mime_fields.is_empty()).then(|| String::from_utf8_lossy(body));
        let body = mend_cut_characters(text.as_deref().map_or(body, str::as_bytes));
        let body: &RawValue = serde_json::from_slice(&body)
            .map_err(|error| format!("the body is not JSON: {error}"))?;
        let items: Vec<&RawValue> = match self.rules.each.as_str() {
            "" => items_of(body).unwrap_or_else(|| vec![body]),
            path => {
                let list = pick(body, path).and_then(items_of);
                list.ok_or_else(|| format!("the field {path:?} is missing, or not a list"))?
            }
        };
        if items.len() > ITEMS_MAX {
            return Err(format!("the body has over {ITEMS_MAX} events"));
        }
        Ok(items.into_iter().filter_map(|item| self.request(item, options).transpose()).collect())
    }

    fn request(&self, item: &RawValue, options: &Options) -> Mapped<Option<Event>> {
        let passes = self.passes_filter(item);
        if passes == Ok(false) {
            return Ok(None);
        }
        let mut document: Value =
            serde_json::from_str(item.get()).map_err(|error| error.to_string())?;
        let content = passes.and_then(|_| self.content(item, &document));
        if self.rules.lowercase {
            lowercase(&mut document);
        }
        let channel = self.channel.channel(&document, options);
        let channel = channel.map_err(|cause| content.as_ref().err().cloned().unwrap_or(cause))?;
        if channel.len() > CHANNEL_BYTES_MAX {
            return Err(format!("the channel is over {CHANNEL_BYTES_MAX} bytes"));
        }
        // A faulty event whose channel is known is passed on with its flaw. It is refused later,
        // where the clients of that channel can be told to resync.
        let flawed = |flaw: String| Content { flaw: Some(flaw.into()), ..Content::default() };
        Ok(Some((channel, content.unwrap_or_else(flawed))))
    }

    /// `document` is `item`, parsed.
    fn content(&self, item: &RawValue, document: &Value) -> Mapped<Content> {
        let key = |template: &Option<Template>| {
            template.as_ref().map_or(Ok(String::new()), |it| it.key(document))
        };
        Ok(Content {
            idempotency_key: match key(&self.idempotency_key) {
                Err(_) if !self.needs_idempotency_key => String::new(),
                rendered => rendered?,
            },
            // An event without these is simply not held, or not put in order.
            coalesce_key: key(&self.coalesce_key).unwrap_or_default(),
            coalesce_version: key(&self.coalesce_version).unwrap_or_default().parse().unwrap_or(0),
            is_known_json: true,
            ..Content::of(self.data(item).map_err(|error| error.to_string())?.into())
        })
    }

    /// A missing field is a fault only in an event that no other field rules out.
    fn passes_filter(&self, item: &RawValue) -> Result<bool, String> {
        let mut verdict = Ok(true);
        for (path, pattern) in &self.rules.filter {
            match pick(item, path).map(text_of) {
                Some(text) if WildMatch::new_case_insensitive(pattern).matches(&text) => {}
                Some(_) => return Ok(false),
                None => verdict = Err(format!("the field {path:?} is missing")),
            }
        }
        verdict
    }

    /// The fields to keep, each under the last name of its path, and as it was written.
    fn data(&self, item: &RawValue) -> serde_json::Result<Vec<u8>> {
        let mut kept: BTreeMap<String, Cow<RawValue>> = match &self.rules.fields[..] {
            [] => serde_json::from_slice(json::object(item.get().as_bytes())?)?,
            paths => paths
                .iter()
                .filter_map(|path| Some((last_name(path).into(), Cow::Borrowed(pick(item, path)?))))
                .collect(),
        };
        for name in &self.rules.mime_fields {
            if let Some(value) = kept.get_mut(name).filter(|value| value.get().starts_with('"')) {
                *value = Cow::Owned(to_raw_value(&decode_mime(&text_of(value)))?);
            }
        }
        serde_json::to_vec(&kept)
    }
}

fn pick<'a>(document: &'a RawValue, path: &str) -> Option<&'a RawValue> {
    path.split('.').try_fold(document, |value, name| match items_of(value) {
        Some(items) => items.get(name.parse::<usize>().ok()?).copied(),
        None => serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get()).ok()?.remove(name),
    })
}

fn items_of(value: &RawValue) -> Option<Vec<&RawValue>> {
    value.get().starts_with('[').then(|| serde_json::from_str(value.get()).ok())?
}

fn last_name(path: &str) -> &str {
    path.rsplit_once('.').map_or(path, |(_, name)| name)
}

/// A string's content, or any other value's JSON.
fn text_of(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}

fn lowercase(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.to_lowercase(),
        Value::Object(fields) => fields.values_mut().for_each(lowercase),
        Value::Array(items) => items.iter_mut().for_each(lowercase),
        _ => {}
    }
}
