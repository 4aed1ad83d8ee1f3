//! How the hub hands something to a reactor.

use std::sync::Arc;

use poller::{Inbox, SocketId};

use super::Post;
use crate::limit::Charge;

/// The hub's way to one reactor.
pub trait Mailbox: Send + Sync {
    fn push(&self, delivery: Delivery);
    fn wake(&self);
}

impl<M: From<Delivery> + Send> Mailbox for Inbox<M> {
    fn push(&self, delivery: Delivery) {
        self.push(delivery.into());
    }

    fn wake(&self) {
        self.wake();
    }
}

pub enum Delivery {
    /// For one member.
    Direct(SocketId, Arc<Post>),
    /// For all on this reactor's roster of the post's channel. If the channel is
    /// [`UNJOINED`](super::ChannelId::UNJOINED), for all of the reactor's clients that have rooms.
    Roster(Arc<Post>),
    /// What a client said by a request apart from its stream.
    Message(SocketId, Vec<u8>, Charge),
    /// What another socket of the same client has to say to this one.
    Relay(SocketId, Vec<u8>, Charge),
}
