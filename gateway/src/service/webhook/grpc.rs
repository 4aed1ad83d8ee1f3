//! A webhook's call over gRPC. It goes by the same kind of client as any other call.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use doorbell_core::session::{BackendResult, WebhookCall};
use doorbell_core::shortened;
use doorbell_wire::webhook;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use reqwest::{Client, ClientBuilder};
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status};
use tower::service_fn;

use crate::service::Verbatim;
use crate::service::outbound::BODY_BYTES_MAX;

pub fn configure(builder: ClientBuilder) -> ClientBuilder {
    // All calls share one connection, so one that has died in silence must be found and replaced.
    let builder = builder.http2_keep_alive_interval(QUIET_MAX).http2_keep_alive_timeout(QUIET_MAX);
    builder.http2_prior_knowledge().connect_timeout(QUIET_MAX).no_gzip()
}

pub async fn ask(client: &Client, call: WebhookCall) -> Result<BackendResult> {
    let (proxy, kind) = (&call.proxy, call.kind);
    let scheme = if proxy.grpc.tls.is_on() { "https" } else { "http" };
    let origin = format!("{scheme}://{}", proxy.grpc_address().unwrap_or_default()).parse()?;
    let service = service_fn(|request| send(client.clone(), request));
    let mut grpc = Grpc::with_origin(service, origin)
        .accept_compressed(Gzip)
        .max_decoding_message_size(BODY_BYTES_MAX);
    if proxy.grpc.compression {
        grpc = grpc.send_compressed(Gzip);
    }
    let (metadata, timeout) = (call.headers.for_proxy(proxy), proxy.timeout);
    let (path, message) = webhook::encode(call);
    let mut request =
        Request::from_parts(MetadataMap::from_headers(metadata), Default::default(), message);
    request.set_timeout(timeout);

    match grpc.unary(request, path.parse()?, Verbatim).await {
        Ok(response) => {
            webhook::decode(kind, response.into_inner()).context("the answer cannot be decoded")
        }
        Err(status) => match status.code() {
            Code::Unauthenticated | Code::PermissionDenied if kind.is_refresh() => Ok(Ok(None)),
            code => bail!("the status is {code:?}: {}", shortened(status.message())),
        },
    }
}

fn send(
    client: Client,
    request: http::Request<Body>,
) -> BoxFuture<'static, Result<http::Response<Body>, Status>> {
    let sending = async move {
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(axum::body::Body::new(body), usize::MAX).await?;
        let response = client.execute(http::Request::from_parts(head, body).try_into()?).await?;
        anyhow::Ok(http::Response::from(response).map(Body::new))
    };
    sending.map_err(|error| Status::unavailable(doorbell_cluster::cause_of(&error))).boxed()
}

const QUIET_MAX: Duration = Duration::from_secs(5);
