//! Publish and broadcast.

use std::sync::Arc;

use super::{Answer, Commands, Outcome, PublishRequest, options};
use crate::engine::{Content, Publish, outage};
use crate::protocol::{ChannelName, Error, Position, Publication, payload};
use crate::settings::Settings;

/// Publishes and broadcasts that have been checked, and await the engine together.
#[derive(Default)]
pub struct Run {
    batch: Vec<Publish>,
    commands: Vec<Checked>,
}

/// What is known of a command's answer. Each `Ok` is an entry of the batch.
enum Checked {
    One(Result<(), Error>),
    Many(Vec<Result<(), Error>>),
}

/// A request's content, and whether its data is known to be JSON.
type Prepared = Result<(Arc<Content>, bool), Error>;

impl Run {
    pub fn add_publish(&mut self, mut request: PublishRequest, settings: &Settings) {
        let channel = std::mem::take(&mut request.channel);
        let checked = self.add(channel, &prepare(request), settings);
        self.commands.push(Checked::One(checked));
    }

    pub fn add_broadcast(&mut self, mut request: PublishRequest, settings: &Settings) {
        let checked = match request.channels.take().filter(|channels| !channels.is_empty()) {
            Some(channels) => {
                let prepared = prepare(request);
                Checked::Many(
                    channels
                        .into_iter()
                        .map(|channel| self.add(channel, &prepared, settings))
                        .collect(),
                )
            }
            None => Checked::One(Err(Error::bad_request().because("channels is missing or empty"))),
        };
        self.commands.push(checked);
    }

    fn add(
        &mut self,
        channel: ChannelName,
        prepared: &Prepared,
        settings: &Settings,
    ) -> Result<(), Error> {
        let options = options(&channel, settings)?;
        let (content, is_json) = prepared.clone()?;
        settings.check_payload(options, &content.publication, is_json)?;
        self.batch.push(Publish::new(channel, content, options, &settings.config)?);
        Ok(())
    }
}

impl Commands {
    pub(super) async fn publish_run(&self, run: Run, answers: &mut Vec<Answer>) {
        let mut results = self.dispatch(&run.batch).await.into_iter();
        let mut complete = |checked: Result<(), Error>| {
            checked?;
            results.next().expect("every publish is answered").map(Outcome::from)
        };
        answers.extend(run.commands.into_iter().map(|checked| match checked {
            Checked::One(checked) => complete(checked),
            Checked::Many(channels) => {
                let responses = channels.into_iter().map(|checked| complete(checked).into());
                Ok(Outcome::Broadcast { responses: responses.collect() })
            }
        }));
    }

    /// Feeds the engine a slice at a time, so that no request, however large, overfills the reactors.
    async fn dispatch(&self, mut batch: &[Publish]) -> Vec<Result<Option<Position>, Error>> {
        let mut results = Vec::with_capacity(batch.len());
        while !batch.is_empty() {
            let mut bytes = 0;
            let fits = |publish: &&Publish| {
                let before = bytes;
                bytes += publish.content.publication.footprint();
                before < SLICE_BYTES
            };
            let slice;
            (slice, batch) =
                batch.split_at(batch.iter().take(SLICE_EVENTS).take_while(fits).count());
            self.room().await;
            let answers = self.engine.publish(slice).await;
            let outage = outage(&answers);
            results.extend(answers);
            if let Some(error) = outage {
                results.extend(batch.iter().map(|_| Err(error.clone())));
                break;
            }
            if !batch.is_empty() {
                tokio::task::yield_now().await;
            }
        }
        results
    }
}

fn prepare(request: PublishRequest) -> Prepared {
    let PublishRequest {
        data,
        b64data,
        tags,
        version,
        info,
        skip_history,
        idempotency_key,
        version_epoch,
        ..
    } = request;
    let data = payload::or_base64(&data, &b64data)
        .map_err(|error| Error::bad_request().because(format!("b64data: {error}")))?;
    let is_json = !data.is_empty() && (b64data.is_empty() || payload::check_json(&data).is_ok());
    let publication = Publication { data, info, offset: 0, tags, version };
    Ok((Arc::new(Content { publication, skip_history, idempotency_key, version_epoch }), is_json))
}

/// A slice is about one turn's work for a reactor.
const SLICE_EVENTS: usize = 1024;
const SLICE_BYTES: usize = 1 << 20;
