//! Homes and visitors on their way to another process.

use doorbell_wire::schema::handover::PolledSession;
use doorbell_wire::schema::handover::socket::Polling;
use poller::{Network, SocketId, Tick};

use super::home::Home;
use crate::net::reactor::Reactor;

impl<N: Network> Reactor<N> {
    pub fn save_polling(&self, id: SocketId) -> Option<Polling> {
        let Some(home) = self.polling.homes.get(&id) else {
            return self.polling.visitors.get(&id).cloned().map(Polling::Visitor);
        };
        let [poll, probe, pipe] =
            [&home.poll, &home.probe, &home.pipe].map(|it| it.clone().unwrap_or_default());
        Some(Polling::PolledSession(PolledSession {
            packets: home.messages.iter().cloned().collect(),
            switch_ms: self.time_to(home.switch_due.unwrap_or(Tick::NEVER)),
            piped: home.piped,
            last_poll: home.last_poll,
            poll,
            probe,
            pipe,
        }))
    }

    pub fn restore_polling(&mut self, id: SocketId, saved: Polling) {
        match saved {
            Polling::Visitor(visitor) => _ = self.polling.visitors.insert(id, visitor),
            Polling::PolledSession(PolledSession {
                packets,
                poll,
                probe,
                pipe,
                piped,
                last_poll,
                switch_ms,
            }) => {
                let [poll, probe, pipe] =
                    [poll, probe, pipe].map(|it| Some(it).filter(|it| !it.is_empty()));
                let switch_due = Some(self.tick_in(switch_ms)).filter(|&due| due != Tick::NEVER);
                let home =
                    Home { poll, probe, pipe, piped, last_poll, switch_due, ..Home::default() };
                self.polling.homes.insert(id, home);
                packets.into_iter().for_each(|message| self.queue_at_home(id, message, false));
            }
        }
    }
}
