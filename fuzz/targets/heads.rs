//! A head, read as a request and as a response, ends in one place whatever follows it, and nothing
//! in a request can add a line to its answer.

#![no_main]

use ws_codec::{ClientHandshake, Request};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The nonce of RFC 6455's example, so that the seeds hold a response that is accepted.
    let client = ClientHandshake::new(*b"the sample nonce");
    check_end(input, |input| client.read_response(input));
    check_end(input, |input| {
        Ok::<_, ws_codec::RequestError>(Request::parse(input)?.map(|head| head.head_len()))
    });
    if let Ok(Some(request)) = Request::parse(input) {
        check_request(&request, &client);
    }
});

fn check_end<E: PartialEq>(input: &[u8], length_of: impl Fn(&[u8]) -> Result<Option<usize>, E>) {
    let Ok(Some(length)) = length_of(input) else { return };
    assert!(length_of(&input[..length]) == Ok(Some(length)));
    for cut in [length - 1, length - 2, input.len() % length] {
        assert!(length_of(&input[..cut]) == Ok(None), "a good head fails when cut at {cut}");
    }
}

fn check_request(request: &Request, client: &ClientHandshake) {
    assert!(request.target().starts_with(request.path()) && !request.path().contains('?'));
    assert!(request.target().ends_with(request.query()));
    for (name, value) in request.headers() {
        assert!(!value.contains(&b'\r') && !value.contains(&b'\n'));
        assert!(request.header(name).is_some());
    }

    let Ok(upgrade) = request.upgrade() else { return };
    let protocol =
        request.list("sec-websocket-protocol").find_map(|item| str::from_utf8(item).ok());
    let mut response = Vec::new();
    upgrade.write_response(protocol, None, &mut response);
    let lines = response.iter().filter(|&&byte| byte == b'\n').count();
    assert_eq!(lines, 5 + usize::from(protocol.is_some()));

    let is_ours = request.header("sec-websocket-key") == Some(b"dGhlIHNhbXBsZSBub25jZQ==");
    let accepted = client.read_response(&response) == Ok(Some(response.len()));
    assert_eq!(accepted, is_ours);
}
