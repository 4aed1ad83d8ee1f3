//! Whose address a client has behind a proxy, as `limits.address_connection_limit` shows it.

use std::net::Ipv4Addr;

use rustls::version::TLS13;

use crate::support::*;

/// The last parts of two loopback addresses.
const PROXY: u8 = 2;
const STRANGER: u8 = 3;

#[test]
fn forwarded_header_is_read_from_the_right_and_only_from_a_proxy() {
    let gateway = Gateway::with(settings(false));
    let mut held = Vec::new();
    for (peer, hops, status) in [
        (PROXY, "192.0.2.1", 101),
        (PROXY, "192.0.2.1", 429),
        (PROXY, "192.0.2.9, 192.0.2.1", 429),
        (PROXY, "192.0.2.9\r\nX-Forwarded-For: 192.0.2.1", 429),
        (PROXY, "192.0.2.1, 10.1.2.3", 429),
        (PROXY, "::ffff:192.0.2.1", 429),
        (PROXY, "192.0.2.1, 192.0.2.2:4711", 101),
        (PROXY, "2001:db8::1", 101),
        (PROXY, "2001:db8::2", 429),
        (STRANGER, "192.0.2.3", 101),
        (STRANGER, "192.0.2.4", 429),
    ] {
        let mut client = Raw::connect_from(peer, gateway.address);
        let response = client.send(upgrade(&format!("X-Forwarded-For: {hops}\r\n"))).response();
        assert_eq!(response.status, status, "{hops} from {peer}");
        held.push(client);
    }
}

#[test]
fn only_the_configured_header_counts() {
    let mut settings = settings(false);
    settings["http_server.forwarded_header"] = "Forwarded".into();
    let gateway = Gateway::with(settings);
    let mut held = Vec::new();
    for (headers, status) in [
        ("Forwarded: for=\"[2001:db8::1]:4711\";proto=https\r\n", 101),
        ("Forwarded: proto=https;For=\"[2001:db8::1]\"\r\nX-Forwarded-For: 192.0.2.1\r\n", 429),
        ("Forwarded: for=192.0.2.1\r\n", 101),
    ] {
        let mut client = Raw::connect_from(PROXY, gateway.address);
        assert_eq!(client.send(upgrade(headers)).response().status, status, "{headers}");
        held.push(client);
    }
}

#[test]
fn proxy_header_names_the_client_whether_joined_or_split_anywhere() {
    let gateway = Gateway::with(settings(true));
    let mut held = Vec::new();
    for (version, other) in [(v1 as fn(u8) -> Vec<u8>, v2 as fn(u8) -> Vec<u8>), (v2, v1)] {
        for cut in 0..=version(100).len() {
            let host = 100 + held.len() as u8;
            let bytes = [version(host), upgrade("").into()].concat();
            let mut first = Raw::connect_from(PROXY, gateway.address);
            first.send(&bytes[..cut]);
            // A round trip gives the gateway the time to read the first piece alone.
            gateway.status("/health");
            first.send(&bytes[cut..]).expect_connected();
            held.push(first);

            let mut second = Raw::connect_from(PROXY, gateway.address);
            assert_eq!(
                second.send([other(host), upgrade("").into()].concat()).response().status,
                429
            );
        }
    }
}

#[test]
fn proxy_header_is_required_of_a_proxy_and_refused_from_others() {
    let gateway = Gateway::with(settings(true));
    let from = |peer, header: &[u8]| {
        let mut client = Raw::connect_from(peer, gateway.address);
        client.send([header, upgrade("").as_bytes()].concat());
        client
    };
    from(STRANGER, b"").expect_connected();
    assert_eq!(from(STRANGER, &v1(1)).response().status, 400);
    from(PROXY, b"PROXY UNKNOWN\r\n").expect_connected();
    from(PROXY, b"PROXY TCP6 2001:db8::1 2001:db8::2 4711 443\r\n").expect_connected();
    for header in [&b""[..], b"PROXY TCP4 nonsense\r\n"] {
        assert_eq!(from(PROXY, header).rest(), b"");
    }
    gateway.wait_for_metric("doorbell_refused_total{reason=\"proxy_protocol\"}", 2);
}

#[test]
fn proxy_header_comes_before_tls() {
    let certificate = Certificate::new();
    let (gateway, client) = (certificate.gateway(settings(true)), certificate.client(&TLS13));
    let mut held = Vec::new();
    for (header, cut, status) in
        [(v1(1), 0, 101), (v2(2), 9, 101), (v2(1), 28, 429), (v1(2), 9, 429)]
    {
        let mut plain = Raw::connect_from(PROXY, gateway.address);
        plain.send(&header[..cut]);
        gateway.status("/health");
        let mut secured = plain.secured_after(&header[cut..], &client);
        assert_eq!(secured.send(upgrade("")).response().status, status);
        held.push(secured);
    }
}

fn settings(proxy_protocol: bool) -> Value {
    json!({
        "http_server.trusted_proxies": [Ipv4Addr::new(127, 0, 0, PROXY), "10.0.0.0/8"],
        "http_server.proxy_protocol": proxy_protocol,
        "limits.address_connection_limit": 1,
    })
}

fn upgrade(headers: &str) -> String {
    let target = format!("/notify?token={}", token::of("ann"));
    raw::get(&target, &format!("{}{headers}", raw::UPGRADE_HEADERS))
}

/// The header for a client at 192.0.2.`host`.
fn v1(host: u8) -> Vec<u8> {
    format!("PROXY TCP4 192.0.2.{host} 192.0.2.0 4711 443\r\n").into()
}

fn v2(host: u8) -> Vec<u8> {
    let addresses_and_ports = [192, 0, 2, host, 192, 0, 2, 0, 18, 103, 1, 187];
    [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0C"[..], &addresses_and_ports].concat()
}
