//! From a command's outcome to the API's result.

use doorbell_core::{CommandResult, Gathered, Outcome, Position, PublishResult};

use crate::schema::{api, each, each_value};

pub fn fill(reply: &mut api::Reply, result: CommandResult) {
    match result {
        Err(error) => reply.error = Some(Box::new(error.into())),
        Ok(Outcome::Done) => {}
        Ok(Outcome::Published(position)) => reply.publish = Some(published(position).into()),
        Ok(Outcome::Broadcast(results)) => {
            let response = |result: PublishResult| api::PublishResponse {
                result: result.as_ref().ok().copied().map(published),
                error: result.err().map(Into::into),
            };
            let responses = results.into_iter().map(response).collect();
            reply.broadcast = Some(api::BroadcastResult { responses }.into());
        }
        Ok(Outcome::Presence(Gathered { found, partial })) => {
            reply.presence =
                Some(api::PresenceResult { presence: each_value(found), partial }.into())
        }
        Ok(Outcome::PresenceStats(stats)) => reply.presence_stats = Some(Box::new(stats.into())),
        Ok(Outcome::History(page)) => {
            let (epoch, offset) = (page.top.epoch_text(), page.top.offset);
            let result =
                api::HistoryResult { publications: each(page.publications), epoch, offset };
            reply.history = Some(result.into());
        }
        Ok(Outcome::Channels(Gathered { found, partial })) => {
            let all = found
                .into_iter()
                .map(|(name, num_clients)| (name, api::ChannelInfo { num_clients }));
            reply.channels = Some(api::ChannelsResult { channels: all.collect(), partial }.into());
        }
        Ok(Outcome::Info(Gathered { found, partial })) => {
            reply.info = Some(api::InfoResult { nodes: each(found), partial }.into())
        }
    }
}

fn published(position: Option<Position>) -> api::PublishResult {
    let result = |at: Position| api::PublishResult { offset: at.offset, epoch: at.epoch_text() };
    position.map(result).unwrap_or_default()
}
