//! The headers of a client's request that its backend is to be shown.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::limit::ITEM_BYTES;
use crate::options::{Options, Proxy};

#[derive(Clone, Default, PartialEq)]
pub struct Headers {
    /// From its HTTP request.
    pub real: Vec<(HeaderName, HeaderValue)>,
    /// From its connect request, since a browser's script cannot set real headers.
    pub emulated: Vec<(HeaderName, HeaderValue)>,
}

/// Headers as lines of `name:value`, in one allocation. An idle connection may keep them for days.
#[derive(Clone, PartialEq)]
pub struct PackedHeaders(pub Box<[u8]>);

impl Headers {
    pub fn footprint(&self) -> usize {
        let all = self.real.iter().chain(&self.emulated);
        all.map(|(name, value)| name.as_str().len() + value.len() + ITEM_BYTES).sum()
    }

    /// Whether there are cookies, and a session check to show them to.
    pub fn has_cookies_to_check(&self, options: &Options) -> bool {
        options.client.session_check.is_on()
            && self.real.iter().any(|(name, _)| name == header::COOKIE)
    }

    pub fn for_session_check(&self, options: &Options) -> PackedHeaders {
        let is_forwarded = |name: &str| {
            options.client.session_check.forwarded().any(|it| it.eq_ignore_ascii_case(name))
        };
        let all = self.real.iter().filter(|(name, _)| is_forwarded(name.as_str()));
        let pieces =
            all.flat_map(|(name, it)| [name.as_str().as_bytes(), b":", it.as_bytes(), b"\n"]);
        PackedHeaders(pieces.collect::<Vec<_>>().concat().into())
    }

    /// Forgets those that no webhook needs once the client is connected.
    pub fn keep_for_later(&mut self, options: &Options) {
        let is_needed = |name: &HeaderName, list: fn(&Proxy) -> &[String]| {
            options.later_proxies().any(|proxy| is_listed(list(proxy), name.as_str()))
        };
        self.real.retain(|(name, _)| is_needed(name, |proxy| &proxy.http_headers));
        self.emulated.retain(|(name, _)| is_needed(name, |proxy| &proxy.emulated_headers));
    }

    /// Static headers, overridden by emulated ones, overridden by real ones.
    pub fn for_proxy(&self, proxy: &Proxy) -> HeaderMap {
        let fixed = proxy.static_headers().into_iter();
        let mut headers: HeaderMap =
            fixed.filter_map(|(name, value)| pair(name, value.expose().as_bytes())).collect();
        let kinds = [(&self.emulated, &proxy.emulated_headers), (&self.real, &proxy.http_headers)];
        for (offered, listed) in kinds {
            let allowed = offered.iter().filter(|(name, _)| is_listed(listed, name.as_str()));
            headers.extend(allowed.cloned().collect::<HeaderMap>());
        }
        headers
    }
}

impl PackedHeaders {
    pub fn unpack(&self) -> HeaderMap {
        let header = |line: &[u8]| {
            let mut parts = line.splitn(2, |&byte| byte == b':');
            pair(str::from_utf8(parts.next()?).ok()?, parts.next()?)
        };
        self.0.split(|&byte| byte == b'\n').filter_map(header).collect()
    }
}

pub fn is_listed(names: &[String], name: &str) -> bool {
    names.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

/// A header, unless the text could not be one.
pub fn pair(name: &str, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    Some((name.try_into().ok()?, value.try_into().ok()?))
}

/// The first value under `name`. Other cookies may hold any bytes, and are not decoded.
pub fn cookie<'a>(headers: impl Iterator<Item = &'a [u8]>, name: &str) -> Option<Cow<'a, str>> {
    let mut pairs = headers.flat_map(|header| header.split(|&byte| byte == b';'));
    let value = pairs
        .find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    let unquoted = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\""));
    Some(String::from_utf8_lossy(unquoted.unwrap_or(value))).filter(|value| !value.is_empty())
}
