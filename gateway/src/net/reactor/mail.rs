//! What passes between a reactor and other threads.

use std::collections::VecDeque;

use bytes::Bytes;
use doorbell_core::hub::{ConnectionId, Delivery};
use doorbell_core::session::{Charges, Progress};
use futures_util::future::BoxFuture;
use poller::{Inbox, SocketId};

/// How far a session's call has come, and the charges that last as long as the call.
pub type Step = Box<(Progress, Charges)>;
pub type Task = BoxFuture<'static, Step>;

/// A reactor's inbox. Deliveries are bounded by the hub's ledger, and the rest are answers, of
/// which a connection has at most `client.concurrency` outstanding.
pub type Mailbox = Inbox<Mail>;

pub enum Mail {
    Delivery(Delivery),
    Step(SocketId, Step),
    Response(SocketId, Box<http::Response<Bytes>>),
}

/// The threads that work for a reactor. They never see a socket, and answer by [`Mail`].
pub trait Helpers: Send {
    /// Takes the jobs that there is room for, and leaves the rest. It must not block.
    fn compute(&self, work: &mut VecDeque<(u64, Work)>);

    /// Drives a future that waits for an engine or a backend.
    fn spawn(&self, connection: ConnectionId, task: Task);

    /// Has the router answer a request.
    fn respond(&self, connection: ConnectionId, request: http::Request<Bytes>);
}

pub struct Work {
    pub connection: ConnectionId,
    pub job: Box<dyn FnOnce() -> Step + Send>,
}

impl From<Delivery> for Mail {
    fn from(delivery: Delivery) -> Self {
        Self::Delivery(delivery)
    }
}
