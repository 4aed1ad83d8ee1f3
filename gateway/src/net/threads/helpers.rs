//! The threads that work for the reactors: the worker pool and the control plane.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use bytes::Bytes;
use doorbell_core::hub::ConnectionId;
use futures_util::FutureExt;
use tokio::runtime::Handle;
use tower::ServiceExt;
use worker_pool::Pool;

use crate::net::reactor::{Helpers, Mail, Mailbox, Task, Work};

#[derive(Clone)]
pub struct Threads {
    pub pool: Arc<Pool<Work>>,
    pub control: Handle,
    pub router: Router,
    pub api_prefix: Arc<str>,
    pub mailboxes: Arc<[Arc<Mailbox>]>,
}

impl Helpers for Threads {
    fn compute(&self, work: &mut VecDeque<(u64, Work)>) {
        self.pool.submit(work);
    }

    fn spawn(&self, connection: ConnectionId, task: Task) {
        let mailbox = self.mailboxes[connection.reactor()].clone();
        self.control.spawn(task.map(move |it| mailbox.send(Mail::Step(connection.socket(), it))));
    }

    fn respond(&self, connection: ConnectionId, request: http::Request<Bytes>) {
        let (router, mailbox) = (self.router.clone(), self.mailboxes[connection.reactor()].clone());
        let is_quick = request.uri().path().starts_with(&*self.api_prefix)
            && request.body().len() <= QUICK_BODY_BYTES_MAX;
        let mut answering = Box::pin(async move {
            let Ok(response) = router.oneshot(request.map(Body::from)).await;
            let (head, body) = response.into_parts();
            let body = to_bytes(body, usize::MAX).await.expect("our routes' bodies are in memory");
            let response = http::Response::from_parts(head, body);
            mailbox.send(Mail::Response(connection.socket(), Box::new(response)));
        });
        // A small publish costs less than the trip to the control plane and back, so it starts on
        // the reactor, and moves to the control plane only if it has to wait. Every other command
        // yields first (see `Ingress::execute`), and so always moves.
        let _runtime = self.control.enter();
        if !is_quick || (&mut answering).now_or_never().is_none() {
            self.control.spawn(answering);
        }
    }
}

/// A worker runs a batch of jobs, and mails each result to the reactor that asked for it.
pub fn work(batch: &mut Vec<Work>, mailboxes: &[Arc<Mailbox>]) {
    let mut reactors = Vec::with_capacity(batch.len());
    for Work { connection, job } in batch.drain(..) {
        mailboxes[connection.reactor()].push(Mail::Step(connection.socket(), job()));
        reactors.push(connection.reactor());
    }
    reactors.dedup();
    reactors.into_iter().for_each(|reactor| mailboxes[reactor].wake());
}

/// Room for some two hundred usual events, which take under a millisecond.
const QUICK_BODY_BYTES_MAX: usize = 32 * 1024;
