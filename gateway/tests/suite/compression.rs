//! permessage-deflate.

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};

use crate::support::raw::{COMPRESSED, FIN, TEXT};
use crate::support::*;

#[test]
fn it_is_declined_by_default_and_a_compressed_frame_is_then_1002() {
    let gateway = Gateway::start();
    let (mut ann, agreed) = offer(&gateway, "/notify");
    assert_eq!(agreed, None);
    assert_eq!(ann.send(compressed(&padded_token(200))).close_code(), Some(1002));
}

#[test]
fn shared_and_direct_frames_each_decode_with_no_context() {
    let gateway = Gateway::with(json!({"uni_websocket.compression": true}));
    let mut plain = Raw::sign_in(&gateway, "ann");
    let mut tabs = [(); 2].map(|()| {
        let (mut tab, agreed) = offer(&gateway, "/notify");
        assert_contains(agreed.as_ref().unwrap(), "server_no_context_takeover");
        assert_contains(agreed.as_ref().unwrap(), "client_no_context_takeover");
        assert!(inflated(tab.send(compressed(&padded_token(200))))["connect"].is_object());
        tab
    });
    let data = "ring ".repeat(10_000);
    for _ in 0..3 {
        gateway.publish("#ann", data.as_str());
        assert!(plain.expect("pub")["data"] == data);
        tabs.iter_mut().for_each(|tab| assert!(inflated(tab)["pub"]["data"] == data));
        assert!(inflated(tabs[0].send(compressed(&padded_token(200))))["refresh"].is_object());
    }
}

#[test]
fn message_below_the_minimum_size_goes_as_it_is() {
    let gateway = Gateway::with(json!({
        "websocket.compression": true,
        "websocket.compression_min_size": 500,
        "client.subscribe_to_user_personal_channel.enabled": true,
    }));
    let (mut ann, _) = offer(&gateway, "/connection/websocket");
    let connect = json!({"id": 1, "connect": {"token": token::of("ann")}});
    ann.send(compressed(&connect.to_string())).expect("connect");
    gateway.publish("#ann", "x".repeat(500));
    assert_eq!(inflated(&mut ann)["push"]["pub"]["data"], "x".repeat(500));
}

#[test]
fn inflated_size_is_capped_at_ten_times_the_message_limit() {
    let gateway = Gateway::with(
        json!({"uni_websocket.compression": true, "uni_websocket.message_size_limit": 1000}),
    );
    let (mut ann, _) = offer(&gateway, "/notify");
    assert!(inflated(ann.send(compressed(&padded_token(10_000))))["connect"].is_object());
    assert_eq!(ann.send(compressed(&padded_token(10_001))).close_code(), Some(1009));
}

/// Upgrades with a browser's offer, and returns the extensions that were agreed.
fn offer(gateway: &Gateway, path: &str) -> (Raw, Option<String>) {
    let offer = "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n";
    let mut client = Raw::connect(gateway.address);
    let response = client.send(raw::get(path, &[raw::UPGRADE_HEADERS, offer].concat())).response();
    assert_eq!(response.status, 101);
    (client, response.header("sec-websocket-extensions").map(str::to_owned))
}

/// A message of `size` bytes that signs in, or renews.
fn padded_token(size: usize) -> String {
    format!("{:size$}", json!({"token": token::of("ann")}).to_string())
}

fn compressed(message: &str) -> Vec<u8> {
    let mut out = Vec::with_capacity(message.len() + 64);
    let mut deflate = Compress::new(Compression::default(), false);
    deflate.compress_vec(message.as_bytes(), &mut out, FlushCompress::Sync).unwrap();
    raw::frame(FIN | COMPRESSED | TEXT, out.strip_suffix(TAIL).unwrap())
}

#[track_caller]
fn inflated(client: &mut Raw) -> Value {
    let (opcode, payload) = client.frame();
    assert_eq!(opcode, COMPRESSED | TEXT, "{}", payload.escape_ascii());
    assert!(payload.len() < 2000, "{} bytes", payload.len());
    let (input, mut out) = ([&payload, TAIL].concat(), Vec::with_capacity(100_000));
    Decompress::new(false).decompress_vec(&input, &mut out, FlushDecompress::Sync).unwrap();
    serde_json::from_slice(&out).unwrap()
}

/// What RFC 7692 leaves off the end of each message.
const TAIL: &[u8] = &[0, 0, 0xFF, 0xFF];
