//! OpenID Connect, with a provider that the test plays. `browser.rs` has a real one.

use crate::support::token::Key;
use crate::support::*;
use crate::upgrade::Node;

#[test]
fn each_issuer_has_its_own_keys_and_audience_beside_a_shared_secret() {
    let (first, second) = (Provider::start(), Provider::start());
    let mut entry = second.entry();
    (entry["user_prefix"], entry["user_id_claim"]) = ("b/".into(), "email".into());
    let gateway = Gateway::with(json!({"client.token.issuers": [first.entry(), entry]}));
    assert_eq!(first.first_client(&gateway, json!({"sub": "ann"})).channels(), ["#ann"]);
    let claims = json!({"sub": "7", "email": "ann@example.com"});
    assert_eq!(second.first_client(&gateway, claims).channels(), ["#b/ann@example.com"]);
    gateway.connect("ann");

    for token in [
        first.sign(json!({"sub": "ann", "aud": "another"})),
        first.sign(json!({"sub": "ann", "aud": null})),
        first.sign(json!({"sub": "ann", "iss": "https://unknown.example"})),
        first.sign(json!({"sub": "ann", "email": "a@example.com", "iss": second.url()})),
        first.sign(logout(json!({"sub": "ann"}))),
        second.sign(json!({"sub": "7"})),
        second.sign(json!({"sub": "7", "email": "eve@example.com", "channels": ["#ann"]})),
        second.sign(json!({"sub": "7", "email": "ann@example.com", "email_verified": false})),
    ] {
        assert_eq!(gateway.open(&token).disconnect_code(), 3500, "{}", token::claims(&token));
    }
}

#[test]
fn discovery_that_fails_or_names_another_issuer_is_no_verdict() {
    let provider = Provider::start();
    let gateway = Gateway::with(json!({"client.token.issuers": [provider.entry()]}));
    let mut client = gateway.open(&provider.sign(json!({"sub": "ann"})));
    let document =
        json!({"issuer": "https://other.example", "jwks_uri": provider.server.url("/keys")});
    provider.server.expect(DISCOVERY).answer(document);
    let token = provider.sign(logout(json!({"sub": "ann"})));
    drop(provider);
    assert_eq!(client.disconnect_code(), 3004);
    gateway.process.wait_for_log("the discovery document of");
    assert_eq!(post_logout(&gateway, &token).0, 503);
}

#[test]
fn logout_ends_what_it_names_and_keeps_it_out() {
    for (names, codes) in [
        (json!({"sid": "laptop"}), [Some(3503), None, None]),
        (json!({"sid": "laptop", "sub": "7"}), [Some(3503), None, Some(3005)]),
        (json!({"sub": "7"}), [Some(3503); 3]),
    ] {
        let provider = Provider::start();
        let mut entry = provider.entry();
        entry["user_id_claim"] = "name".into();
        let node = Node::with(json!({"client.token.issuers": [entry]}));
        let mut bob =
            provider.first_client(&node, json!({"sub": "8", "name": "bob", "sid": "desk"}));
        let tokens = [json!("laptop"), json!("phone"), Value::Null]
            .map(|sid| provider.sign(json!({"sub": "7", "name": "ann", "sid": sid})));
        let clients = tokens.each_ref().map(|token| node.open(token).connected());
        let mut by_secret = node.connect("ann");
        assert_eq!(node.api("info", json!({}))["result"]["nodes"][0]["num_users"], 2);

        node.replace();
        provider.first_client(&node, json!({"sub": "9", "name": "cy"}));
        assert_eq!(post_logout(&node, &provider.sign(logout(names.clone()))).0, 200);
        node.assert_reaches("#bob", &mut bob);
        node.assert_reaches("#ann", &mut by_secret);
        for ((mut client, token), code) in clients.into_iter().zip(tokens).zip(codes) {
            let Some(code) = code else {
                assert_eq!(client.data(), "marker", "{names}");
                continue;
            };
            assert_eq!(client.disconnect_code(), code, "{names}");
            assert_eq!(node.open(&token).disconnect_code(), 3500, "{names}");
        }
        drop((bob, by_secret));
        node.wait_for_metric("doorbell_channels", 0);
    }
}

#[test]
fn logout_that_comes_again_shuts_no_later_session_out() {
    let provider = Provider::start();
    let gateway = Gateway::with(json!({"client.token.issuers": [provider.entry()]}));
    let mut old = provider.first_client(&gateway, json!({"sub": "ann", "sid": "old"}));
    let request = provider.sign(logout(json!({"sub": "ann"})));
    post_logout(&gateway, &request);
    assert_eq!(old.disconnect_code(), 3503);
    let later = provider.sign(json!({"sub": "ann", "sid": "new", "iat": token::now() + 1}));
    let mut new = gateway.open(&later).connected();
    assert_eq!(post_logout(&gateway, &request).0, 200);
    assert_eq!(new.disconnect_code(), 3005);
    gateway.open(&later).connected();
}

#[test]
fn renewal_moves_a_connection_to_its_new_session() {
    let provider = Provider::start();
    let gateway = Gateway::with(json!({"client.token.issuers": [provider.entry()]}));
    let mut ann = provider.first_client(&gateway, json!({"sub": "ann", "sid": "old"}));
    ann.send_token(&provider.sign(json!({"sub": "ann", "sid": "new"})));
    ann.expect("refresh");
    post_logout(&gateway, &provider.sign(logout(json!({"sid": "old"}))));
    gateway.assert_reaches("#ann", &mut ann);
    post_logout(&gateway, &provider.sign(logout(json!({"sid": "new"}))));
    assert_eq!(ann.disconnect_code(), 3503);
}

#[test]
fn only_a_sound_logout_token_counts() {
    let provider = Provider::start();
    let gateway = Gateway::with(json!({"client.token.issuers": [provider.entry()]}));
    let mut ann = provider.first_client(&gateway, json!({"sub": "ann", "sid": "1"}));
    let with = |field: &str, value: Value| {
        let mut claims = logout(json!({"sub": "ann"}));
        claims[field] = value;
        provider.sign(claims)
    };
    let sound = token::claims(&with("sid", "1".into()));
    for (token, cause) in [
        (with("events", json!({})), "do not name a logout"),
        (with("nonce", "1".into()), "no nonce"),
        (with("sub", Value::Null), "neither sub nor sid"),
        (with("iat", 1.into()), "iat is missing or old"),
        (with("exp", 1.into()), "expired"),
        (with("aud", "another".into()), "another audience"),
        (token::with(sound.clone()), "not in client.token.issuers"),
        (Key::rsa().sign("PS256", &sound), "no configured key"),
        (String::new(), "not a JWT"),
    ] {
        let (status, text) = post_logout(&gateway, &token);
        assert_eq!(status, 400, "{cause}");
        assert_contains(&text, cause);
    }
    gateway.assert_reaches("#ann", &mut ann);
}

#[test]
fn issuer_that_could_not_work_is_refused() {
    for (issuer, cause) in [
        (json!({"url": "https://id.example"}), "needs an audience"),
        (json!({"url": "id.example", "audience": "a"}), "as in the `iss`"),
        (
            json!({"url": format!("https://id.example{DISCOVERY}"), "audience": "a"}),
            "as in the `iss`",
        ),
    ] {
        let config = json!({"client": {"token": {"issuers": [issuer]}}}).to_string();
        assert_contains(&Doorbell::new().file("c.json", &config).fail("check -c c.json"), cause);
    }
}

struct Provider {
    server: Backend,
    key: Key<'static>,
}

impl Provider {
    fn start() -> Self {
        Self { server: Backend::start(), key: Key::rsa() }
    }

    /// Its name in tokens, which has a slash that the configuration lacks.
    fn url(&self) -> String {
        self.server.url("/")
    }

    fn entry(&self) -> Value {
        json!({"url": self.server.url(""), "audience": "webmail"})
    }

    fn sign(&self, claims: Value) -> String {
        let mut all = json!({"iss": self.url(), "aud": ["webmail"], "iat": token::now()});
        all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
        self.key.sign("PS256", &all)
    }

    /// Signs in to a process that has yet to fetch the keys.
    fn first_client(&self, gateway: &Gateway, claims: Value) -> Client {
        let client = gateway.open(&self.sign(claims));
        let discovery = self.server.expect(DISCOVERY);
        assert!(discovery.header("user-agent").unwrap().starts_with("Doorbell/"));
        discovery.answer(json!({"issuer": self.url(), "jwks_uri": self.server.url("/keys")}));
        self.server.expect("/keys").answer(json!({"keys": [self.key.jwk("only")]}));
        client.connected()
    }
}

fn logout(mut claims: Value) -> Value {
    claims["events"] = json!({"http://schemas.openid.net/event/backchannel-logout": {}});
    claims
}

fn post_logout(gateway: &Gateway, token: &str) -> (u16, String) {
    let request = http().post(gateway.url("/oidc/logout")).body(format!("logout_token={token}"));
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

const DISCOVERY: &str = "/.well-known/openid-configuration";
