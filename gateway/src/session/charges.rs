//! Counting what a session holds of its client's requests.

use std::sync::Arc;

use super::{Context, Session};
use crate::limit::{Budget, Charge};
use crate::protocol::Disconnect;

impl Session {
    /// Stands for the user in tallies. Anonymous clients have nothing to do with one another.
    pub fn user_key(&self, cx: &Context) -> Option<u64> {
        let user = self.own.map(|_| self.user(cx)).filter(|user| !user.is_empty())?;
        Some(cx.node.hub.hash(&user))
    }

    pub(super) fn budget(&self, cx: &Context) -> Budget {
        cx.node.limits.budget(self.is_admitted(), &cx.settings.config.limits)
    }

    /// Counts `bytes` until the client is in and its request is answered.
    pub(super) fn charge(&mut self, cx: &Context, bytes: usize) -> Result<(), Disconnect> {
        if bytes > 0 {
            let charge = take(&self.budget(cx), self.is_admitted(), bytes)?;
            self.rare_mut().charges.push(charge.into());
        }
        Ok(())
    }

    pub(super) fn charges(&self) -> Vec<Arc<Charge>> {
        self.rare().map(|rare| rare.charges.clone()).unwrap_or_default()
    }

    pub(super) fn release_charges(&mut self) {
        if self.is_admitted() && !self.is_busy() {
            self.existing_rare_mut().into_iter().for_each(|rare| rare.charges = Vec::new());
        }
    }
}

/// A client that has signed in may always have one ordinary request under way.
pub fn take(budget: &Budget, is_admitted: bool, bytes: usize) -> Result<Charge, Disconnect> {
    match is_admitted && bytes <= Budget::SMALL_BYTES {
        true => Ok(budget.charge(bytes)),
        false => budget.take(bytes).ok_or_else(Disconnect::too_many_requests),
    }
}
