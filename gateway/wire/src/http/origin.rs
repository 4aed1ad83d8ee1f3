//! Which pages may connect.

use doorbell_core::Glob;

/// The allowed origins, as patterns.
pub struct Origins {
    patterns: Vec<Glob>,
    /// The list has a lone `*`.
    any: bool,
}

/// What a request's `Origin` earns it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Trusted,
    /// Only a lone `*` let it in. Its cookies do not count, or any site could act as its visitors.
    Tolerated,
    Refused,
}

impl Origins {
    pub fn new(allowed: &[String]) -> Self {
        let patterns = allowed.iter().filter(|pattern| *pattern != "*");
        let patterns = patterns.filter_map(|pattern| compile(pattern)).collect();
        Self { patterns, any: allowed.iter().any(|p| p == "*") }
    }

    /// Why no browser's origin can match `pattern`, if none can.
    pub fn flaw_of(pattern: &str) -> Option<&'static str> {
        let lower = pattern.to_ascii_lowercase();
        let (trimmed, starts) = (as_browsers_write(&lower), |scheme| lower.starts_with(scheme));
        if (trimmed.ends_with(":443") && !starts("http://"))
            || (trimmed.ends_with(":80") && !starts("https://"))
        {
            return Some("a browser leaves out the default port");
        }
        let host = match pattern.split_once("://") {
            Some(("ws" | "wss", _)) => return Some("it is the page's, so it begins with http"),
            Some((_, host)) => host,
            None if pattern.starts_with(['*', '{']) || pattern.starts_with("http*") => pattern,
            None if pattern == "null" => return None,
            None => return Some("it has no scheme, such as https://"),
        };
        let is_of_host = |mark: char| {
            mark.is_ascii_alphanumeric()
                || "*?-._:[]{}".contains(mark)
                || (mark == ',' && host.contains('{'))
        };
        if compile(pattern).is_none() {
            return Some("a '{' is not closed");
        }
        host.trim_end_matches('/').chars().find(|&mark| !is_of_host(mark)).map(|mark| match mark {
            '/' => "an origin has no path",
            '\u{80}'.. => "a browser sends such a name in its xn-- form",
            _ => "each entry is one origin, and its wildcards are *, ? and {a,b}",
        })
    }

    /// Judges a request by its `Origin` and `Host` headers. One with no origin is not a page's.
    pub fn check(&self, origin: Option<&[u8]>, host: Option<&[u8]>) -> Origin {
        let Some(origin) = origin else { return Origin::Trusted };
        let origin = String::from_utf8_lossy(origin).to_ascii_lowercase();
        let origin = as_browsers_write(&origin);
        if self.patterns.iter().any(|pattern| pattern.matches(origin)) {
            Origin::Trusted
        } else if self.any {
            Origin::Tolerated
        } else if self.patterns.is_empty() && host.is_some_and(|host| is_own(origin, host)) {
            Origin::Trusted
        } else {
            Origin::Refused
        }
    }
}

/// Brackets are plain here, since they enclose an IPv6 address.
fn compile(pattern: &str) -> Option<Glob> {
    Glob::new(&as_browsers_write(&pattern.to_ascii_lowercase()).replace('[', r"\["))
}

/// Without a slash at its end, or the port that its scheme implies.
fn as_browsers_write(origin: &str) -> &str {
    let origin = origin.trim_end_matches('/');
    let default_port = authority_and_default_port(origin).map_or("", |(_, port)| port);
    // `https://*:443` must not come to match every port.
    origin.strip_suffix(default_port).filter(|rest| !rest.ends_with('*')).unwrap_or(origin)
}

fn is_own(origin: &str, host: &[u8]) -> bool {
    let Some((authority, default_port)) = authority_and_default_port(origin) else { return false };
    let authority = authority.strip_suffix(default_port).unwrap_or(authority);
    let host = host.strip_suffix(default_port.as_bytes()).unwrap_or(host);
    host.eq_ignore_ascii_case(authority.as_bytes())
}

/// `None` unless the scheme is HTTP or HTTPS.
fn authority_and_default_port(origin: &str) -> Option<(&str, &'static str)> {
    match origin.split_once("://")? {
        ("http", authority) => Some((authority, ":80")),
        ("https", authority) => Some((authority, ":443")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Origin::*;
    use super::*;

    #[test]
    fn origins_are_judged_whole() {
        for (allowed, origin, expected) in [
            ("", "http://gateway.example:8000", Trusted),
            ("", "http://gateway.example:8001", Refused),
            ("", "null", Refused),
            ("https://App.example/", "https://app.EXAMPLE", Trusted),
            ("https://app.example", "https://app.example.other.test", Refused),
            ("https://app.example", "http://gateway.example:8000", Refused),
            ("https://app.example:443", "https://app.example", Trusted),
            ("https://app.example:443", "https://app.example:8443", Refused),
            ("http://app.example:443", "http://app.example", Refused),
            ("https://app.*:443", "https://app.example:8443", Refused),
            ("https://*.example", "https://a.b.example", Trusted),
            ("https://{app,www}?.example", "https://www2.example", Trusted),
            ("https://{app,www}?.example", "https://dev2.example", Refused),
            ("http://[::1]:*", "http://[::1]:3000", Trusted),
            ("* https://app.example", "https://app.example", Trusted),
            ("* https://app.example", "https://other.test", Tolerated),
        ] {
            let origins =
                Origins::new(&allowed.split_whitespace().map(Into::into).collect::<Vec<_>>());
            let verdict = origins.check(Some(origin.as_bytes()), Some(b"gateway.example:8000"));
            assert_eq!(verdict, expected, "{origin} against {allowed:?}");
        }
    }
}
