//! What a client is told when one of its session's steps fails: an error, or a disconnect.

use super::{Context, Flow, Message, Session, Status};
use crate::journal::{Entry, Kind};
use crate::{Disconnect, Error, Fault};

impl Session {
    /// An error becomes a reply where there is a request to reply to, and a disconnect elsewhere.
    pub(super) fn report(&self, cx: &mut Context, flow: Flow) -> Status {
        if let Err(fault @ Fault::Error(_)) = &flow {
            self.note(cx, || Entry::new(Kind::Refused).because(cx.code_of(fault), fault.cause()));
        }
        let error = match flow {
            Ok(()) => return Ok(()),
            Err(Fault::Disconnect(disconnect)) => return Err(disconnect),
            Err(Fault::Error(error)) => error,
        };

        if cx.request.is_some() {
            let _ = cx.reply(Message::Error(Error { cause: String::new(), ..error }));
            return Ok(());
        }
        Err(cx.disconnect_for(&error))
    }
}

impl Context<'_> {
    /// The code that the client gets for a fault.
    pub(super) fn code_of(&self, fault: &Fault) -> u32 {
        match fault {
            Fault::Error(error) if self.request.is_none() => self.disconnect_for(error).code,
            Fault::Error(Error { code, .. }) | Fault::Disconnect(Disconnect { code, .. }) => *code,
        }
    }

    fn disconnect_for(&self, error: &Error) -> Disconnect {
        let configured = &self.options.client.connect_code_to_unidirectional_disconnect;
        let mut transforms = configured.transforms.iter().filter(|_| configured.enabled);
        if let Some(transform) = transforms.find(|transform| transform.code == error.code) {
            return Disconnect { code: transform.to.code, reason: transform.to.reason.clone() };
        }
        match error.code {
            101 if self.profile.is_inbox => Disconnect::invalid_token(),
            103 => Disconnect::permission_denied(),
            109 | 110 => Disconnect::expired(),
            111 => Disconnect::too_many_requests(),
            // The backend's own refusal.
            400.. if self.profile.shows_backend_refusal && !error.temporary => {
                Disconnect { reason: error.message.clone(), ..Disconnect::permission_denied() }
            }
            _ => Disconnect::internal_error(),
        }
    }
}
