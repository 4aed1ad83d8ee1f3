//! Commands sent on through the bus, in the form that any publisher would give them.

use std::sync::Arc;

use serde::Serialize;

use crate::bus::Bus;
use crate::engine::Publish;
use crate::protocol::{Error, Publication};

/// The index of the subject that carries publish and broadcast requests.
pub const PUBLISH_SUBJECT: usize = 0;

/// The subjects to listen to, given `bus.subject`.
pub fn subjects(subject: &str) -> Vec<String> {
    vec![subject.to_owned()]
}

pub async fn publish(bus: &Bus, batch: &[Publish]) -> Vec<Result<(), Error>> {
    #[derive(Serialize)]
    struct Request<'a> {
        channels: Vec<&'a str>,
        #[serde(flatten)]
        content: &'a Publication,
    }

    let limit = bus.message_bytes_max();
    let mut results = Vec::with_capacity(batch.len());
    let mut messages = Vec::new();
    for run in batch.chunk_by(|one, next| Arc::ptr_eq(&one.content, &next.content)) {
        let channels = run.iter().map(|publish| publish.channel.as_str()).collect();
        let request = Request { channels, content: &run[0].content };
        let message = serde_json::to_vec(&request).expect("a checked request is valid JSON");
        let result = if message.len() <= limit {
            messages.push(message.into());
            Ok(())
        } else {
            Err(Error::BAD_REQUEST.because(format!("the broker takes at most {limit} bytes")))
        };
        results.extend(std::iter::repeat_n(result, run.len()));
    }
    if let Err(cause) = bus.send(PUBLISH_SUBJECT, messages).await {
        let sent = results.iter_mut().filter(|result| result.is_ok());
        sent.for_each(|result| *result = Err(Error::INTERNAL.because(&cause)));
    }
    results
}
