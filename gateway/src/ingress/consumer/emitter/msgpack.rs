//! MessagePack as JSON, in the form that JavaScript would have given the same values.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use doorbell_core::json::payload::to_base64;
use doorbell_wire::socketio::BINARY_KEY;
use rmpv::ValueRef;
use serde::{Serialize, Serializer};

pub fn to_json(mut bytes: &[u8]) -> Result<Vec<u8>> {
    let value = rmpv::decode::read_value_ref_with_max_depth(&mut bytes, 2 * DEPTH_MAX)?;
    Ok(serde_json::to_vec(&Json(&value))?)
}

struct Json<'a>(&'a ValueRef<'a>);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            ValueRef::Boolean(it) => it.serialize(out),
            ValueRef::Integer(it) => {
                it.as_i64().map_or(it.as_u64().map(i128::from), |it| Some(it.into())).serialize(out)
            }
            ValueRef::F32(it) => it.serialize(out),
            ValueRef::F64(it) => it.serialize(out),
            ValueRef::String(it) => String::from_utf8_lossy(it.as_bytes()).serialize(out),
            ValueRef::Binary(it) => out.collect_map([(BINARY_KEY, to_base64(it))]),
            ValueRef::Array(items) => out.collect_seq(items.iter().map(Json)),
            ValueRef::Map(pairs) => {
                out.collect_map(pairs.iter().map(|(key, it)| (Json(key), Json(it))))
            }
            ValueRef::Ext(kind, bytes) => date(*kind, bytes).serialize(out),
            ValueRef::Nil => out.serialize_unit(),
        }
    }
}

/// A `Date`, if it is from 1970 to 9999. Any other extension, such as `undefined`, becomes null.
fn date(kind: i8, bytes: &[u8]) -> Option<String> {
    let number = bytes.iter().fold(0, |sum: u128, &byte| sum << 8 | u128::from(byte));
    let (seconds, nanos) = match (kind, bytes.len()) {
        (-1, 4) => (number, 0),
        (-1, 8) => (number % (1 << 34), number >> 34),
        (-1, 12) => (number % (1 << 64), number >> 64),
        // The encoder of emitters before version 5 wrote milliseconds.
        (0, 8) => (number / 1000, number % 1000 * 1_000_000),
        _ => return None,
    };
    let is_valid = seconds < YEAR_10000 && nanos < 1_000_000_000;
    let time = is_valid.then(|| UNIX_EPOCH + Duration::new(seconds as u64, nanos as u32))?;
    Some(humantime::format_rfc3339_millis(time).to_string())
}

/// The library counts each level twice.
const DEPTH_MAX: usize = 100;
const YEAR_10000: u128 = 253_402_300_800;
