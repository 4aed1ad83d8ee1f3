//! Sockets that are not clients and have not shown the API key, and what they may hold.

use std::collections::HashMap;

use poller::{Network, SocketId};

use super::Reactor;
use super::admission::subscriber;
use crate::limit::{Charge, Permit};

pub type Visitors = HashMap<SocketId, Visitor>;

#[derive(Default)]
pub struct Visitor {
    /// Its place among its address's sockets.
    place: Option<Permit>,
    /// Its place among those that stay open between requests.
    kept_alive: Option<Permit>,
    /// Its request while the router has it, and then what it has not taken of the response.
    charge: Option<Charge>,
}

impl<N: Network> Reactor<N> {
    /// Counts a new socket against its address. Returns whether there is room for it.
    pub(super) fn receive_visitor(&mut self, id: SocketId) -> bool {
        let Some(place) = self.visitor_permit(id, "socket", SPARE_SOCKETS) else { return true };
        place.map(|place| self.visitors.entry(id).or_default().place = Some(place)).is_some()
    }

    /// Charges a request that the router is to have. Returns whether the socket may stay open after.
    pub(super) fn serve_visitor(&mut self, id: SocketId, charge: Charge) -> bool {
        let has_place = self.visitors.get(&id).is_some_and(|visitor| visitor.kept_alive.is_some());
        let place = if has_place { None } else { self.visitor_permit(id, "kept alive", 0) };
        let visitor = self.visitors.entry(id).or_default();
        visitor.charge = Some(charge);
        place.is_none_or(|place| place.map(|place| visitor.kept_alive = Some(place)).is_some())
    }

    /// Charges a visitor for `bytes`, instead of what it held. Returns whether it may hold them.
    pub(super) fn charge_visitor(&mut self, id: SocketId, bytes: usize) -> bool {
        let Some(visitor) = self.visitors.get_mut(&id) else { return true };
        let budget = self.node.limits.budget(false, &self.settings.config.limits);
        visitor.charge = Some(budget.charge(bytes));
        budget.allows(bytes)
    }

    /// The socket has become a client, shown the key or closed.
    pub(super) fn forget_visitor(&mut self, id: SocketId) {
        if !self.visitors.is_empty()
            && self.visitors.remove(&id).is_some()
            && self.visitors.len() * 8 < self.visitors.capacity()
        {
            self.visitors.shrink_to(VISITORS_ROOM_MIN);
        }
    }

    /// `None` where no limit applies. A proxy's sockets carry many people's requests.
    fn visitor_permit(&self, id: SocketId, what: &str, spare: u32) -> Option<Option<Permit>> {
        let limit = self.settings.config.limits.address_connection_limit;
        let peer = (limit > 0).then(|| self.poller.peer(id)).flatten();
        let peer = peer.filter(|&peer| !self.settings.is_proxy(Some(peer)))?;
        Some(self.node.limits.tally.take_for_address(
            what,
            subscriber(peer),
            limit.saturating_add(spare),
        ))
    }
}

/// For those that are on their way in or out, so that an address at its limit can be told so.
const SPARE_SOCKETS: u32 = 32;
const VISITORS_ROOM_MIN: usize = 64;
