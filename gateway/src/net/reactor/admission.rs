//! Who is let in. An overloaded node refuses new clients first, to protect those that it has.

use std::mem;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use doorbell_core::limit::Permit;
use doorbell_core::throttled;
use doorbell_wire::http::{Arrival, Refusal};
use http::StatusCode;
use poller::{Network, SocketId};

use super::Reactor;
use super::connection::Connection;

impl<N: Network> Reactor<N> {
    pub(super) fn accept(&mut self, passed: Duration) {
        if !passed.is_zero() && mem::take(&mut self.accept_deferred) {
            self.poller.retry_accept();
        }
        let due = self.now() + self.options.core.limits.handshake_timeout;
        for _ in 0..ACCEPTS_PER_TURN {
            if !self.poller.may_accept() {
                return;
            }
            let descriptors = &self.shared.limits.descriptors;
            if !descriptors.has_room() {
                return self.defer_accepting("the descriptors that are left are in reserve");
            }
            match self.poller.accept(|| Connection::new(due)) {
                Ok(Some(id)) => {
                    descriptors.count_open();
                    self.poller.set_timer(id, due);
                    // The request has usually come already, and this saves it a turn.
                    if self.receive_stranger(id) {
                        self.read(id);
                    } else {
                        self.count_refusal("address_limit");
                        self.drop_connection(id, "address_limit");
                    }
                }
                Ok(None) => return,
                Err(error) => return self.defer_accepting(&error.to_string()),
            }
        }
    }

    /// Decides whether a request may become a client. The permit is for its address.
    pub(super) fn admit(&self, id: SocketId, arrival: &Arrival) -> Result<Option<Permit>, Refusal> {
        let (client, limits) = (&self.options.core.client, &self.shared.limits);
        if self.is_leaving() {
            return Err(Refusal::unavailable("draining", "this node is shutting down"));
        }
        if self.overloaded {
            return Err(Refusal::unavailable("overloaded", "this node is overloaded"));
        }
        let clients = limits.descriptors.clients();
        if clients >= limits.descriptors.clients_max() {
            return Err(Refusal::at_limit("descriptors", "its descriptor limit"));
        }
        if (1..=clients).contains(&client.connection_limit) {
            return Err(Refusal::at_limit("connection_limit", "client.connection_limit"));
        }
        let permit = self.address_permit(id, arrival)?;
        if !limits.handshakes.admits(self.clock.unix().as_secs(), client.connection_rate_limit) {
            return Err(Refusal::at_limit("connection_rate", "client.connection_rate_limit"));
        }
        Ok(permit)
    }

    /// Looks at how far behind this reactor is, at the end of a turn.
    pub(super) fn update_overload(&mut self) {
        let overloaded = !self.waiting_work.is_empty()
            || self.mailbox.depth() > MAIL_BEHIND_MAX
            || !self.shared.hub.has_room(&self.options.core);
        if mem::replace(&mut self.overloaded, overloaded) != overloaded {
            self.shared.limits.health.set_overloaded(self.index, overloaded);
            self.waiting_work.shrink_to_fit();
        }
    }

    pub(super) fn client_address(&self, id: SocketId, arrival: &Arrival) -> Option<IpAddr> {
        arrival.client(self.poller.peer(id), |peer| self.options.is_proxy(peer))
    }

    fn address_permit(&self, id: SocketId, arrival: &Arrival) -> Result<Option<Permit>, Refusal> {
        let limit = self.options.core.limits.address_connection_limit;
        let client = || self.client_address(id, arrival);
        let Some(peer) = (limit > 0).then(client).flatten() else { return Ok(None) };
        let owner = address_group(peer);
        let Some(permit) = self.shared.limits.tally.take_for_address("address", owner, limit)
        else {
            let cause = format!("{owner} is at limits.address_connection_limit");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "address_limit", cause));
        };
        Ok(Some(permit))
    }

    /// Leaves arrivals in the kernel's queue until the next tick, so that the loop can sleep.
    fn defer_accepting(&mut self, cause: &str) {
        self.poller.defer_accept();
        self.accept_deferred = true;
        self.metrics.accept_deferred.inc();
        throttled!(warn, cause, "cannot accept connections for now");
    }
}

/// The address that limits are counted under. For IPv6 that is the /64, since one customer has all
/// of it.
pub(super) fn address_group(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// Each is a handshake, so this is what a storm can add to a turn.
const ACCEPTS_PER_TURN: usize = 64;
/// A few hundred milliseconds of writes.
const MAIL_BEHIND_MAX: usize = 64 * super::MAIL_BATCH;
