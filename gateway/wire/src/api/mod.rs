//! What backends say and are told, in JSON and in Protobuf. `proto/api.proto` has the messages.

mod commands;
pub mod grpc;
pub mod json;
pub mod legacy;
mod publish;
mod results;
mod users;

use doorbell_core::json::{Reader, is_spelling_of};
use doorbell_core::{Command, CommandResult, Outcome};
use prost::{DecodeError, Message};
pub use publish::{PublishRequest, encode_for_bus};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::schema::api;

/// Declares the methods: each one's name in gRPC, its field in a batch, and its response.
macro_rules! methods {
    ($($name:ident $field:ident $response:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method {
            $($name,)*
        }

        /// The response of a call that is not a batch.
        #[derive(Serialize)]
        #[serde(untagged)]
        pub enum Response {
            $($name(api::$response),)*
        }

        /// An entry of a batch in JSON: an object with the request under its method's name.
        #[derive(Deserialize)]
        struct BatchEntry<'a> {
            $(#[serde(borrow)] $field: Option<&'a RawValue>,)*
        }

        impl Method {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Its name in the HTTP API, and in gRPC.
            pub fn names(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$name => (stringify!($field), stringify!($name)),)*
                }
            }

            /// The methods that an entry of a batch has a request for.
            pub fn of(command: &api::Command) -> impl Iterator<Item = Self> + use<> {
                [$(command.$field.as_ref().map(|_| Self::$name),)*].into_iter().flatten()
            }

            /// Reads this method's request from Protobuf.
            pub fn decode(self, body: &[u8]) -> Result<Command, DecodeError> {
                let mut command = api::Command::default();
                match self {
                    $(Self::$name => command.$field = Some(Message::decode(body)?),)*
                }
                Ok(command.into())
            }

            fn parse_by_schema(self, json: &[u8], reader: &Reader) -> serde_json::Result<Command> {
                let mut command = api::Command::default();
                match self {
                    $(Self::$name => command.$field = Some(reader.read(json)?),)*
                }
                Ok(command.into())
            }

            /// An entry of the response to a batch.
            pub fn reply(self, result: CommandResult) -> api::Reply {
                let mut reply = api::Reply::default();
                match (self, result) {
                    $((Self::$name, Ok(Outcome::Done)) => reply.$field = Some(Box::default()),)*
                    (_, result) => results::fill(&mut reply, result),
                }
                reply
            }

            pub fn response(self, result: CommandResult) -> Response {
                let reply = self.reply(result);
                let error = reply.error.map(|error| *error);
                match self {
                    $(Self::$name => {
                        Response::$name(api::$response { error, result: reply.$field.map(|it| *it) })
                    })*
                }
            }
        }

        impl Response {
            pub fn encode_to_vec(&self) -> Vec<u8> {
                match self {
                    $(Self::$name(response) => response.encode_to_vec(),)*
                }
            }
        }

        impl BatchEntry<'_> {
            fn requests(&self) -> impl Iterator<Item = (Method, &RawValue)> {
                [$(self.$field.map(|json| (Method::$name, json)),)*].into_iter().flatten()
            }
        }
    };
}

methods! {
    Publish publish PublishResponse,
    Broadcast broadcast BroadcastResponse,
    Subscribe subscribe SubscribeResponse,
    Unsubscribe unsubscribe UnsubscribeResponse,
    Disconnect disconnect DisconnectResponse,
    Refresh refresh RefreshResponse,
    Presence presence PresenceResponse,
    PresenceStats presence_stats PresenceStatsResponse,
    History history HistoryResponse,
    HistoryRemove history_remove HistoryRemoveResponse,
    Channels channels ChannelsResponse,
    Info info InfoResponse,
    UserStatus user_status UserStatusResponse,
    Connections connections ConnectionsResponse,
    Journal journal JournalResponse,
}

impl Method {
    /// The method with that name in the HTTP API, however it is spelled.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|method| is_spelling_of(name, method.names().0))
    }

    /// Reads this method's request from JSON.
    pub fn parse(self, json: &[u8], reader: &Reader) -> serde_json::Result<Command> {
        match self {
            Self::Publish => reader.read(json).map(PublishRequest::into_publish),
            Self::Broadcast => reader.read(json).map(PublishRequest::into_broadcast),
            // A member that we do not know may be one that narrows what the command does.
            Self::Subscribe | Self::Unsubscribe | Self::Disconnect | Self::Refresh => {
                let command = self.parse_by_schema(json, reader)?;
                reader.refuse_unknown().map(|()| command)
            }
            _ => self.parse_by_schema(json, reader),
        }
    }
}

/// The commands of a batch, each with the method to answer it under.
pub type Batch = (Vec<Method>, Vec<Command>);

pub fn decode_batch(body: &[u8]) -> Result<Batch, DecodeError> {
    let entry =
        |command: api::Command| (Method::of(&command).next().unwrap_or(UNKNOWN), command.into());
    Ok(api::BatchRequest::decode(body)?.commands.into_iter().map(entry).unzip())
}

pub fn batch_response(methods: Vec<Method>, results: Vec<CommandResult>) -> api::BatchResponse {
    let replies = methods.into_iter().zip(results).map(|(method, result)| method.reply(result));
    api::BatchResponse { replies: replies.collect() }
}

/// A command with no method ends in an error, which looks the same under any method.
const UNKNOWN: Method = Method::Info;
