//! Reading the JSON that other programs write.

pub mod payload;
mod reader;

pub use reader::{ITEMS_MAX, Reader, is_spelling_of};
use serde::{Deserialize, Deserializer};

/// Zero values are left out of JSON.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads `null` as the zero value, since that is how some languages write an absent field.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Deserialize::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub fn from_object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_slice(object(json)?)
}

/// Refuses JSON that is not an object. Serde would fill a struct from an array too, by position.
pub fn object(json: &[u8]) -> serde_json::Result<&[u8]> {
    match json.trim_ascii_start() {
        [b'{', ..] => Ok(json),
        _ => Err(serde::de::Error::custom("expected a JSON object")),
    }
}
