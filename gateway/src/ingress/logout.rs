//! `/oidc/logout`: an identity provider's word that one of its sessions has ended.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use doorbell_core::options::KIB;
use doorbell_core::{TokenError, throttled};
use http::request::Parts;
use http::{StatusCode, header};

use super::Ingress;
use crate::service::Backend;

type Handles = (Ingress, Arc<Backend>);

pub fn routes(ingress: Ingress, backend: Arc<Backend>) -> Router {
    let route = post(receive).layer(DefaultBodyLimit::max(BODY_BYTES_MAX));
    Router::new().route("/oidc/logout", route).with_state((ingress, backend))
}

async fn receive(State(handles): State<Handles>, head: Parts, body: Bytes) -> Response {
    // A task of its own, so that a provider that stops waiting does not cancel the logout.
    let work = tokio::spawn(async move {
        let (ingress, backend) = &handles;
        let headers = [(header::CACHE_CONTROL, "no-store")];
        match log_out(ingress, backend, &head, &body).await {
            Ok(response) => (headers, response).into_response(),
            Err((status, cause)) => {
                ingress.metrics.logouts_refused.inc();
                throttled!(warn, status = status.as_u16(), cause, "refused a logout");
                (status, headers, cause + "\n").into_response()
            }
        }
    });
    work.await.expect("nothing cancels it")
}

async fn log_out(
    ingress: &Ingress,
    backend: &Backend,
    head: &Parts,
    body: &Bytes,
) -> Result<Response, (StatusCode, String)> {
    let found = form_urlencoded::parse(body).find(|(name, _)| name == "logout_token");
    let missing = || (StatusCode::BAD_REQUEST, "send a form with logout_token".into());
    // Before the gate, so that a slow key server, or a stranger's token, holds no upgrade up.
    let commands = backend
        .read_logout(found.ok_or_else(missing)?.1.into(), &ingress.executor.shared.revocations)
        .await;
    let commands = commands.map_err(|error| match error {
        TokenError::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        _ => (StatusCode::BAD_REQUEST, error.to_string()),
    })?;
    let _inside = match ingress.executor.gate.enter(head, body).await {
        Ok(inside) => inside,
        Err(answer) => return Ok(answer),
    };
    if let Some(error) = ingress.executor.execute(commands).await.into_iter().find_map(Result::err)
    {
        let status = if error.is_internal() {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::BAD_REQUEST
        };
        return Err((status, error.cause));
    }
    ingress.metrics.logouts.inc();
    Ok(().into_response())
}

const BODY_BYTES_MAX: usize = 64 * KIB;
