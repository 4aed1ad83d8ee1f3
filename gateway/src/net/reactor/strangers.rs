//! Sockets that are not clients and have not shown the API key, and what they may hold.

use std::collections::HashMap;

use doorbell_core::limit::{Charge, Permit};
use poller::{Network, SocketId};

use super::admission::address_group;
use super::{Reactor, take_out};

pub type Strangers = HashMap<SocketId, Stranger>;

#[derive(Default)]
pub struct Stranger {
    /// Its place among its address's sockets.
    place: Option<Permit>,
    /// Its place among those that stay open between requests.
    kept_alive: Option<Permit>,
    /// Its request while the router has it, and then what it has not taken of the response.
    charge: Option<Charge>,
}

impl<N: Network> Reactor<N> {
    /// Counts a new socket against its address. Returns whether there is room for it.
    pub(super) fn receive_stranger(&mut self, id: SocketId) -> bool {
        let Some(place) = self.stranger_permit(id, "socket", SPARE_SOCKETS) else { return true };
        place.map(|place| self.strangers.entry(id).or_default().place = Some(place)).is_some()
    }

    /// Charges a request that the router is to have. Returns whether the socket may stay open after.
    pub(super) fn serve_stranger(&mut self, id: SocketId, charge: Charge) -> bool {
        let has_place =
            self.strangers.get(&id).is_some_and(|stranger| stranger.kept_alive.is_some());
        let place = if has_place { None } else { self.stranger_permit(id, "kept alive", 0) };
        let stranger = self.strangers.entry(id).or_default();
        stranger.charge = Some(charge);
        place.is_none_or(|place| place.map(|place| stranger.kept_alive = Some(place)).is_some())
    }

    /// Charges a stranger for `bytes`, instead of what it held. Returns whether it may hold them.
    pub(super) fn charge_stranger(&mut self, id: SocketId, bytes: usize) -> bool {
        let Some(stranger) = self.strangers.get_mut(&id) else { return true };
        let budget = self.shared.limits.budget(false, &self.options.core.limits);
        stranger.charge = Some(budget.charge(bytes));
        budget.allows(bytes)
    }

    /// The socket has become a client, shown the key or closed.
    pub(super) fn forget_stranger(&mut self, id: SocketId) {
        take_out(&mut self.strangers, id);
    }

    /// Takes a permit for the socket's address: `Some(None)` if the address is at its limit, and
    /// `None` if no limit applies. A proxy has no limit, since its sockets carry many people's
    /// requests.
    fn stranger_permit(&self, id: SocketId, what: &str, spare: u32) -> Option<Option<Permit>> {
        let limit = self.options.core.limits.address_connection_limit;
        let peer = (limit > 0).then(|| self.poller.peer(id)).flatten();
        let peer = peer.filter(|&peer| !self.options.is_proxy(Some(peer)))?;
        let (owner, limit) = (address_group(peer), limit.saturating_add(spare));
        Some(self.shared.limits.tally.take_for_address(what, owner, limit))
    }
}

/// Extra sockets for connections that are opening or closing, so that an address at its limit can
/// still be told so.
const SPARE_SOCKETS: u32 = 32;
