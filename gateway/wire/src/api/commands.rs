//! Between the API's requests and the core's commands. Nodes pass commands on in the API's form too.

use doorbell_core::json::payload;
use doorbell_core::rooms::{Except, Room};
use doorbell_core::{
    Action, Claims, Command, Content, Disconnect, Forward, HistoryRequest, Logout, Payload,
    Publication, UserCommand, clock,
};

use super::{Method, publish};
use crate::schema::node::{self, request};
use crate::schema::{api, client, each};

impl From<api::Command> for Command {
    fn from(command: api::Command) -> Self {
        read(command).unwrap_or_else(Self::invalid)
    }
}

impl From<node::Request> for Command {
    fn from(request: node::Request) -> Self {
        let forward = |client::EmulationRequest { node, session, data }, is_relay| {
            Self::Forward(Forward { ticket: node, session, message: data, is_relay }.into())
        };
        match request.command {
            Some(request::Command::Api(command)) => {
                let mut command = Self::from(command);
                if let (Self::User(command), Some(node::Room { name, except })) =
                    (&mut command, request.room)
                {
                    command.room = Some(Room { name, except: Except(except.into()) });
                }
                command
            }
            Some(request::Command::ResyncChannel(channel)) => Self::Resync(channel.into()),
            Some(request::Command::ResyncAll(_)) => Self::ResyncAll,
            Some(request::Command::Forward(it)) => forward(it, false),
            Some(request::Command::Relay(it)) => forward(it, true),
            _ => Self::unknown(),
        }
    }
}

impl From<Command> for node::Request {
    fn from(command: Command) -> Self {
        let mut out = api::Command::default();
        let other = |command| Self { command: Some(command), ..Self::default() };
        match command {
            Command::Resync(name) => return other(request::Command::ResyncChannel(name.into())),
            Command::ResyncAll => return other(request::Command::ResyncAll(client::Empty {})),
            Command::Forward(it) => {
                let (node, session, data) = (it.ticket, it.session, it.message);
                let request = client::EmulationRequest { node, session, data };
                let kind =
                    if it.is_relay { request::Command::Relay } else { request::Command::Forward };
                return other(kind(request));
            }
            Command::User(mut command) => {
                let room = command
                    .room
                    .take()
                    .map(|it| node::Room { name: it.name, except: it.except.0.into() });
                write_user_command(*command, &mut out);
                return Self { room, ..other(request::Command::Api(out)) };
            }
            Command::Presence(channel) | Command::PresenceStats(channel) => {
                out.presence = Some(api::PresenceRequest { channel: channel.into() }.into())
            }
            Command::RemoveHistory(channel) => {
                out.history_remove =
                    Some(api::HistoryRemoveRequest { channel: channel.into() }.into())
            }
            Command::Channels(pattern) => {
                out.channels = Some(api::ChannelsRequest { pattern }.into())
            }
            Command::Info => out.info = Some(Box::default()),
            Command::UserStatus(users) => {
                out.user_status = Some(api::UserStatusRequest { users }.into())
            }
            Command::Connections(user) => {
                out.connections = Some(api::ConnectionsRequest { user }.into())
            }
            Command::Journal(user, since) => {
                out.journal = Some(api::JournalRequest { user, since }.into())
            }
            _ => unreachable!("the other commands are for the log, and not for other nodes"),
        }
        other(request::Command::Api(out))
    }
}

/// Reads the fields that a publish and a broadcast have in common.
macro_rules! content {
    ($it:ident) => {{
        let (data, tags, version) = ($it.data, $it.tags, $it.version);
        let publication =
            Publication { data, tags, version, wants_delta: $it.delta, ..Publication::default() };
        let (skip_history, idempotency_key, version_epoch) =
            ($it.skip_history, $it.idempotency_key, $it.version_epoch);
        let content = Content {
            publication,
            skip_history,
            idempotency_key,
            version_epoch,
            coalesce_key: $it.coalesce_key,
            coalesce_version: $it.coalesce_version,
            ..Content::default()
        };
        (content, $it.b64data)
    }};
}

/// Reads the fields that all commands for a user's connections have.
macro_rules! for_user {
    ($it:ident, $action:expr) => {{
        if !$it.label_filter.is_empty() {
            return Err("label_filter is not supported".into());
        }
        let [client, session] =
            [$it.client, $it.session].map(|id| Some(id).filter(|id| !id.is_empty()));
        Command::User(
            UserCommand { user: $it.user, client, session, room: None, action: $action }.into(),
        )
    }};
}

fn read(command: api::Command) -> Result<Command, String> {
    use api::Command as Api;
    Ok(match command {
        _ if Method::of(&command).count() > 1 => return Err("two methods in one command".into()),
        Api { publish: Some(it), .. } => publish::publish(it.channel.into(), content!(it)),
        Api { broadcast: Some(it), .. } => publish::broadcast(each(it.channels), content!(it)),
        Api { subscribe: Some(it), .. } => {
            let grant = Claims {
                expire_at: Some(it.expire_at as f64),
                info: json_or_base64("info", it.info, &it.b64info)?,
                data: json_or_base64("data", it.data, &it.b64data)?,
                overrides: it.r#override.unwrap_or_default().into(),
                ..Claims::default()
            };
            let since = it.recover_since.map(Into::into);
            for_user!(it, Action::Subscribe { channel: it.channel, grant, since })
        }
        Api { unsubscribe: Some(it), .. } => {
            for_user!(it, Action::Unsubscribe { channel: it.channel })
        }
        Api { refresh: Some(it), .. } => {
            let (expire_at, info) =
                (Some(it.expire_at as f64), json_or_base64("info", it.info, "")?);
            let grant = Claims { expire_at, info, ..Claims::default() };
            for_user!(it, Action::Refresh { grant, is_expired: it.expired })
        }
        Api { disconnect: Some(it), .. } => {
            let mut reason = it.disconnect.map_or_else(Disconnect::forced, Into::into);
            // The JavaScript SDK obeys a final code only if it comes with a reason.
            if reason.reason.is_empty() {
                reason.reason = Disconnect::forced().reason;
            }
            let revoke_until =
                (it.revoke_until != 0).then(|| clock::as_seconds(it.revoke_until as f64));
            let (sid, except, issued_at) = (it.sid, it.whitelist, it.revoked_at);
            for_user!(
                it,
                Action::Disconnect(Logout { reason, sid, except, revoke_until, issued_at })
            )
        }
        Api { presence: Some(it), .. } => Command::Presence(it.channel.into()),
        Api { presence_stats: Some(it), .. } => Command::PresenceStats(it.channel.into()),
        Api { history: Some(it), .. } => Command::History(Box::new(HistoryRequest {
            channel: it.channel.into(),
            since: it.since.map(Into::into),
            limit: it.limit.try_into().unwrap_or(usize::MAX),
            reverse: it.reverse,
        })),
        Api { history_remove: Some(it), .. } => Command::RemoveHistory(it.channel.into()),
        Api { channels: Some(it), .. } => Command::Channels(it.pattern),
        Api { info: Some(_), .. } => Command::Info,
        Api { user_status: Some(it), .. } => Command::UserStatus(it.users),
        Api { connections: Some(it), .. } => Command::Connections(it.user),
        Api { journal: Some(it), .. } => Command::Journal(it.user, it.since),
        _ => Command::unknown(),
    })
}

/// A plain payload must be JSON. One that came in Protobuf has not been checked yet.
fn json_or_base64(name: &str, plain: Payload, encoded: &str) -> Result<Payload, String> {
    match payload::check_json(&plain) {
        Err(error) if !plain.is_empty() => Err(format!("{name} is not JSON: {error}")),
        _ => payload::or_base64(&plain, encoded).map_err(|error| format!("b64{name}: {error}")),
    }
}

fn write_user_command(command: UserCommand, out: &mut api::Command) {
    let [client, session] = [command.client, command.session].map(Option::unwrap_or_default);
    macro_rules! request {
        ($type:ident { $($fields:tt)* }) => {
            Some(api::$type { user: command.user, client, session, $($fields)*, ..Default::default() }.into())
        };
    }
    let expire_at = |grant: &Claims| grant.expire_at.unwrap_or_default() as i64;
    match command.action {
        Action::Subscribe { channel, grant, since } => {
            let r#override = Some(grant.overrides.clone().into());
            let (b64info, b64data) =
                (payload::to_base64(&grant.info), payload::to_base64(&grant.data));
            let (expire_at, recover_since) = (expire_at(&grant), since.map(Into::into));
            out.subscribe = request!(SubscribeRequest {
                channel,
                expire_at,
                b64info,
                b64data,
                recover_since,
                r#override
            });
        }
        Action::Unsubscribe { channel } => {
            out.unsubscribe = request!(UnsubscribeRequest { channel })
        }
        Action::Refresh { grant, is_expired: expired } => {
            let (expire_at, info) = (expire_at(&grant), grant.info);
            out.refresh = request!(RefreshRequest { expired, expire_at, info });
        }
        Action::Disconnect(Logout { reason, sid, except: whitelist, revoke_until, issued_at }) => {
            let (disconnect, revoke_until) =
                (Some(reason.into()), revoke_until.unwrap_or(0) as i64);
            out.disconnect = request!(DisconnectRequest {
                disconnect,
                sid,
                whitelist,
                revoke_until,
                revoked_at: issued_at
            });
        }
    }
}
