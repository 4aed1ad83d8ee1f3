//! From a command's outcome to the API's result.

use doorbell_core::{CommandResult, Error, EventId, Gathered, Outcome, Published};

use crate::schema::{api, each, each_value};

pub fn fill(reply: &mut api::Reply, result: CommandResult) {
    match result {
        Err(error) => reply.error = Some(Box::new(error.into())),
        Ok(Outcome::Done) => {}
        Ok(Outcome::Published(it)) => reply.publish = Some(published(it).into()),
        Ok(Outcome::Broadcast(results)) => {
            let response = |result: Result<Published, Error>| api::PublishResponse {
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
        Ok(Outcome::UserStatus(Gathered { found, partial })) => {
            reply.user_status =
                Some(api::UserStatusResult { users: each_value(found), partial }.into())
        }
        Ok(Outcome::Connections(Gathered { found, partial })) => {
            reply.connections = Some(api::ConnectionsResult { partial, ..found.into() }.into())
        }
        Ok(Outcome::Journal(Gathered { found, partial })) => {
            reply.journal = Some(api::JournalResult { partial, ..found.into() }.into())
        }
    }
}

fn published(Published { position, id }: Published) -> api::PublishResult {
    let (offset, epoch) = position.map(|at| (at.offset, at.epoch_text())).unwrap_or_default();
    api::PublishResult { offset, epoch, id: EventId::text(id) }
}
