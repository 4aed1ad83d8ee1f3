//! A webhook's request and response in Protobuf, as `proto/proxy.proto` has them.

use bytes::Bytes;
use doorbell_core::session::{BackendResult, Granted, WebhookCall, WebhookKind};
use doorbell_core::{Claims, Content, Disconnect, Error, Publication};
use prost::{DecodeError, Message};

use crate::schema::{api, each_value, proxy};

/// The path of the method that `call` is for, and its request.
pub fn encode(call: WebhookCall) -> (String, Vec<u8>) {
    let (encoding, data, b64data) = call.encoded_data();
    let WebhookCall { client, name, version, channels, channel, method, meta, .. } = call;
    let user = call.user.unwrap_or_default();
    macro_rules! request {
        ($type:ident: $($field:ident)*) => {{
            let [transport, protocol, encoding] = [call.transport, call.encoding, encoding].map(Into::into);
            proxy::$type { client, transport, protocol, encoding, $($field),* }.encode_to_vec()
        }};
    }
    let (method, request) = match call.kind {
        WebhookKind::Connect => {
            ("Connect", request!(ConnectRequest: data b64data name version channels))
        }
        WebhookKind::Refresh => ("Refresh", request!(RefreshRequest: user meta)),
        WebhookKind::Subscribe => {
            ("Subscribe", request!(SubscribeRequest: user channel meta data b64data))
        }
        WebhookKind::SubRefresh => ("SubRefresh", request!(SubRefreshRequest: user channel meta)),
        WebhookKind::Publish => {
            ("Publish", request!(PublishRequest: user channel meta data b64data))
        }
        WebhookKind::Rpc => ("RPC", request!(RpcRequest: user method meta data b64data)),
    };
    (format!("/centrifugal.centrifugo.proxy.CentrifugoProxy/{method}"), request)
}

pub fn decode(kind: WebhookKind, response: Bytes) -> Result<BackendResult, DecodeError> {
    macro_rules! read {
        ($type:ident) => {{
            let it = proxy::$type::decode(response)?;
            (it.result.map(Granted::from), it.error, it.disconnect)
        }};
    }
    let parts = match kind {
        WebhookKind::Connect => read!(ConnectResponse),
        WebhookKind::Refresh => read!(RefreshResponse),
        WebhookKind::Subscribe => read!(SubscribeResponse),
        WebhookKind::SubRefresh => read!(SubRefreshResponse),
        WebhookKind::Publish => read!(PublishResponse),
        WebhookKind::Rpc => read!(RpcResponse),
    };
    Ok(match parts {
        (_, _, Some(disconnect)) => Err(Disconnect::from(disconnect).into()),
        (_, Some(api::Error { code, message, temporary, .. }), _) => {
            Err(Error { code, message, temporary, ..Error::default() }.into())
        }
        (result, ..) => Ok(result.map(Box::new)),
    })
}

/// Claims with the named fields of a result, and its `expire_at`.
macro_rules! claims {
    ($it:ident: $($field:ident)*) => {
        Claims { expire_at: Some($it.expire_at as f64), $($field: $it.$field,)* ..Claims::default() }
    };
}

impl From<proxy::SubscribeResult> for Claims {
    fn from(it: proxy::SubscribeResult) -> Self {
        let overrides = it.r#override.unwrap_or_default().into();
        Self { overrides, ..claims!(it: info b64info data b64data cache_recover) }
    }
}

impl From<proxy::ConnectResult> for Granted {
    fn from(it: proxy::ConnectResult) -> Self {
        let (user, subs) = (it.user.into(), each_value(it.subs));
        let claims =
            Claims { user, subs, ..claims!(it: info b64info data b64data channels meta sid) };
        Self { claims, ..Self::default() }
    }
}

impl From<proxy::RefreshResult> for Granted {
    fn from(it: proxy::RefreshResult) -> Self {
        Self { is_expired: it.expired, claims: claims!(it: info b64info meta), ..Self::default() }
    }
}

impl From<proxy::SubscribeResult> for Granted {
    fn from(it: proxy::SubscribeResult) -> Self {
        Self { claims: it.into(), ..Self::default() }
    }
}

impl From<proxy::SubRefreshResult> for Granted {
    fn from(it: proxy::SubRefreshResult) -> Self {
        Self { is_expired: it.expired, claims: claims!(it: info b64info), ..Self::default() }
    }
}

impl From<proxy::PublishResult> for Granted {
    fn from(it: proxy::PublishResult) -> Self {
        let (tags, version, wants_delta) = (it.tags, it.version, it.delta);
        let content = Content {
            publication: Publication { tags, version, wants_delta, ..Publication::default() },
            skip_history: it.skip_history,
            idempotency_key: it.idempotency_key,
            version_epoch: it.version_epoch,
            ..Content::default()
        };
        Self { content, ..proxy::RpcResult { data: it.data, b64data: it.b64data }.into() }
    }
}

impl From<proxy::RpcResult> for Granted {
    fn from(proxy::RpcResult { data, b64data }: proxy::RpcResult) -> Self {
        Self { claims: Claims { data, b64data, ..Claims::default() }, ..Self::default() }
    }
}
