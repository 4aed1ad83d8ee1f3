//! Finding one cookie among a request's.

use std::borrow::Cow;

/// The first value under `name`. Other cookies may hold any bytes, and are not decoded.
pub fn cookie<'a>(headers: impl Iterator<Item = &'a [u8]>, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = headers.flat_map(|header| header.split(|&byte| byte == b';'));
    let value = pairs
        .find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    let unquoted = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\""));
    Some(String::from_utf8_lossy(unquoted.unwrap_or(value))).filter(|value| !value.is_empty())
}
