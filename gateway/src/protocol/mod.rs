//! What clients and backends say and are told, and how it is spelled. No state lives here.
//!
//! The names, field numbers and codes are Centrifugo's, so that its SDKs work unchanged.

pub mod api;
mod binary_info;
mod code;
mod command;
mod cursor;
mod footprint;
mod format;
pub mod handover;
pub mod message;
pub mod payload;
mod position;
mod push;
mod reader;

pub use code::{Disconnect, Error, Fault, Unsubscribe};
pub use command::*;
pub use cursor::Cursor;
pub use footprint::ITEM_BYTES;
pub use format::{Format, Framing};
pub use payload::Payload;
pub use position::Position;
pub use push::*;
#[cfg(feature = "grpc")]
pub use reader::ITEMS_MAX;
pub use reader::{Reader, spells};

/// A channel's name. Up to 24 bytes it needs no allocation.
pub type ChannelName = compact_str::CompactString;

/// The longest channel name, and so about the longest user id.
pub const CHANNEL_BYTES_MAX: usize = 1024;

/// Zero values are left out of JSON.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads `null` as the zero value, since that is how some languages write an absent field.
pub fn nullable<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    serde::Deserialize::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Parses one JSON object.
pub fn from_json_object<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> serde_json::Result<T> {
    serde_json::from_slice(object(json)?)
}

/// Refuses JSON that is not an object. Serde would fill a struct from an array too, by position.
pub fn object(json: &[u8]) -> serde_json::Result<&[u8]> {
    match json.trim_ascii_start() {
        [b'{', ..] => Ok(json),
        _ => Err(serde::de::Error::custom("expected a JSON object")),
    }
}
