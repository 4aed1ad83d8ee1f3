//! Webhooks, which the keys call proxies, and the methods that clients may call through them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::channel::{ChannelOptions, DEFAULT_PROXY};
use super::{ClientTls, Options, Secret};
use crate::section;

section! {
    Proxy {
        /// Only in the list `proxies`.
        name: String,
        /// Only for connect and refresh. The others are switched on by a namespace.
        enabled: bool,
        /// A secret, because it may hold a password.
        endpoint: Secret,
        timeout: Duration = Duration::from_secs(1),
        http_headers: Vec<String>,
        emulated_headers: Vec<String>,
        binary_encoding: bool,
        include_connection_meta: bool,
        http: ProxyHttp,
        grpc: ProxyGrpc,
    }

    ProxyGrpc {
        tls: ClientTls,
        /// With its value, one more entry of metadata.
        credentials_key: String,
        credentials_value: Secret,
        static_metadata: BTreeMap<String, Secret>,
        compression: bool,
    }

    ProxyHttp {
        tls: ClientTls,
        static_headers: BTreeMap<String, Secret>,
        status_to_code_transforms: Vec<StatusTransform>,
    }

    StatusTransform {
        status_code: u16,
        to_error: ErrorCode,
        to_disconnect: DisconnectCode,
    }

    ErrorCode {
        code: u32,
        message: String,
        temporary: bool,
    }

    DisconnectCode {
        code: u32,
        reason: String,
    }

    Rpc {
        proxy: Proxy,
        without_namespace: RpcOptions,
        namespaces: Vec<RpcOptions>,
        namespace_boundary: String = ":".into(),
        ping: RpcPing,
    }

    RpcOptions {
        name: String,
        proxy_enabled: bool,
        proxy_name: String = DEFAULT_PROXY.into(),
    }

    RpcPing {
        enabled: bool,
        method: String = "ping".into(),
    }
}

impl Proxy {
    /// The host and the port, unless the endpoint is HTTP's.
    pub fn grpc_address(&self) -> Option<&str> {
        let endpoint = self.endpoint.expose();
        match endpoint.split_once("://") {
            Some((scheme, _)) if ["http", "https"].contains(&&*scheme.to_lowercase()) => None,
            Some(("grpc", address)) => Some(address),
            _ => Some(endpoint),
        }
    }

    /// The headers, or the metadata, of every call.
    pub fn static_headers(&self) -> Vec<(&String, &Secret)> {
        let ProxyGrpc { credentials_key, credentials_value, static_metadata, .. } = &self.grpc;
        let credentials = Some((credentials_key, credentials_value)).filter(|it| !it.0.is_empty());
        match self.grpc_address() {
            Some(_) => static_metadata.iter().chain(credentials).collect(),
            None => self.http.static_headers.iter().collect(),
        }
    }
}

/// Each of these is `None` where that webhook is off.
impl Options {
    pub fn connect_proxy(&self) -> Option<&Proxy> {
        Some(&self.client.proxy.connect).filter(|proxy| proxy.enabled)
    }

    pub fn refresh_proxy(&self) -> Option<&Proxy> {
        Some(&self.client.proxy.refresh).filter(|proxy| proxy.enabled)
    }

    pub fn subscribe_proxy(&self, options: &ChannelOptions) -> Option<&Proxy> {
        let default = &self.channel.proxy.subscribe;
        self.proxy(options.subscribe_proxy_enabled, &options.subscribe_proxy_name, default)
    }

    pub fn publish_proxy(&self, options: &ChannelOptions) -> Option<&Proxy> {
        let default = &self.channel.proxy.publish;
        self.proxy(options.publish_proxy_enabled, &options.publish_proxy_name, default)
    }

    pub fn sub_refresh_proxy(&self, options: &ChannelOptions) -> Option<&Proxy> {
        let default = &self.channel.proxy.sub_refresh;
        self.proxy(options.sub_refresh_proxy_enabled, &options.sub_refresh_proxy_name, default)
    }

    pub fn rpc_proxy(&self, options: &RpcOptions) -> Option<&Proxy> {
        self.proxy(options.proxy_enabled, &options.proxy_name, &self.rpc.proxy)
    }

    /// Every webhook that may be called after a client has connected.
    pub fn later_proxies(&self) -> impl Iterator<Item = &Proxy> {
        let channels = self.channel.all();
        let channels = channels.map(|it| {
            [self.subscribe_proxy(it), self.publish_proxy(it), self.sub_refresh_proxy(it)]
        });
        let methods = self.rpc.all().map(|options| self.rpc_proxy(options));
        channels.flatten().chain(methods).chain([self.refresh_proxy()]).flatten()
    }

    fn proxy<'a>(&'a self, enabled: bool, name: &str, default: &'a Proxy) -> Option<&'a Proxy> {
        match name {
            _ if !enabled => None,
            DEFAULT_PROXY => Some(default),
            name => self.proxies.iter().find(|proxy| proxy.name == name),
        }
    }
}

impl Rpc {
    pub fn all(&self) -> impl Iterator<Item = &RpcOptions> {
        std::iter::once(&self.without_namespace).chain(&self.namespaces)
    }
}
