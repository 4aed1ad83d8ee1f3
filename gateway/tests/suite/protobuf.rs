//! The SDKs' endpoint in Protobuf, byte for byte, and payloads that are not JSON.

use tungstenite::Message;

use crate::support::*;

#[test]
fn commands_replies_and_pushes_have_their_field_numbers() {
    let gateway = binary_gateway();
    let mut ann = sign_in(&gateway);
    let channel = field(1, b"bin:a");
    send(&mut ann, &[command(2, 5, &channel), command(3, 5, &channel)].concat());
    assert_eq!(receive(&mut ann), command(2, 6, b""));
    let error = [&[1 << 3, 105], &*field(2, b"already subscribed")].concat();
    assert_eq!(receive(&mut ann), command(3, 2, &error));

    gateway.api("publish", json!({"channel": "bin:a", "b64data": "/wAK"}));
    let push = [field(2, b"bin:a"), field(4, &field(4, b"\xFF\0\n"))].concat();
    assert_eq!(receive(&mut ann), delimited(&field(4, &push)));

    send(&mut ann, &command(4, 6, &channel));
    assert_eq!(receive(&mut ann), command(4, 7, b""));
    send(&mut ann, b"\x05\x08");
    assert_eq!(Sdk::over(ann).close_code(), 3501);
}

#[test]
fn payload_that_is_not_json_needs_a_binary_channel_and_reaches_notify_in_base64() {
    let gateway = binary_gateway();
    let claims = json!({"sub": "bob", "channels": ["bin:a"]});
    let mut bob = gateway.open(&token::with(claims)).connected();
    let mut ann = sign_in(&gateway);
    let publish = |channel: &[u8]| [field(1, channel), field(2, b"\xFF\0\n")].concat();

    send(&mut ann, &command(2, 7, &publish(b"text")));
    let error = [&[1 << 3, 107], &*field(2, b"bad request")].concat();
    assert_eq!(receive(&mut ann), command(2, 2, &error));

    send(&mut ann, &command(3, 7, &publish(b"bin:a")));
    assert_eq!(receive(&mut ann), command(3, 8, b""));
    assert_eq!(bob.expect("pub")["b64data"], "/wAK");
}

fn binary_gateway() -> Gateway {
    Gateway::with(json!({
        "channel.without_namespace.allow_publish_for_client": true,
        "channel.namespaces": [{
            "name": "bin",
            "publication_data_format": "binary",
            "allow_subscribe_for_client": true,
            "allow_publish_for_client": true,
        }],
    }))
}

fn sign_in(gateway: &Gateway) -> Client {
    let mut client = gateway.upgrade("/connection/websocket?format=protobuf").open();
    let token = token::with(json!({"sub": "ann", "b64info": "/w=="}));
    send(&mut client, &command(1, 4, &field(1, token.as_bytes())));
    let reply = receive(&mut client);
    assert_eq!(reply[1..4], [1 << 3, 1, 5 << 3 | 2], "id 1, and a connect result");
    assert!(reply.ends_with(&[7 << 3, 25, 8 << 3, 1]), "ping 25, and pong");
    client
}

fn send(client: &mut Client, bytes: &[u8]) {
    client.send(bytes.to_vec());
}

fn receive(client: &mut Client) -> Vec<u8> {
    match client.socket.read().unwrap() {
        Message::Binary(bytes) => bytes.into(),
        other => panic!("expected binary, got {other:?}"),
    }
}

/// A command or a reply: an id, and a body under a field number.
fn command(id: u8, number: u8, body: &[u8]) -> Vec<u8> {
    delimited(&[&[1 << 3, id], &*field(number, body)].concat())
}

fn field(number: u8, bytes: &[u8]) -> Vec<u8> {
    [vec![number << 3 | 2], delimited(bytes)].concat()
}

fn delimited(bytes: &[u8]) -> Vec<u8> {
    match bytes.len() {
        length @ ..128 => [&[length as u8], bytes].concat(),
        length => [&[length as u8 | 0x80, (length >> 7) as u8], bytes].concat(),
    }
}
