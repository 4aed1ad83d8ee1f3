//! What commands are answered.

use serde::{Serialize, Serializer};

use crate::protocol::api::{ChannelsResult, InfoResult, Report};
use crate::protocol::{
    Error, HistoryResult, Position, PresenceResult, PresenceStatsResult, Publication,
    StreamPosition,
};

pub type Answer = Result<Outcome, Error>;

/// The result of a command that succeeded.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Outcome {
    Done {},
    Stored(StreamPosition),
    Broadcast {
        responses: Vec<Response>,
    },
    Presence(PresenceResult),
    PresenceStats(PresenceStatsResult),
    #[serde(serialize_with = "textual_history")]
    History(HistoryResult),
    Channels(ChannelsResult),
    Info(InfoResult),
}

impl Outcome {
    /// The memory that it takes, where that does not follow from the size of its request.
    pub fn footprint(&self) -> usize {
        match self {
            Self::Presence(result) => result.presence.values().map(|info| info.footprint()).sum(),
            Self::History(result) => {
                result.publications.iter().map(|found| found.footprint()).sum()
            }
            Self::Channels(result) => {
                result.channels.keys().map(|name| name.len() + crate::protocol::ITEM_BYTES).sum()
            }
            _ => 0,
        }
    }
}

/// An answer, as the API writes it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Result(Outcome),
    Error(Error),
}

impl From<Option<Position>> for Outcome {
    fn from(position: Option<Position>) -> Self {
        position.map_or(Self::Done {}, |at| {
            Self::Stored(StreamPosition { offset: at.offset, epoch: at.epoch_text() })
        })
    }
}

impl From<Answer> for Response {
    fn from(answer: Answer) -> Self {
        answer.map_or_else(Self::Error, Self::Result)
    }
}

/// The errors in an answer, those of a broadcast's single channels included.
pub fn errors(answer: &Answer) -> impl Iterator<Item = &Error> {
    let responses = match answer {
        Ok(Outcome::Broadcast { responses }) => &responses[..],
        _ => &[],
    };
    let of_channels = responses.iter().filter_map(|response| match response {
        Response::Error(error) => Some(error),
        Response::Result(_) => None,
    });
    answer.as_ref().err().into_iter().chain(of_channels)
}

/// An answer, as this node's share of another's.
pub fn report(answer: Answer) -> Report {
    match answer {
        Ok(Outcome::Presence(result)) => Report { presence: result.presence, ..Report::default() },
        Ok(Outcome::Channels(result)) => Report { channels: result.channels, ..Report::default() },
        Ok(Outcome::Info(result)) => Report { nodes: result.nodes, ..Report::default() },
        Ok(_) => Report::default(),
        Err(error) => {
            Report { too_large: error.code == Error::limit_exceeded().code, ..Report::default() }
        }
    }
}

fn textual_history<S: Serializer>(
    history: &HistoryResult,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Textual<'a, P> {
        publications: Vec<P>,
        epoch: &'a str,
        offset: u64,
    }
    let publications = history.publications.iter().map(Publication::textual).collect();
    Textual { publications, epoch: &history.epoch, offset: history.offset }.serialize(serializer)
}
