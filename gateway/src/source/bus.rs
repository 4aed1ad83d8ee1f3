//! Commands that arrive on the bus, and what a break in it means for clients.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::bus::{Bus, Signal};
use crate::command::{self, Command, Commands, PublishRequest};
use crate::engine::{CONTROL_SUBJECT, MemoryEngine};
use crate::node::Node;
use crate::ops::throttled;
use crate::protocol::{ChannelRequest, Reader};

/// Carries out what the bus brings, for ever.
pub async fn consume(bus: Arc<Bus>, node: Arc<Node>, engine: Arc<MemoryEngine>) {
    let commands = Commands::with_engine(node, engine.clone());
    let node = commands.node();
    let mut signals = Vec::new();
    let mut watch = LinkWatch::default();
    loop {
        bus.receive(&mut signals).await;
        let mut batch = Vec::new();
        for signal in signals.drain(..) {
            match signal {
                Signal::Message { subject: CONTROL_SUBJECT, body } => {
                    match Command::from_envelope(&body) {
                        Ok(command) => batch.push(command),
                        Err(error) => refuse(node, &error.to_string()),
                    }
                }
                Signal::Message { body, .. } => {
                    parse_requests(&body, &mut batch, |cause| refuse(node, cause))
                }
                // A command that is carried out twice changes nothing more.
                Signal::Doubt { subject: CONTROL_SUBJECT, .. } => {}
                Signal::Doubt { body, .. } => batch.extend(resyncs_for(&body)),
                signal => watch.note(&signal),
            }
        }
        for error in commands.execute(batch).await.iter().flat_map(command::errors) {
            refuse(node, &error.cause);
        }
        if watch.has_gap() {
            engine.forget_histories();
        }
        watch.report(node);
    }
}

/// What has happened to a link since it was last reported.
#[derive(Default)]
pub(super) struct LinkWatch {
    lost: bool,
    up: Option<bool>,
    was_ever_up: bool,
}

impl LinkWatch {
    pub fn note(&mut self, signal: &Signal) {
        match signal {
            Signal::Up => (self.lost, self.up) = (true, Some(true)),
            Signal::Resumed => self.up = Some(true),
            Signal::Down => self.up = Some(false),
            Signal::Gap => self.lost = true,
            Signal::Message { .. } | Signal::Doubt { .. } => {}
        }
    }

    pub fn has_gap(&self) -> bool {
        self.lost
    }

    pub fn is_up(&self) -> bool {
        self.up == Some(true)
    }

    /// The gap is declared before readiness, so that no client let in afterwards is told of it.
    pub fn report(&mut self, node: &Node) {
        if std::mem::take(&mut self.lost) {
            node.hub.report_gap();
            if self.was_ever_up || node.metrics.opened.get() > 0 {
                node.metrics.bus_gaps.inc();
                throttled!(warn, "messages on the bus may have been lost; clients will be told");
            }
        }
        if let Some(up) = self.up.take() {
            self.was_ever_up = true;
            if up {
                node.tickets.start_over();
            }
            node.health.set_cut_off(!up && node.settings.get().config.bus.affects_readiness);
            node.metrics.bus_up.set(up.into());
        }
    }
}

/// Commands that tell the members of a message's channels to read their state again.
fn resyncs_for(body: &[u8]) -> impl Iterator<Item = Command> {
    let mut requests = Vec::new();
    parse_requests(body, &mut requests, |_| {});
    let channels = requests.into_iter().flat_map(|request| match request {
        Command::Publish(request) => vec![request.channel],
        Command::Broadcast(request) => request.channels.unwrap_or_default(),
        _ => Vec::new(),
    });
    channels.map(|channel| Command::Resync(ChannelRequest { channel: channel.into() }))
}

/// Reads a message's requests. A bad one costs only its own line.
fn parse_requests(mut body: &[u8], batch: &mut Vec<Command>, mut refuse: impl FnMut(&str)) {
    if body.trim_ascii().is_empty() {
        return refuse("the message is empty");
    }
    while let rest @ [_, ..] = body.trim_ascii_start() {
        // A request may itself span lines, so the parser is what finds its end.
        let parsed = crate::protocol::object(rest).and_then(|rest| {
            let mut stream = serde_json::Deserializer::from_slice(rest).into_iter::<&RawValue>();
            let json = stream.next().expect("the text is not blank")?.get().as_bytes();
            Ok((Reader::default().read::<PublishRequest>(json)?, stream.byte_offset()))
        });
        match parsed {
            Ok((request, length)) => {
                batch.push(request.into());
                body = &rest[length..];
            }
            Err(error) => {
                refuse(&error.to_string());
                body = rest.iter().position(|&byte| byte == b'\n').map_or(&[], |end| &rest[end..]);
            }
        }
    }
}

pub(super) fn refuse(node: &Node, cause: &str) {
    node.metrics.bus_invalid.inc();
    let cause = &cause[..cause.floor_char_boundary(CAUSE_BYTES_MAX)];
    throttled!(warn, ?cause, "refused a request from the bus");
}

/// A parser's error may quote its input, which can be of any size.
const CAUSE_BYTES_MAX: usize = 200;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_line_costs_only_itself() {
        let body = b"{\"channel\":\"a\"}\r\n{\"channel\":\n[]\n\n{\n \"channel\": \"b\"\n}\n{\"data\":\"\xff\"}";
        let (mut batch, mut refused) = (Vec::new(), 0);
        parse_requests(body, &mut batch, |_| refused += 1);
        let channel = |command| match command {
            Command::Publish(request) => request.channel,
            _ => panic!("no other method was sent"),
        };
        assert_eq!(
            (batch.into_iter().map(channel).collect::<Vec<_>>(), refused),
            (vec!["a".into(), "b".into()], 3)
        );
    }
}
