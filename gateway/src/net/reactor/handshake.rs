//! A socket's life as HTTP: until it becomes a client, or for as long as it makes plain requests.

use std::time::Duration;

use bytes::Bytes;
use doorbell_core::limit::Budget;
use doorbell_wire::Framing;

use doorbell_wire::http::{
    Arrival, Finished, Refusal, Route, Unfinished, may_hold_head, response_pieces, route,
};
use poller::{Network, SocketId};

use super::Reactor;
use super::connection::Stage;

impl<N: Network> Reactor<N> {
    /// Reads a head or a piece of a body from the start of `input`, and returns the bytes used.
    pub(super) fn read_request(
        &mut self,
        id: SocketId,
        unfinished: &mut Option<Box<Unfinished>>,
        input: &[u8],
        seen: usize,
    ) -> usize {
        if self.stage(id) == Some(Stage::KeptAlive) {
            self.enter(id, Stage::Request, self.options.core.limits.handshake_timeout);
        }
        let used = match unfinished {
            Some(request) => request.feed(input),
            None => self.read_head(id, unfinished, input, seen),
        };
        let finished = used.and_then(|used| {
            if let Some(request) = unfinished.take_if(|request| request.is_complete()) {
                self.handle_request(id, request.finish()?)?;
            }
            Ok(used)
        });
        finished.unwrap_or_else(|refusal| {
            *unfinished = None;
            self.refuse(id, &refusal);
            input.len()
        })
    }

    pub(super) fn handle_response(&mut self, id: SocketId, response: &http::Response<Bytes>) {
        let Some(connection) = self.poller.get(id).filter(|it| it.is_paused()) else { return };
        self.respond(id, response, connection.stage == Stage::Responding);
    }

    pub(super) fn respond(
        &mut self,
        id: SocketId,
        response: &http::Response<Bytes>,
        keep_alive: bool,
    ) {
        let keep_alive = keep_alive && !self.is_leaving();
        self.charge_stranger(id, 0);
        self.poller.send_pieces(id, response_pieces(response, keep_alive));
        if keep_alive {
            self.enter(id, Stage::KeptAlive, KEEP_ALIVE);
            self.resume(id);
        } else {
            self.dismiss(id);
        }
    }

    /// A caller's next request is read only once it has taken the last response.
    pub(super) fn handle_caught_up(&mut self, id: SocketId) {
        let Some(connection) = self.poller.get(id) else { return };
        if connection.stage == Stage::KeptAlive && connection.parked {
            self.park(id);
        }
        self.charge_stranger(id, 0);
        self.ping_for_receipts_soon(id);
    }

    fn read_head(
        &mut self,
        id: SocketId,
        unfinished: &mut Option<Box<Unfinished>>,
        input: &[u8],
        seen: usize,
    ) -> Result<usize, Refusal> {
        let within_limit = input.len() < self.options.core.limits.header_size;
        if seen > 0 && within_limit && !may_hold_head(&input[seen.saturating_sub(2)..]) {
            return Ok(0);
        }
        let Some((length, route)) = route(input, &self.options.wire)? else { return Ok(0) };
        match route {
            Route::Client(arrival) => self.open(id, arrival)?,
            Route::Poll(poll) => self.open_poll(id, poll),
            Route::Answered(response) => {
                self.poller.send(id, response);
                self.dismiss(id);
            }
            Route::Unfinished(request) => {
                if request.expects_continue && !request.is_complete() {
                    self.poller.send(id, Bytes::from_static(b"HTTP/1.1 100 Continue\r\n\r\n"));
                }
                *unfinished = Some(request);
            }
        }
        Ok(length)
    }

    fn handle_request(&mut self, id: SocketId, request: Finished) -> Result<(), Refusal> {
        let (request, mut keep_alive, has_key, bytes) = match request {
            Finished::Client(arrival) => return self.open(id, arrival),
            Finished::Router { request, keep_alive, has_key, bytes } => {
                (request, keep_alive, has_key, bytes)
            }
        };
        self.naps.hurry(self.now());
        if has_key {
            self.forget_stranger(id);
        } else {
            // Probes, emulation and signed events are small, and are served whatever strangers hold.
            let budget = self.input_budget(false);
            let is_small = bytes <= Budget::SMALL_BYTES;
            let charge = if is_small { Some(budget.charge(bytes)) } else { budget.take(bytes) };
            keep_alive &= self.serve_stranger(id, charge.ok_or_else(|| Refusal::over(&budget))?);
        }
        let stage = if keep_alive { Stage::Responding } else { Stage::RespondingLast };
        self.enter(id, stage, Duration::MAX);
        self.update_pause(id);
        self.helpers.respond(self.connection_id(id), request);
        Ok(())
    }

    fn open(&mut self, id: SocketId, mut arrival: Arrival) -> Result<(), Refusal> {
        let permit = self.admit(id, &arrival).map_err(|refusal| {
            refusal.readable_by(arrival.origin.as_ref()).over_framing(arrival.wire.framing)
        })?;
        self.forget_stranger(id);
        if let Some(mut device) = arrival.opening.details.device.take() {
            device.address = self.client_address(id, &arrival).map(|it| it.to_canonical());
            arrival.opening.details.device = Some(device);
        }
        let Arrival { response, wire, opening, message, origin, switches_from, .. } = arrival;
        let Some(connection) = self.poller.get_mut(id) else { return Ok(()) };
        connection.wire = wire;
        permit.into_iter().for_each(|permit| connection.session.hold(permit));
        match wire.framing {
            Framing::Poll | Framing::Receipts => {
                self.polls.origins.extend(origin.map(|origin| (id, origin)))
            }
            Framing::Polled => self.open_home(id, origin.as_ref()),
            _ => self.poller.send(id, response.into()),
        }
        switches_from.into_iter().for_each(|home| self.open_probe(id, home));
        self.metrics.opened.inc();
        self.shared.limits.descriptors.count_client();
        self.enter(id, Stage::Greeting, self.options.core.client.stale_close_delay);
        self.drive(id, |session, cx| session.handle_open(cx, opening));
        if let Some(message) = message {
            self.handle_message(id, message.into());
        }
        Ok(())
    }
}

/// Longer than the 60 seconds that proxies keep an idle upstream, so that they close it first.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
