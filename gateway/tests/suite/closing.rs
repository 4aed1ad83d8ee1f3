//! How connections end, and that the client always learns why.

use std::io::Write;
use std::net::Shutdown;

use crate::support::raw::{CLOSE, FIN, TEXT, frame, frame_header};
use crate::support::*;

#[test]
fn close_is_echoed_and_the_stream_ends() {
    let gateway = Gateway::start();
    let mut client = Raw::sign_in(&gateway, "ann");
    assert_eq!(client.send(frame(FIN | CLOSE, b"\x03\xE8bye")).close_code(), Some(1000));
    assert_eq!(client.rest(), b"");
    drop(client);
    gateway.wait_for_metric("doorbell_connections", 0);
}

#[test]
fn empty_close_gets_a_legal_reply() {
    let gateway = Gateway::start();
    let code = Raw::sign_in(&gateway, "ann").send(frame(FIN | CLOSE, "")).close_code();
    assert!(matches!(code, None | Some(1000)), "{code:?}");
}

#[test]
fn illegal_close_payload_is_a_protocol_error() {
    let gateway = Gateway::start();
    let reserved = [0_u16, 999, 1005, 1006, 1015, 5000].map(|code| code.to_be_bytes().to_vec());
    for payload in reserved.into_iter().chain([vec![3]]) {
        let code = Raw::sign_in(&gateway, "ann").send(frame(FIN | CLOSE, &payload)).close_code();
        assert_eq!(code, Some(1002), "{payload:?}");
    }
}

#[test]
fn client_still_writing_an_oversized_frame_reads_1009_every_time() {
    let gateway = Gateway::start();
    let oversized = [frame_header(FIN | TEXT, 1 << 20), vec![0; 128 * 1024]].concat();
    for run in 0..1000 {
        let mut client = Raw::sign_in(&gateway, "ann");
        assert_eq!(client.send(&oversized).send(&oversized).close_code(), Some(1009), "run {run}");
    }
}

#[test]
fn gateway_half_closes_and_discards_input_for_a_bounded_time() {
    let gateway = Gateway::start();
    let mut client = Raw::sign_in(&gateway, "ann");
    assert_eq!(client.send(frame_header(FIN | TEXT, 1 << 30)).close_code(), Some(1009));
    assert_eq!(client.rest(), b"");
    eventually("the gateway hangs up", || client.stream().write(&[0; 1024]).is_err());
}

#[test]
fn client_that_leaves_without_a_close_frame_is_forgotten() {
    let gateway = Gateway::start();
    let [by_fin, by_reset] = ["ann", "bob"].map(|user| Raw::sign_in(&gateway, user));
    gateway.wait_for_metric("doorbell_connections", 2);

    by_fin.stream().shutdown(Shutdown::Write).unwrap();
    gateway.wait_for_metric("doorbell_connections", 1);

    socket2::SockRef::from(by_reset.stream()).set_linger(Some(Default::default())).unwrap();
    drop(by_reset);
    gateway.wait_for_metric("doorbell_connections", 0);
}
