//! A user's data, carried without being interpreted.
//!
//! In JSON a payload is any value, with its numbers and strings exactly as they were written. This
//! module is serde's `with` for such a field.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::value::RawValue;

use crate::Payload;

pub fn check_json(payload: &[u8]) -> serde_json::Result<()> {
    serde_json::from_slice::<&RawValue>(payload).map(drop)
}

pub fn is_not_json(payload: &[u8]) -> bool {
    payload.is_empty() || check_json(payload).is_err()
}

/// A field that may also be given in base64, which then wins. Some languages break base64 into lines.
pub fn or_base64(plain: &Payload, encoded: &str) -> Result<Payload, base64::DecodeError> {
    match encoded {
        "" => Ok(plain.clone()),
        _ if encoded.contains('\n') || encoded.contains('\r') => {
            Ok(BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], ""))?.into())
        }
        _ => Ok(BASE64_STANDARD.decode(encoded)?.into()),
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

/// Writes a payload under `data`, or under `b64data` if it is not JSON. The field is flattened.
pub fn data_or_base64<S: Serializer>(payload: &Payload, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Json<'a>(#[serde(with = "self")] &'a Payload);
    match check_json(payload) {
        Ok(()) => serializer.collect_map([("data", Json(payload))]),
        Err(_) => serializer.collect_map([("b64data", to_base64(payload))]),
    }
}
