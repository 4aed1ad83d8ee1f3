//! Taking a client's commands to the node that holds its stream.

use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};

use super::Commands;
use crate::protocol::api::Emulation;
use crate::protocol::{Error, payload};
use crate::settings::Settings;

impl Commands {
    pub(super) async fn emulate(
        &self,
        request: Emulation,
        settings: &Settings,
    ) -> Result<(), Error> {
        let node = &self.node;
        if !node.tickets.names_us(&request.node) {
            return match node.tickets.is_genuine(&request.node, &request.session) {
                // On the bus, every node hears what is for one.
                _ if self.is_from_bus => Ok(()),
                true => self.engine.emulate(request).await,
                false => Err(Error::not_found().because("no such node, or it has no such session")),
            };
        }
        if node.limits.input.bytes() > settings.config.limits.partial_input_bytes {
            return Err(
                Error::too_many_requests().because("this node is at limits.partial_input_bytes")
            );
        }
        let message = payload::or_base64(&request.data, &request.b64data)
            .map_err(|error| Error::bad_request().because(error))?;
        if let Some(connection) = node.session_ids.number(&request.session) {
            let charge = node.limits.input.charge(message.len());
            node.hub.forward(connection, message.into(), charge);
        }
        Ok(())
    }

    /// Tells the other nodes how to check this one's tickets, for ever.
    pub async fn keep_introducing(self) {
        let tickets = &self.node.tickets;
        loop {
            let _ = timeout(INTRODUCTION_INTERVAL, tickets.introduction_due()).await;
            let envelope = json!({"method": "introduce", "payload": tickets.introduce()});
            // If the link is down, its return makes another one due.
            let _ = self.engine.tell_others(envelope).await;
            sleep(INTRODUCTION_GAP_MIN).await;
        }
    }
}

const INTRODUCTION_INTERVAL: Duration = Duration::from_secs(30);
const INTRODUCTION_GAP_MIN: Duration = Duration::from_millis(10);
