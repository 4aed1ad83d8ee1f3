//! CORS: the headers that let a page of another origin read a response.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header};
use ws_codec::Request;

use super::plain::encode_head;

/// The request's `Origin`, in the form that [`allow_origin`] takes.
pub fn page_origin(request: &Request) -> Option<HeaderValue> {
    request.header("origin").and_then(|origin| HeaderValue::try_from(origin).ok())
}

/// The response to an `OPTIONS` request.
pub fn preflight(request: &Request, methods: &'static str) -> Bytes {
    let value = |name| request.header(name).and_then(|value| HeaderValue::try_from(value).ok());
    let mut response = Response::new(());
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    allow_origin(headers, value("origin").as_ref());
    let asked = value("access-control-request-headers");
    headers.extend(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked)));
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static(methods));
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("300"));
    encode_head(&response, None, false).into()
}

/// Lets a page read a response. Its origin must have been checked.
pub fn allow_origin(headers: &mut HeaderMap, origin: Option<&HeaderValue>) {
    let Some(origin) = origin else { return };
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
}
