//! A user's data, carried without being interpreted.
//!
//! In JSON a payload is any value, with its numbers and strings exactly as they were written. This
//! module is serde's `with` for such a field.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

/// Empty means absent. It is JSON, unless it came as Protobuf or base64.
pub type Payload = bytes::Bytes;

pub fn check_json(payload: &[u8]) -> serde_json::Result<()> {
    serde_json::from_slice::<&RawValue>(payload).map(drop)
}

/// A field that has a `b64…` twin, which wins.
pub fn or_base64(plain: &Payload, encoded: &str) -> Result<Payload, base64::DecodeError> {
    if encoded.is_empty() {
        Ok(plain.clone())
    } else {
        BASE64_STANDARD.decode(encoded).map(Into::into)
    }
}

pub fn to_base64(payload: &[u8]) -> String {
    BASE64_STANDARD.encode(payload)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Payload, D::Error> {
    let text: Box<str> = Box::<RawValue>::deserialize(deserializer)?.into();
    Ok(text.into_boxed_bytes().into())
}

/// Fails if the payload is not JSON. Line breaks, which JSON allows only between tokens, are left
/// out, because they end a message in the line-based formats.
pub fn serialize<S: Serializer>(payload: &Payload, serializer: S) -> Result<S::Ok, S::Error> {
    let value: &RawValue = serde_json::from_slice(payload).map_err(ser::Error::custom)?;
    if !payload.contains(&b'\n') && !payload.contains(&b'\r') {
        return value.serialize(serializer);
    }
    let one_line = RawValue::from_string(value.get().replace(['\n', '\r'], ""));
    one_line.map_err(ser::Error::custom)?.serialize(serializer)
}

/// A payload under `data`, or under `b64data` where it is not JSON. It is for `#[serde(flatten)]`.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Textual {
    #[serde(with = "self")]
    Data(Payload),
    B64data(String),
}

impl From<&Payload> for Textual {
    fn from(payload: &Payload) -> Self {
        match check_json(payload) {
            Ok(()) => Self::Data(payload.clone()),
            Err(_) => Self::B64data(to_base64(payload)),
        }
    }
}
