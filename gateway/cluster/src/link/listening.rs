//! Keeping a link connected, and sorting what it brings.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use doorbell_core::throttled;
use doorbell_wire::schema::node::Request;
use doorbell_wire::schema::node::node_message::Body;
use doorbell_wire::schema::node::request::Command::{MissedCommands, MissedRevocations};
use futures_util::StreamExt;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::heartbeats::{self, Heartbeats};
use super::{Link, PROBE_INTERVAL, SILENCE_MAX, Signal, State, Up};
use crate::broker::{Connected, HUNG_UP, Incoming};
use crate::record;

impl Link {
    /// Keeps the link up, until the task is aborted.
    pub fn start(self: &Arc<Self>) -> AbortHandle {
        // The client libraries queue what they read without bound. Exempt from the runtime's time
        // slices, this task empties their queue each time that it runs, so only ours can fill.
        tokio::spawn(tokio::task::unconstrained(self.clone().supervise())).abort_handle()
    }

    /// Changes what is known of the other nodes, and acts on what follows from that.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Heartbeats) -> T) -> T {
        let mut heartbeats = self.heartbeats.lock();
        let result = change(&mut heartbeats);
        if let Some(cause) = heartbeats.take_gap() {
            throttled!(warn, cause, "the broker may have lost messages");
            self.pass(Signal::Gap);
        }
        if heartbeats.has_outgoing() {
            self.has_outgoing.notify_one();
        }
        let time = heartbeats.roster.acknowledged();
        self.acknowledged.send_if_modified(|known| std::mem::replace(known, time) != time);
        result
    }

    async fn supervise(self: Arc<Self>) {
        let broker = &self.broker.describe();
        let mut delay = RETRY_MIN;
        loop {
            let Err(error) = self.listen(broker).await;
            let cause = crate::cause_of(&error);
            throttled!(warn, broker, cause, "the bus is down; retrying");
            match self.state.send_replace(State::Down(cause)) {
                State::Down(_) => {}
                State::Meeting(_) => self.pass(Signal::Down),
                State::Up(_) => (_, delay) = (self.pass(Signal::Down), RETRY_MIN),
            }
            sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            delay = RETRY_MAX.min(delay * 2);
        }
    }

    /// Runs one connection until it breaks.
    async fn listen(&self, broker: &str) -> Result<Infallible> {
        let connecting = self.broker.connect(&self.subjects.heard);
        let Connected { connection, store, server, mut messages } =
            timeout(SILENCE_MAX, connecting).await.context("no answer")??;
        let up = &Arc::new(Up { connection, store, server });
        self.update(|heartbeats| heartbeats.connect(&up.server));
        self.state.send_replace(State::Meeting(up.clone()));
        // Ahead of every message, so that the node catches up before it delivers any.
        self.pass(Signal::Up);

        let probe =
            async || timeout(SILENCE_MAX, up.connection.probe()).await.context("no answer")?;
        let watch = async {
            probe().await?;
            self.update(Heartbeats::ask_for_replies);
            while self.heartbeats.lock().is_meeting() {
                sleep(MEETING_CHECK_INTERVAL).await;
            }
            let server = Some(up.server.id.as_str()).filter(|_| up.server.is_clustered);
            tracing::info!(broker, server, "the bus is up");
            self.state.send_replace(State::Up(up.clone()));
            loop {
                sleep(PROBE_INTERVAL).await;
                probe().await?;
            }
        };
        // Our own heartbeats come back, so a sound link is never quiet. Beats are counted and not
        // time, since this process may itself have been stopped.
        let quiet_beats = AtomicU32::new(0);
        let beat = async {
            while quiet_beats.fetch_add(1, Relaxed) < QUIET_BEATS_MAX {
                sleep(heartbeats::INTERVAL).await;
                self.update(Heartbeats::beat);
            }
            bail!("no answer")
        };
        let receive = async {
            loop {
                match messages.next().await.context(HUNG_UP)?? {
                    Incoming::Message(subject, message) => self.sort(subject, message),
                    Incoming::Gap => self.update(|it| it.suspect("the store has more than came")),
                }
                quiet_beats.store(0, Relaxed);
            }
        };
        tokio::select! {
            biased;
            broken = receive => broken,
            broken = watch => broken,
            broken = beat => broken,
            broken = self.keep_sending_heartbeats(up) => broken,
        }
    }

    /// Queues a message, unless it is one that has no place among the events.
    fn sort(&self, subject: usize, message: Bytes) {
        let is_record = !self.subjects.is_bus || subject > crate::receiver::COMMANDS;
        if is_record
            && record::is_between_nodes(&message)
            && let Ok((sender, body)) = record::node_message(&message)
        {
            match body {
                Body::Heartbeat(heartbeat) => {
                    self.queue.note_heartbeat(heartbeat.order);
                    if self.update(|heartbeats| heartbeats.receive(sender, heartbeat)) {
                        self.catch_up_due.notify_one();
                    }
                    return;
                }
                Body::Ack(ack) => return self.update(|heartbeats| heartbeats.receive_ack(ack)),
                Body::Request(Request {
                    command: Some(MissedCommands(_) | MissedRevocations(_)),
                    ..
                }) => {
                    // Of a node's two processes, only one may answer.
                    let is_serving = self.overlap.lock().is_open();
                    if is_serving {
                        self.pass_urgently(sender, body);
                    }
                    return;
                }
                Body::Response(_) => return self.pass_urgently(sender, body),
                _ => {}
            }
        }
        let was_owed = subject != self.own_subject() && self.heartbeats.lock().hear(&message);
        self.pass(Signal::Message(subject, message));
        if was_owed {
            self.update(Heartbeats::acknowledge_what_has_come);
        }
    }

    fn pass_urgently(&self, sender: String, body: Body) {
        if let Some(take) = self.on_urgent.get() {
            take(sender, body);
        }
    }
}

/// Two and a half seconds.
const QUIET_BEATS_MAX: u32 = 10;
const MEETING_CHECK_INTERVAL: Duration = Duration::from_millis(10);
const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(2);
