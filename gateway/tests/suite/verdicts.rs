//! What a backend or another client does never earns a client a final close code.

use crate::support::*;

#[test]
fn subscription_beyond_the_limit_that_a_backend_asks_for_lets_the_client_back() {
    let gateway = Gateway::with(json!({"client.channel_limit": 1}));
    let mut ann = gateway.connect("ann");
    gateway.api("subscribe", json!({"user": "ann", "channel": "news"}));
    assert_eq!(ann.disconnect_code(), 3010);
}

#[test]
fn another_members_binary_info_does_not_close_a_json_client() {
    let options = json!({
        "join_leave": true, "force_push_join_leave": true, "presence": true, "allow_presence_for_subscriber": true,
    });
    let gateway = Gateway::with(json!({"channel.without_namespace": options}));
    let mut ann = Sdk::with_claims(&gateway, json!({"sub": "ann", "channels": ["room"]}));
    assert!(ann.push().get("join").is_some());
    let _bob = gateway
        .open(&token::with(json!({"sub": "bob", "channels": ["room"], "b64info": "/w=="})))
        .connected();
    assert_eq!(ann.push()["join"]["info"]["user"], "bob");
    assert_eq!(
        ann.call("presence", json!({"channel": "room"}))["presence"].as_object().unwrap().len(),
        2
    );
    ann.assert_hears(&gateway, "room");
}
