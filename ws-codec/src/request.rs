//! The head of an HTTP/1 request, parsed in place.

use std::fmt;

use httparse::{EMPTY_HEADER, Header, Status};

/// A request line and its headers, borrowed from the bytes they arrived in.
pub struct Request<'a> {
    method: &'a str,
    target: &'a str,
    minor_version: u8,
    headers: [Header<'a>; HEADERS_MAX],
    header_count: usize,
    head_len: usize,
}

impl<'a> Request<'a> {
    /// Parses the head at the start of `input`. `None` means that it has not ended yet: call again
    /// with the same bytes and more. How many to wait for is the caller's limit to set.
    pub fn parse(input: &'a [u8]) -> Result<Option<Self>, RequestError> {
        let mut headers = [EMPTY_HEADER; HEADERS_MAX];
        let mut parsed = httparse::Request::new(&mut headers);
        let Status::Complete(head_len) = parsed.parse(input).map_err(RequestError::new)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            method: parsed.method.expect("a complete head has a method"),
            target: parsed.path.expect("a complete head has a target"),
            minor_version: parsed.version.expect("a complete head has a version"),
            header_count: parsed.headers.len(),
            headers,
            head_len,
        }))
    }

    /// The length of the head, blank line included. A body or the first frame starts here.
    pub fn head_len(&self) -> usize {
        self.head_len
    }

    /// The method, as sent.
    pub fn method(&self) -> &'a str {
        self.method
    }

    /// The path and query, as sent.
    pub fn target(&self) -> &'a str {
        self.target
    }

    /// The target up to its `?`, still percent-encoded.
    pub fn path(&self) -> &'a str {
        self.target.split_once('?').map_or(self.target, |(path, _)| path)
    }

    /// The target after its `?`, still percent-encoded. Empty if there is none.
    pub fn query(&self) -> &'a str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }

    /// 0 for HTTP/1.0 and 1 for HTTP/1.1.
    pub fn minor_version(&self) -> u8 {
        self.minor_version
    }

    /// Every header's name and value, in the order sent.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> {
        self.fields().iter().map(|header| (header.name, header.value))
    }

    /// The value of the first header called `name`, in any case.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        values(self.fields(), name).next()
    }

    /// The comma-separated items of all headers called `name`, trimmed, without the empty ones.
    pub fn list(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        list(self.fields(), name)
    }

    /// Whether `token`, in any case, is an item of the [`list`](Self::list) called `name`.
    pub fn has_token(&self, name: &str, token: &str) -> bool {
        has_token(self.fields(), name, token)
    }

    pub(crate) fn fields(&self) -> &[Header<'a>] {
        &self.headers[..self.header_count]
    }
}

/// Leaves out the query and the headers, which carry credentials.
impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}

/// Why some bytes are not the head of an HTTP/1 request.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// The method, the target or a line ending is malformed.
    #[error("malformed HTTP request line or line ending")]
    MalformedLine,
    /// The version is neither HTTP/1.0 nor HTTP/1.1.
    #[error("the HTTP version must be 1.0 or 1.1")]
    MalformedVersion,
    /// A header's name or value holds a byte that it may not.
    #[error("malformed HTTP header")]
    MalformedHeader,
    /// There are more than 100 headers.
    #[error("more than {HEADERS_MAX} headers")]
    TooManyHeaders,
}

impl RequestError {
    fn new(error: httparse::Error) -> Self {
        use httparse::Error;
        match error {
            Error::NewLine | Error::Status | Error::Token => Self::MalformedLine,
            Error::Version => Self::MalformedVersion,
            Error::HeaderName | Error::HeaderValue => Self::MalformedHeader,
            Error::TooManyHeaders => Self::TooManyHeaders,
        }
    }

    /// The HTTP status to answer with.
    pub fn status(&self) -> u16 {
        match self {
            Self::MalformedLine | Self::MalformedVersion | Self::MalformedHeader => 400,
            Self::TooManyHeaders => 431,
        }
    }
}

pub(crate) fn values<'a>(headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name)).map(|h| h.value)
}

pub(crate) fn list<'a>(headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    values(headers, name)
        .flat_map(|value| value.split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

pub(crate) fn has_token(headers: &[Header<'_>], name: &str, token: &str) -> bool {
    list(headers, name).any(|item| item.eq_ignore_ascii_case(token.as_bytes()))
}

/// A browser behind a few proxies sends about 30. The table lives on the stack, at 32 bytes each.
pub(crate) const HEADERS_MAX: usize = 100;
