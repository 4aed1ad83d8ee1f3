//! Which keys there are, and of what type.

use doorbell_core::options::Secret;
use serde_json::Value;

use super::Config;
use crate::ingress::options::ApiKey;

/// The defaults, with one item in each list of sections to show that list's keys.
pub fn schema() -> Value {
    let mut config = Config::default();
    config.endpoints.fill_default_paths();
    config.socketio.endpoint.handler_prefix = config.endpoints.socketio.handler_prefix.clone();
    config.http_server.internal_port = Some(0);
    config.channel.namespaces.push(Default::default());
    config.rpc.namespaces.push(Default::default());
    config.http_api.keys.push(ApiKey { methods: Some(Vec::new()), ..ApiKey::default() });
    config.client.token.issuers.push(Default::default());
    config.ingest.push(Default::default());
    config.proxies.push(Default::default());
    config.consumers.push(Default::default());
    config.client.connect_code_to_unidirectional_disconnect.transforms.push(Default::default());
    let (client, channel) = (&mut config.client.proxy, &mut config.channel.proxy);
    let fixed = [
        &mut client.connect,
        &mut client.refresh,
        &mut channel.subscribe,
        &mut channel.publish,
        &mut channel.sub_refresh,
        &mut config.rpc.proxy,
    ];
    for proxy in fixed.into_iter().chain(&mut config.proxies) {
        proxy.http.status_to_code_transforms.push(Default::default());
    }

    let mut schema = serde_json::to_value(config).expect("a configuration is plain data");
    for (section, keys) in MEANINGLESS {
        let section = schema.pointer_mut(section).and_then(Value::as_object_mut);
        section.expect("the table names only sections").retain(|key, _| !keys.contains(&&**key));
    }
    schema
}

impl Config {
    /// Every key and its value, with secrets hidden.
    pub fn shown(&self) -> Value {
        let mut shown = serde_json::to_value(self).expect("a configuration is plain data");
        keep_showable(&mut shown, &schema());
        shown
    }
}

fn keep_showable(value: &mut Value, schema: &Value) {
    match (value, schema) {
        (Value::Object(section), Value::Object(known)) if !known.is_empty() => {
            section.retain(|key, _| known.contains_key(key));
            section.iter_mut().for_each(|(key, value)| keep_showable(value, &known[key]));
        }
        (Value::Array(items), _) => items.iter_mut().for_each(|it| keep_showable(it, &schema[0])),
        // One PEM text often holds both a certificate and its key.
        (Value::String(text), _) if text.contains("PRIVATE KEY") => *text = Secret::HIDDEN.into(),
        _ => {}
    }
}

/// Sections that share a type, and the keys of that type which each has no use for. Left out of the
/// schema, they are refused like any unknown key.
const MEANINGLESS: &[(&str, &[&str])] = &[
    ("/websocket", &["enabled", "disable_disconnect_push", "disable_closing_handshake"]),
    ("/uni_websocket", &["disabled"]),
    ("/socketio", &["disabled", "disable_disconnect_push", "disable_closing_handshake"]),
    ("/socketio/redis", &["cluster_address"]),
    ("/client/token", &["enabled"]),
    ("/client/subscription_token", &["issuers"]),
    ("/client/proxy/connect", &["name"]),
    ("/client/proxy/refresh", &["name"]),
    ("/channel/without_namespace", &["name"]),
    ("/channel/proxy/subscribe", &["name", "enabled"]),
    ("/channel/proxy/publish", &["name", "enabled"]),
    ("/channel/proxy/sub_refresh", &["name", "enabled"]),
    ("/rpc/without_namespace", &["name"]),
    ("/rpc/proxy", &["name", "enabled"]),
    ("/proxies/0", &["enabled"]),
    ("/consumers/0/kafka/tls", &["server_name"]),
    ("/bus/nats", &["url"]),
    ("/bus/redis", &["address"]),
];
