//! Where Centrifugo 6 moved the flat keys of its earlier versions.

/// The names, in flat form, that the old key `name` may have now. The likeliest comes first.
pub fn candidates(name: &str) -> impl Iterator<Item = String> {
    let renamed = RENAMED.iter().find_map(|&(old, new)| match old.split_once('*') {
        Some((start, end)) => Some(new.replace('*', name.strip_prefix(start)?.strip_suffix(end)?)),
        None => (name == old).then(|| new.to_owned()),
    });
    renamed.into_iter().chain([name.to_owned()]).flat_map(|name| {
        let with_endings = move |section| ENDINGS.map(|ending| format!("{section}{name}{ending}"));
        SECTIONS.into_iter().flat_map(with_endings)
    })
}

/// Most keys only moved into one of these: `api_key` is now `http_api.key`.
const SECTIONS: [&str; 9] = [
    "",
    "client_",
    "http_server_",
    "http_",
    "engine_",
    "channel_",
    "channel_without_namespace_",
    "node_",
    "broker_",
];

/// Some also grew an ending: `tls` is now `http_server.tls.enabled`, `tls_cert` is `….cert_pem`, and
/// `api_disable` is `http_api.disabled`.
const ENDINGS: [&str; 4] = ["", "_enabled", "_pem", "d"];

/// The keys that follow neither rule. The first match counts, and `*` stands for the same text on
/// both sides.
const RENAMED: &[(&str, &str)] = &[
    ("engine", "engine_type"),
    ("separate_subscription_token_config", "subscription_token_enabled"),
    ("user_subscribe_to_personal", "subscribe_to_user_personal_channel_enabled"),
    ("user_personal_single_connection", "subscribe_to_user_personal_channel_single_connection"),
    ("user_personal_*", "subscribe_to_user_personal_channel_personal_*"),
    ("global_*", "*"),
    ("*tls_root_ca", "*tls_server_ca_pem"),
    ("*tls_root_ca_pem", "*tls_server_ca_pem"),
    ("proxy_subscribe", "subscribe_proxy_enabled"),
    ("proxy_publish", "publish_proxy_enabled"),
    ("proxy_sub_refresh", "sub_refresh_proxy_enabled"),
    ("proxy_subscribe_stream", "subscribe_stream_proxy_enabled"),
    ("*[]_proxy_subscribe", "*[]_subscribe_proxy_enabled"),
    ("*[]_proxy_publish", "*[]_publish_proxy_enabled"),
    ("*[]_proxy_sub_refresh", "*[]_sub_refresh_proxy_enabled"),
    ("proxy_rpc_*", "rpc_proxy_*"),
    ("rpc_proxy_name", "rpc_without_namespace_proxy_name"),
    ("connect_proxy_name", "proxy_connect_endpoint"),
    ("refresh_proxy_name", "proxy_refresh_endpoint"),
    // Each proxy now has its own copy of the options that all of them shared.
    ("proxy_static_http_headers", "proxy_connect_http_static_headers"),
    ("proxy_http_status_code_transforms", "proxy_connect_http_status_to_code_transforms"),
    ("proxy_*", "proxy_connect_*"),
];
