//! Which pages may connect.

use wildmatch::WildMatchPattern;

/// The allowed origins, as patterns in which `*` is any run of characters.
pub struct Origins {
    patterns: Vec<WildMatchPattern<'*', '\0'>>,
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
        let compile = |pattern: &String| {
            WildMatchPattern::new(&pattern.trim_end_matches('/').to_ascii_lowercase())
        };
        Self { patterns: patterns.map(compile).collect(), any: allowed.iter().any(|p| p == "*") }
    }

    /// Judges a request by its `Origin` and `Host` headers. One with no origin is not a page's.
    pub fn check(&self, origin: Option<&[u8]>, host: Option<&[u8]>) -> Origin {
        let Some(origin) = origin else { return Origin::Trusted };
        let origin = String::from_utf8_lossy(origin).to_ascii_lowercase();
        let origin = origin.trim_end_matches('/');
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

fn is_own(origin: &str, host: &[u8]) -> bool {
    let (authority, default_port) = match origin.split_once("://") {
        Some(("http", authority)) => (authority, b":80".as_slice()),
        Some(("https", authority)) => (authority, b":443".as_slice()),
        _ => return false,
    };
    let authority = authority.as_bytes();
    let authority = authority.strip_suffix(default_port).unwrap_or(authority);
    host.strip_suffix(default_port).unwrap_or(host).eq_ignore_ascii_case(authority)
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
            ("https://*.example", "https://a.b.example", Trusted),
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
