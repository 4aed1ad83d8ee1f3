//! From the messages of Socket.IO's Redis adapter to commands.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use doorbell_core::json::nullable;
use doorbell_core::options::Options;
use doorbell_core::rooms::{EVERYONE, Except, Room};
use doorbell_core::{
    Action, Claims, Command, Content, Disconnect, Logout, UserCommand, channel_digest, shortened,
};
use doorbell_wire::socketio::{ARGUMENTS_TAG, EVENT_TAG};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::msgpack;

#[derive(Deserialize)]
struct Packet<'a> {
    #[serde(borrow)]
    data: Vec<&'a RawValue>,
    nsp: Option<String>,
}

/// Whom a message is for. With no room, it is for everyone.
#[serde_with::apply(_ => #[serde(default, deserialize_with = "nullable")])]
#[derive(Default, Deserialize)]
struct Targets {
    rooms: Vec<Name>,
    except: Vec<Name>,
}

#[derive(Deserialize)]
struct Request<'a> {
    r#type: u8,
    opts: Option<Targets>,
    #[serde(default)]
    rooms: Vec<Name>,
    #[serde(borrow)]
    packet: Option<Packet<'a>>,
}

/// Of a room or an event. Programs give a user's id as a number, too.
#[derive(Deserialize, PartialEq)]
#[serde(try_from = "serde_json::Value")]
struct Name(String);

pub fn read(is_request: bool, body: &[u8], options: &Options) -> Vec<Command> {
    let read = || {
        ensure!(
            body.len() <= options.limits.request_body_size,
            "it is over limits.request_body_size"
        );
        let json = if body.starts_with(b"{") { body.into() } else { msgpack::to_json(body)? };
        if is_request {
            return request(serde_json::from_slice(&json)?);
        }
        let (IgnoredAny, packet, targets): (_, _, Option<_>) = serde_json::from_slice(&json)?;
        emit(packet, targets.unwrap_or_default())
    };
    read().unwrap_or_else(|error| vec![Command::invalid(format!("Socket.IO's message: {error:#}"))])
}

/// One publish for each room. Each leaves out the rooms before it, so a client in two gets one event.
fn emit(Packet { data, nsp }: Packet, targets: Targets) -> Result<Vec<Command>> {
    if let Some(other) = nsp.filter(|it| it != "/") {
        bail!("only the main namespace is served, and not {:?}", shortened(&other));
    }
    let (name, arguments) = data.split_first().context("the event has no name")?;
    let Name(name) = serde_json::from_str(name.get())?;
    let mut content = Content::of(match arguments {
        [only] => only.get().to_owned().into(),
        several => serde_json::to_vec(several)?.into(),
    });
    (content.is_known_json, content.is_for_everyone) = (true, targets.rooms.is_empty());
    let list = (arguments.len() != 1).then_some(ARGUMENTS_TAG);
    let tags = [(EVENT_TAG, &*name)].into_iter().chain(list);
    content.publication.tags = tags.map(|(key, value)| (key.into(), value.into())).collect();

    let (rooms, mut commands) = (targets.rooms()?, Vec::new());
    for group in rooms.chunks(ROOMS_TOGETHER_MAX) {
        let mut except = targets.except();
        for room in group {
            let mut content = content.clone();
            content.publication.except = Except(except[..].into());
            commands.push(Command::Publish((*room).into(), Arc::new(content)));
            except.push(channel_digest(room));
        }
    }
    Ok(commands)
}

/// The other kinds ask Socket.IO's servers about their own clients.
fn request(Request { r#type, opts, mut rooms, packet }: Request) -> Result<Vec<Command>> {
    let Some(targets) = opts else { return Ok(Vec::new()) };
    // A change to these rooms changes whom the later commands reach.
    rooms.sort_by_key(|room| targets.rooms.contains(room) || targets.except.contains(room));
    let channels = rooms.into_iter().map(|Name(name)| name);
    let actions: Vec<_> = match r#type {
        JOIN => channels
            .map(|channel| Action::Subscribe { channel, grant: Claims::default(), since: None })
            .collect(),
        LEAVE => channels.map(|channel| Action::Unsubscribe { channel }).collect(),
        DISCONNECT => {
            vec![Action::Disconnect(Logout { reason: Disconnect::forced(), ..Logout::default() })]
        }
        EMIT_WITH_ACK => return emit(packet.context("it has no packet")?, targets),
        _ => Vec::new(),
    };
    let (rooms, except) = (targets.rooms()?, Except(targets.except().into()));
    ensure!(rooms.len() * actions.len() <= COMMANDS_MAX, "it makes over {COMMANDS_MAX} commands");
    let command = |action: &Action, name: &str| {
        let room = Room { name: name.into(), except: except.clone() };
        Command::User(UserCommand::for_room(room, action.clone()).into())
    };
    Ok(actions.iter().flat_map(|action| rooms.iter().map(|room| command(action, room))).collect())
}

impl Targets {
    fn rooms(&self) -> Result<Vec<&str>> {
        ensure!(self.rooms.len() <= ROOMS_MAX, "it names over {ROOMS_MAX} rooms");
        ensure!(self.except.len() <= EXCEPT_MAX, "it leaves out over {EXCEPT_MAX} rooms");
        let is_hidden = |Name(name): &Name| name.starts_with('\0');
        ensure!(!self.rooms.iter().any(is_hidden), "a room's name begins with a zero byte");
        let named = self.rooms.iter().map(|Name(name)| name.as_str());
        Ok(named.chain(self.rooms.is_empty().then_some(EVERYONE)).collect())
    }

    fn except(&self) -> Vec<u64> {
        self.except.iter().map(|Name(name)| channel_digest(name)).collect()
    }
}

impl TryFrom<serde_json::Value> for Name {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        match value {
            serde_json::Value::String(name) => Ok(Self(name)),
            serde_json::Value::Number(number) => Ok(Self(number.to_string())),
            _ => Err("the name of a room or an event must be a string or a number"),
        }
    }
}

const JOIN: u8 = 2;
const LEAVE: u8 = 3;
const DISCONNECT: u8 = 4;
const EMIT_WITH_ACK: u8 = 7;
/// Each publish names the earlier rooms of its group, which takes memory by the square of this.
const ROOMS_TOGETHER_MAX: usize = 256;
const ROOMS_MAX: usize = 10_000;
const EXCEPT_MAX: usize = 256;
const COMMANDS_MAX: usize = 10_000;
