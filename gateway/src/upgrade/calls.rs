//! The calls that still reach the old process after an upgrade. It passes each to the new one as it
//! is, and passes the answer back. It passes the internal port's idle connections on too.

use std::collections::HashMap;
use std::os::fd::AsFd;

use anyhow::Result;
use axum::Router;
use axum::body::to_bytes;
use bytes::Bytes;
use doorbell_wire::schema::handover::{self, Header, Request, Response, handover_message::Body};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_blocking};
use tower::ServiceExt;

use super::channel::{Channel, Reader, Writer};
use crate::net::internal::IdleConnection;
use crate::service::PassedCall;

/// The old process's end. Its task ends once every sender is dropped.
pub fn pass_callers(channel: Channel) -> (mpsc::Sender<IdleConnection>, JoinHandle<()>) {
    let (sender, mut callers) = mpsc::channel(QUEUE_MAX);
    let passing = spawn_blocking(move || {
        while let Some(IdleConnection { socket, input }) = callers.blocking_recv()
            && channel
                .send(Body::IdleConnection(handover::IdleConnection { input }), &[socket.as_fd()])
                .is_ok()
        {}
    });
    (sender, passing)
}

/// The new process's end, which lasts until the old one ends.
pub fn take_callers(channel: Channel, callers: mpsc::Sender<IdleConnection>) {
    spawn_blocking(move || {
        while let Ok((Body::IdleConnection(handover::IdleConnection { input }), mut sockets)) =
            channel.receive()
        {
            sockets.pop().map(|socket| callers.blocking_send(IdleConnection { socket, input }));
        }
    });
}

/// The old process's end. Once the new one is gone, calls are dropped unanswered.
pub fn pass_on(mut reader: Reader, mut writer: Writer) -> mpsc::Sender<PassedCall> {
    let (sender, mut calls) = mpsc::channel::<PassedCall>(QUEUE_MAX);
    tokio::spawn(async move {
        let unanswered = Mutex::new(HashMap::new());
        let asking = async {
            for id in 0.. {
                let (request, answer) = calls.recv().await?;
                unanswered.lock().insert(id, answer);
                let (head, body) = request.into_parts();
                let (method, target) = (head.method.to_string(), head.uri.to_string());
                let request = Request { id, method, target, headers: save(&head.headers), body };
                writer.send_patiently(Body::Request(request)).await.ok()?;
            }
            None::<()>
        };
        let hearing = async {
            while let Ok(Body::Response(response)) = reader.receive().await {
                let answer = unanswered.lock().remove(&response.id);
                answer.zip(restore(response).ok()).map(|(answer, response)| answer.send(response));
            }
        };
        tokio::select! {
            _ = asking => {}
            () = hearing => tracing::warn!("the process that took over is gone"),
        }
    });
    sender
}

/// The new process's end, which lasts until the old one ends. The old one's limits bound the calls.
pub async fn answer(mut reader: Reader, mut writer: Writer, router: Router) {
    let (sender, mut responses) = mpsc::channel(QUEUE_MAX);
    let hearing = async {
        while let Ok(Body::Request(request)) = reader.receive().await {
            let (router, sender, id) = (router.clone(), sender.clone(), request.id);
            tokio::spawn(async move {
                let status = StatusCode::BAD_GATEWAY.as_u16().into();
                let failure = Response { status, ..Response::default() };
                sender
                    .send(Response { id, ..respond(router, request).await.unwrap_or(failure) })
                    .await
            });
        }
    };
    let answering = async {
        while let Some(response) = responses.recv().await
            && writer.send_patiently(Body::Response(response)).await.is_ok()
        {}
    };
    tokio::select! {
        () = hearing => {}
        () = answering => {}
    }
    writer.hang_up().await;
}

async fn respond(router: Router, saved: Request) -> Result<Response> {
    let start = http::Request::builder().method(saved.method.as_str()).uri(saved.target);
    let request =
        saved.headers.iter().fold(start, |all, one| all.header(&one.name, &one.value[..]));
    let (head, body) =
        router.oneshot(request.body(axum::body::Body::from(saved.body))?).await?.into_parts();
    let (status, headers) = (head.status.as_u16().into(), save(&head.headers));
    Ok(Response { id: 0, status, headers, body: to_bytes(body, usize::MAX).await? })
}

fn restore(saved: Response) -> Result<http::Response<Bytes>> {
    let start = http::Response::builder().status(u16::try_from(saved.status)?);
    let response =
        saved.headers.iter().fold(start, |all, one| all.header(&one.name, &one.value[..]));
    Ok(response.body(saved.body)?)
}

fn save(headers: &HeaderMap) -> Vec<Header> {
    headers.iter().map(|(name, value)| Header::of(name, value)).collect()
}

const QUEUE_MAX: usize = 64;
