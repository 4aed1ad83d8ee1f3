//! Disconnects that are meant to last.

use std::time::Duration;

use super::{Answer, Commands};
use crate::clock;
use crate::protocol::api::{Control, DisconnectUser, Revocation};
use crate::protocol::{CHANNEL_BYTES_MAX, Disconnect, Error};
use crate::settings::Settings;

impl Commands {
    /// The user's connections are ended even if the revocation cannot be kept.
    pub(super) async fn disconnect(
        &self,
        mut request: DisconnectUser,
        settings: &Settings,
    ) -> Result<(), Error> {
        if request.disconnect.as_ref().is_some_and(|given| !Disconnect::CODES.contains(&given.code))
        {
            return Err(Error::bad_request().because("disconnect.code must be from 3000 to 4999"));
        }
        Control::Disconnect(request.clone())
            .check_selectors()
            .map_err(|cause| Error::bad_request().because(cause))?;
        // The node that is asked sets the moment, so that all agree on which tokens came earlier.
        if !self.is_from_bus || request.revoked_at == 0 {
            request.revoked_at = clock::unix_seconds();
        }
        let revoked = match revocation(&request)? {
            Some(revocation) => self.revoke(revocation, settings).await,
            None if request.revoke_until != 0 && !self.is_from_bus => Err(Error::bad_request()
                .because("revoke_until is a Unix time in the past, so nothing was revoked")),
            None => Ok(()),
        };
        let personal = settings.personal_channel(&request.user);
        self.engine.control(&personal, Control::Disconnect(request)).await.and(revoked)
    }

    /// Takes in what a shared engine has kept. A user with one that is new to this node may have
    /// connections that its disconnect never reached, so they are made to sign in again.
    pub async fn restore_revocations(&self, kept: Vec<Revocation>) {
        let (node, settings) = (&self.node, self.node.settings.get());
        for revocation in kept {
            if !node.revocations.add(&revocation) {
                continue;
            }
            let Revocation { user, sid, .. } = revocation;
            let personal = settings.personal_channel(&user);
            let request = DisconnectUser {
                user,
                sid: Some(sid).filter(|sid| !sid.is_empty()),
                disconnect: Some(Box::new(Disconnect::reconnect())),
                ..Default::default()
            };
            node.hub.order(&personal, Control::Disconnect(request)).await;
        }
        node.revocations.set_complete(true);
    }

    /// Writes revocations down as they come, and drops them as they run out, for ever.
    pub async fn tend_revocations(self) {
        let (held, saved) = (&self.node.revocations, self.node.saved_revocations.clone());
        let sweep = async {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                held.sweep(clock::unix_seconds()).await;
            }
        };
        tokio::join!(saved.keep_writing(|| held.count()), sweep);
    }

    /// A caller hears of success only once its revocations are on disk. They share one write.
    pub(super) async fn confirm_revocations(&self, answers: &mut [Answer], revoking: &[usize]) {
        if revoking.is_empty() || self.is_from_bus {
            return;
        }
        let Err(error) = self.node.saved_revocations.flush().await else { return };
        let cause = format!("it is in force, but would not outlive a restart: {error:#}");
        for &index in revoking {
            if answers[index].is_ok() {
                answers[index] = Err(Error::internal().because(&cause));
            }
        }
    }

    async fn revoke(&self, revocation: Revocation, settings: &Settings) -> Result<(), Error> {
        let held = &self.node.revocations;
        if held.count() >= settings.config.limits.revocations && !held.has(&revocation) {
            return Err(Error::limit_exceeded().because("this node is at limits.revocations"));
        }
        self.node.revoke(&revocation);
        self.engine.keep_revocation(revocation).await
    }
}

/// It follows from the request alone, so every node arrives at the same one.
fn revocation(request: &DisconnectUser) -> Result<Option<Revocation>, Error> {
    let (user, sid, at) =
        (request.user.clone(), request.sid.clone().unwrap_or_default(), request.revoked_at);
    let until = clock::as_seconds(request.revoke_until as f64);
    if until <= at {
        return Ok(None);
    }
    if !(1..CHANNEL_BYTES_MAX).contains(&user.len()) || sid.len() > SID_BYTES_MAX {
        return Err(Error::bad_request()
            .because("revoke_until needs a user of 1 to 1,023 bytes, and a sid of at most 4,096"));
    }
    let until = until.min(at.saturating_add(Revocation::SECONDS_MAX));
    Ok(Some(Revocation { user, sid, until, at }))
}

/// A session's id may be the whole value of a cookie.
const SID_BYTES_MAX: usize = 4096;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
