//! A user's data, carried without being interpreted.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

/// One JSON value, with its numbers and strings exactly as they were written.
///
/// Line breaks, which JSON allows only between tokens, are removed on the way in, because they
/// separate messages in the line-based formats.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Payload(Bytes);

impl Payload {
    /// Checks that `bytes` are one JSON value in UTF-8.
    pub fn from_json(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
        let mut bytes = text.into_boxed_bytes().into_vec();
        if bytes.contains(&b'\n') || bytes.contains(&b'\r') {
            bytes.retain(|byte| !matches!(byte, b'\n' | b'\r'));
        }
        Ok(Self(bytes.into()))
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_slice::<&RawValue>(&self.0)
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }
}
