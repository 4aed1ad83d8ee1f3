//! What still reaches the old process after an upgrade. It passes each call to the new process over
//! HTTP/2, and passes the internal port's idle connections on whole.

use std::os::fd::AsFd;
use std::sync::Arc;

use axum::Router;
use axum::body::to_bytes;
use bytes::Bytes;
use doorbell_wire::schema::handover;
use doorbell_wire::schema::handover::handover_message::Body;
use futures_util::FutureExt;
use hyper::{client, server};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};

use super::channel::{AsyncChannel, Channel};
use crate::net::internal::IdleConnection;
use crate::service::PassOn;

/// The old process's end. Its task ends once every sender is dropped.
pub fn pass_connections(channel: Channel) -> (mpsc::Sender<IdleConnection>, JoinHandle<()>) {
    let (sender, mut idle) = mpsc::channel(QUEUE_MAX);
    let passing = spawn_blocking(move || {
        while let Some(IdleConnection { socket, input }) = idle.blocking_recv() {
            let message = Body::IdleConnection(handover::IdleConnection { input });
            let _ = channel.send(message, &[socket.as_fd()]).inspect_err(|_| idle.close());
        }
    });
    (sender, passing)
}

/// The new process's end, which lasts until the old one ends.
pub fn take_connections(channel: Channel, idle: mpsc::Sender<IdleConnection>) {
    spawn_blocking(move || {
        while let Ok((Body::IdleConnection(it), mut sockets)) = channel.receive() {
            let input = it.input;
            sockets.pop().map(|socket| idle.blocking_send(IdleConnection { socket, input }));
        }
    });
}

/// The old process's end for calls. Once the new process is gone, they get no response.
pub async fn pass_on(channel: AsyncChannel) -> PassOn {
    let mut builder = client::conn::http2::Builder::new(TokioExecutor::new());
    let connected =
        builder.max_header_list_size(u32::MAX).handshake(TokioIo::new(channel.into_io()));
    let sender = connected.await.ok().map(|(sender, connection)| {
        tokio::spawn(connection.map(|_| tracing::warn!("the process that took over is gone")));
        sender
    });
    let pass = async |mut sender: client::conn::http2::SendRequest<_>, request| {
        let (head, body) = sender.send_request(request).await.ok()?.into_parts();
        let body = to_bytes(axum::body::Body::new(body), usize::MAX).await.ok()?;
        Some(http::Response::from_parts(head, body))
    };
    Arc::new(move |mut request: http::Request<Bytes>| {
        // A gRPC call's body has lost its framing by now.
        request.headers_mut().remove(http::header::CONTENT_LENGTH);
        // One that was passed on before has no host in its URI, which only this version allows.
        *request.version_mut() = http::Version::HTTP_11;
        // A task of its own, so that a caller who hangs up does not stop a batch halfway.
        let passing =
            sender.clone().map(|it| tokio::spawn(pass(it, request.map(axum::body::Body::from))));
        Box::pin(async move { passing?.await.ok()? })
    })
}

/// The new process's end, which lasts until the old one ends. The old one's limits bound the calls.
pub async fn answer(channel: AsyncChannel, router: Router) {
    let mut builder = server::conn::http2::Builder::new(TokioExecutor::new());
    builder.max_header_list_size(u32::MAX).max_concurrent_streams(None);
    let (io, service) = (TokioIo::new(channel.into_io()), TowerToHyperService::new(router));
    let _ = builder.serve_connection(io, service).await;
}

const QUEUE_MAX: usize = 64;
