//! From a broker's messages to the engine: in order, once, and past the bad ones.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use doorbell_cluster::{Coalescer, Watch};
use doorbell_core::options::Options;
use doorbell_core::{
    ChannelName, Command, CommandResult, Error, Outcome, Publish, Published, shortened, throttled,
};
use tokio::time::sleep;

use super::TAKEOVER;
use crate::ingress::Ingress;

/// Lasts as long as one connection to a broker.
pub struct Intake {
    pub consumer: String,
    /// The name under which leases are held. It is new at each attempt, so that a node that has
    /// given up competes with the others. After an upgrade, the first is usually the old process's.
    pub holder: String,
    pub ingress: Ingress,
    stalled_since: Option<Instant>,
}

#[derive(Clone)]
pub struct Message {
    /// The same on every delivery, and never used for another message.
    pub id: String,
    pub commands: Vec<Command>,
}

/// One command of a message.
struct Step {
    /// The message's place among those that are delivered together.
    message: usize,
    id: String,
    command: Command,
}

impl Intake {
    pub fn new(consumer: String, attempt: u64, ingress: Ingress) -> Self {
        let holder = format!("{}/{attempt}", ingress.executor.shared.ids.node);
        Self { consumer, holder, ingress, stalled_since: None }
    }

    pub fn options(&self) -> Arc<Options> {
        self.ingress.executor.options.get()
    }

    pub fn coalescer(&self) -> &Coalescer {
        &self.ingress.executor.coalescer
    }

    /// Carries out `messages` in order, and returns one entry for each that is done. The entry
    /// watches the events that coalescing holds, which must go out before that message is
    /// acknowledged. The caller must offer the remaining messages again, before any other. Fails
    /// once the engine has taken nothing for `TAKEOVER`.
    pub async fn deliver(&mut self, messages: Vec<Message>) -> Result<Vec<Vec<Watch>>> {
        let mut done: Vec<_> = messages.iter().map(|_| Vec::new()).collect();
        let is_empty: Vec<_> = messages.iter().map(|it| it.commands.is_empty()).collect();
        let steps = messages.into_iter().enumerate().flat_map(|(index, it)| self.steps(index, it));
        let (mut ends, mut stalled) = (Vec::new(), None);
        'waves: for wave in waves(steps.collect()) {
            let executor = self.ingress.executor.clone();
            let results =
                executor.execute(wave.iter().map(|it| it.command.clone()).collect()).await;
            for (Step { message, id, command }, result) in wave.into_iter().zip(results) {
                // A node that has not confirmed a command fetches it by itself, so none waits for that.
                let errors = || Outcome::errors(&result).filter(|error| !error.is_under_way);
                let mut outage = errors().find(|error| error.is_internal()).cloned();
                if outage.is_none() {
                    let told = executor.execute(resyncs(&command, &result)).await;
                    outage = told.into_iter().filter_map(Result::err).find(Error::is_internal);
                }
                if outage.is_some() {
                    done.truncate(message);
                    stalled = outage;
                    break 'waves;
                }
                ends.push((message, errors().next().map(|error| (id, error.clone()))));
                done[message].extend(self.watches(&command, &result));
            }
        }
        // A message that was done in part starts again, so that part is neither progress nor counted.
        for (_, refusal) in ends.into_iter().filter(|(message, _)| *message < done.len()) {
            self.stalled_since = None;
            match refusal {
                Some((id, error)) => self.pass_over(shortened(&id), shortened(&error.cause)),
                None => _ = self.ingress.metrics.consumed.inc(),
            }
        }
        let empty = is_empty[..done.len()].iter().filter(|&&it| it).count();
        self.ingress.metrics.consumer_filtered.inc_by(empty as u64);
        if let Some(outage) = stalled {
            self.stall(&outage.cause).await?;
        }
        Ok(done)
    }

    /// Like [`deliver`](Self::deliver), but offers the rest again until all are carried out.
    #[cfg(any(feature = "kafka", feature = "mongodb", feature = "postgresql"))]
    pub async fn deliver_all(&mut self, messages: &[Message]) -> Result<Vec<Vec<Watch>>> {
        let mut done = Vec::new();
        while done.len() < messages.len() {
            done.extend(self.deliver(messages[done.len()..].to_vec()).await?);
        }
        Ok(done)
    }

    /// Counts and logs trouble with the broker.
    pub fn count_failure(&self, cause: &str) {
        self.ingress.metrics.consumer_failures.inc();
        throttled!(warn, consumer = self.consumer, cause, "cannot consume; retrying");
    }

    pub fn count_gap(&self, cause: &str) {
        self.ingress.metrics.consumer_gaps.inc();
        throttled!(error, consumer = self.consumer, cause, "messages were lost in the broker");
    }

    /// Tells every client, on every node, that the broker has dropped messages that no node had
    /// carried out. Call it once reading can go on, and before the loss is acknowledged.
    pub async fn report_gap(&mut self, cause: &str) -> Result<()> {
        self.count_gap(cause);
        while let Err(error) = self.ingress.executor.execute_one(Command::ResyncAll).await {
            self.stall(&error.cause).await?;
        }
        self.stalled_since = None;
        Ok(())
    }

    fn watches(&self, command: &Command, result: &CommandResult) -> Vec<Watch> {
        let with_key = command.publishes().filter(|(_, content)| !content.coalesce_key.is_empty());
        let Some((channels, content)) = with_key else { return Vec::new() };
        let options = self.options();
        let watch = |(index, name): (usize, &ChannelName)| {
            let answer = answer_for(result, index)?;
            Watch::of(&Publish::new(name, content, &options).ok()?, answer)
        };
        channels.iter().enumerate().filter_map(watch).collect()
    }

    /// Gives each publish that has no idempotency key one that follows from its message's id.
    fn steps(&self, message: usize, Message { id, commands }: Message) -> Vec<Step> {
        let step = |(index, mut command)| {
            let id = if index == 0 { id.clone() } else { format!("{id}#{index}") };
            if let Command::Publish(_, content) | Command::Broadcast(_, content) = &mut command
                && content.idempotency_key.is_empty()
            {
                // An id may be of any length, and the engine keeps each key for minutes.
                let hash = digest(&SHA256, format!("{}\0{id}", self.consumer).as_bytes());
                Arc::make_mut(content).idempotency_key =
                    BASE64_STANDARD_NO_PAD.encode(&hash.as_ref()[..16]);
            }
            Step { message, id, command }
        };
        commands.into_iter().enumerate().map(step).collect()
    }

    async fn stall(&mut self, cause: &str) -> Result<()> {
        self.ingress.metrics.consumer_retries.inc();
        let since = self.stalled_since.get_or_insert_with(Instant::now);
        ensure!(since.elapsed() < TAKEOVER, "the engine takes nothing: {cause}");
        sleep(RETRY_DELAY).await;
        Ok(())
    }

    fn pass_over(&self, id: &str, cause: &str) {
        self.ingress.metrics.consumer_invalid.inc();
        throttled!(warn, consumer = self.consumer, id, cause, "passed over a bad message");
    }
}

/// How a publish or a broadcast was answered for its channel with that index, unless it failed there.
fn answer_for(result: &CommandResult, index: usize) -> Option<&Published> {
    match result {
        Ok(Outcome::Published(answer)) => Some(answer),
        Ok(Outcome::Broadcast(answers)) => answers[index].as_ref().ok(),
        _ => None,
    }
}

/// A `Resync` for each channel that `command` failed to publish to.
fn resyncs(command: &Command, result: &CommandResult) -> Vec<Command> {
    let channels = command.publishes().into_iter().flat_map(|(all, _)| all).enumerate();
    channels
        .filter(|&(index, _)| answer_for(result, index).is_none())
        .map(|(_, it)| Command::Resync(it.clone()))
        .collect()
}

/// Cuts `steps` into runs that can go to the engine together. An engine may fail one publish
/// and take the next, so a run names no channel twice, and any other command runs alone.
fn waves(steps: Vec<Step>) -> Vec<Vec<Step>> {
    let mut waves: Vec<Vec<Step>> = Vec::new();
    // The channels of the last wave, while more may join it.
    let mut open: Option<HashSet<ChannelName>> = None;
    for step in steps {
        let channels = step.command.publishes().map(|(all, _)| all.iter().cloned().collect());
        match (waves.last_mut(), &mut open, channels) {
            (Some(wave), Some(taken), Some(channels)) if taken.is_disjoint(&channels) => {
                taken.extend(channels);
                wave.push(step);
            }
            (_, open, channels) => {
                *open = channels;
                waves.push(vec![step]);
            }
        }
    }
    waves
}

const RETRY_DELAY: Duration = Duration::from_millis(100);

#[cfg(test)]
mod tests {
    use doorbell_wire::api::Method;

    use super::*;

    #[test]
    fn nothing_shares_a_wave_with_what_it_must_follow() {
        let messages = [
            (Method::Publish, r#"{"channel": "a"}"#),
            (Method::Publish, r#"{"channel": "b"}"#),
            (Method::Broadcast, r#"{"channels": ["c", "a"]}"#),
            (Method::Publish, r#"{"channel": "b"}"#),
            (Method::Publish, r#"{"channel": "c"}"#),
            (Method::Disconnect, r#"{"user": "ann"}"#),
            (Method::Publish, r#"{"channel": "d"}"#),
        ]
        .map(|(method, json)| Step {
            message: 0,
            id: String::new(),
            command: method.parse(json.as_bytes(), &Default::default()).unwrap(),
        });
        let lengths: Vec<_> = waves(messages.into()).iter().map(Vec::len).collect();
        assert_eq!(lengths, [2, 2, 1, 1, 1]);
    }
}
