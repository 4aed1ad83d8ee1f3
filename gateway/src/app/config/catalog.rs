//! The keys that Doorbell and Centrifugo 6 have, and which of them a wrong name may have meant.
//!
//! A key is written as its path, with `[]` for an item of a list: `channel.namespaces[].name`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use strsim::damerau_levenshtein;
use wildmatch::WildMatch;

use super::renamed;

pub struct Catalog {
    ours: BTreeSet<String>,
    centrifugo: BTreeSet<String>,
}

impl Catalog {
    pub fn new(schema: &Value) -> Self {
        let ours = keys(schema).into_keys().collect();
        let mut centrifugo = BTreeSet::new();
        for key in include_str!("centrifugo_keys.txt").lines().filter(|line| !line.starts_with('#'))
        {
            // A list of sections is a key as well.
            centrifugo.extend(key.match_indices('[').map(|(end, _)| key[..end].to_owned()));
            centrifugo.insert(key.to_owned());
        }
        Self { ours, centrifugo }
    }

    pub fn is_ours(&self, key: &str) -> bool {
        self.ours.contains(key)
    }

    pub fn is_centrifugo_key(&self, key: &str) -> bool {
        self.centrifugo.contains(key)
    }

    pub fn is_centrifugo_section(&self, path: &str) -> bool {
        let start = format!("{path}.");
        self.centrifugo.iter().any(|key| key.starts_with(&start))
    }

    /// The key whose [`flat`] form is `name`.
    pub fn find(&self, name: &str) -> Option<&str> {
        self.all().find(|key| key.len() == name.len() && flat(key) == name)
    }

    /// The key that took the place of the flat `name` of an earlier version of Centrifugo.
    pub fn successor(&self, name: &str) -> Option<&str> {
        renamed::candidates(name).find_map(|candidate| self.find(&candidate))
    }

    /// The key that the flat `name` is a typing mistake for.
    pub fn nearest(&self, name: &str) -> Option<&str> {
        let mistakes_max = (name.len() / LETTERS_PER_MISTAKE).min(MISTAKES_MAX);
        let similar = self.all().filter(|key| key.len().abs_diff(name.len()) <= mistakes_max);
        let (mistakes, key) = similar
            .map(|key| (damerau_levenshtein(name, &flat(key)), key))
            .min_by_key(|&(mistakes, _)| mistakes)?;
        (mistakes <= mistakes_max).then_some(key)
    }

    /// Our key that `path` would be, had it been put in the right section.
    pub fn misplaced(&self, path: &str) -> Option<&str> {
        let ending = format!(".{}", path.rsplit('.').next()?);
        let namesakes: Vec<_> = self.ours.iter().filter(|key| key.ends_with(&ending)).collect();
        // A name that many sections have, such as `enabled`, points to none of them.
        let is_telling =
            namesakes.iter().filter(|key| !key.contains("[]")).count() <= 2 && namesakes.len() <= 3;
        let nearest = namesakes.into_iter().min_by_key(|key| damerau_levenshtein(path, key));
        nearest.filter(|_| is_telling).map(String::as_str)
    }

    /// The list whose item the flat `name` would set a key of, whatever the item is called.
    pub fn list_of(&self, name: &str) -> Option<&str> {
        self.all().find_map(|key| {
            let (list, _) = key.split_once("[]")?;
            WildMatch::new(&flat(key).replacen("[]", "_*", 1)).matches(name).then_some(list)
        })
    }

    /// Whether the flat `name` begins with one of our inner sections, such as `client.token`, or
    /// is the end of one of our keys, such as `hmac_secret_key`. One word alone is too common.
    pub fn resembles(&self, name: &str) -> bool {
        self.ours.iter().any(|key| {
            key.match_indices('.').any(|(dot, _)| {
                let (section, rest) = (&key[..dot], flat(&key[dot + 1..]));
                (section.contains('.') && name.starts_with(&format!("{}_", flat(section))))
                    || (rest.contains('_') && name == rest)
            })
        })
    }

    /// Ours come first, so that they win a tie.
    fn all(&self) -> impl Iterator<Item = &str> {
        self.ours.iter().chain(&self.centrifugo).map(String::as_str)
    }
}

/// A path or a variable's name in the form in which the two compare: lower case, with `_` between
/// the words.
pub fn flat(name: &str) -> String {
    name.to_lowercase().replace(['.', '-'], "_")
}

/// The key that a place in a configuration belongs to: `proxies[2].name` is `proxies[].name`.
pub fn key_of(path: &str) -> String {
    let parts = path.split('[').enumerate().map(|(index, part)| match index {
        0 => part,
        _ => part.trim_start_matches(|c: char| c.is_ascii_digit()),
    });
    parts.collect::<Vec<_>>().join("[")
}

pub fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}

/// Each key of the schema, with its default.
pub fn keys(schema: &Value) -> BTreeMap<String, &Value> {
    let mut keys = BTreeMap::new();
    collect(schema, "", &mut keys);
    keys
}

fn collect<'a>(schema: &'a Value, path: &str, keys: &mut BTreeMap<String, &'a Value>) {
    match schema.as_object().filter(|section| !section.is_empty()) {
        Some(section) => {
            section.iter().for_each(|(key, schema)| collect(schema, &join(path, key), keys));
        }
        None => {
            keys.insert(path.to_owned(), schema);
            if schema[0].is_object() {
                collect(&schema[0], &format!("{path}[]"), keys);
            }
        }
    }
}

/// Beyond these, a name is another word and not a slip of the hand.
const MISTAKES_MAX: usize = 3;
const LETTERS_PER_MISTAKE: usize = 5;
