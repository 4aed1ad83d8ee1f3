//! The messages of `proto/api.proto` that the HTTP API has no use for.
//!
//! On the wire a nested message is its bytes. Results are held that way here, so that one response
//! type serves every method.

use bytes::Bytes;
use prost::Message;

use crate::command::{self, Answer, Command, Outcome};
use crate::protocol::message::messages;
use crate::protocol::{ChannelRequest, ClientInfo, Empty, Error, Publication, api, payload};

messages! {
    /// Also a broadcast, whose list of channels has the same number.
    Publish {
        1 channels: [str],
        2 data: raw,
        3 b64data: str,
        4 skip_history: bool,
        5 tags: {str},
        6 idempotency_key: str,
        8 version: u64,
        9 version_epoch: str,
    }
    History {
        1 publications: [Stored],
        2 epoch: str,
        3 offset: u64,
    }
    /// A publication, which the API numbers otherwise than the client protocol does.
    Stored {
        2 data: raw,
        3 info: ClientInfo,
        4 offset: u64,
        5 tags: {str},
    }
    /// `google.rpc.Status`, which carries an error's details.
    RichStatus {
        1 code: i32,
        2 message: str,
        3 details: [Any],
    }
    Any {
        1 type_url: str,
        2 value: raw,
    }
}

/// Declares the methods: each one's name, slot in a batch, and request.
macro_rules! methods {
    ($($name:ident $slot:literal $request:ty,)*) => {
        #[derive(prost::Oneof)]
        pub enum Request {
            $(#[prost(message, tag = $slot)] $name($request),)*
        }

        #[derive(prost::Oneof)]
        pub enum Slot {
            $(#[prost(bytes = "bytes", tag = $slot)] $name(Bytes),)*
        }

        impl Request {
            /// The decoder of the method with that name.
            pub fn decoder(method: &str) -> Option<Decoder> {
                match method {
                    $(stringify!($name) => Some(|body| Message::decode(body).map(Self::$name)),)*
                    _ => None,
                }
            }

            /// Makes the slot that the result goes in.
            pub fn slot(&self) -> fn(Bytes) -> Slot {
                match self {
                    $(Self::$name(_) => Slot::$name,)*
                }
            }
        }
    };
}

pub type Decoder = fn(Bytes) -> Result<Request, prost::DecodeError>;

/// About how many commands, channels and tags decoding would make. `depth` is how many messages
/// wrap a request: two in a batch. It stops where the decoder will fail.
pub fn count_items(mut message: &[u8], depth: u8) -> usize {
    use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
    /// A request has no more fields than this, unless some repeat.
    const FIELDS: usize = 12;
    let mut items = 0_usize;
    while let Ok((tag, kind)) = decode_key(&mut message) {
        if depth > 0 && kind == WireType::LengthDelimited {
            let length = prost::decode_length_delimiter(&mut message);
            let Some(inner) = length.ok().and_then(|length| message.split_off(..length)) else {
                break;
            };
            items += count_items(inner, depth - 1).max(1);
        } else if skip_field(kind, tag, &mut message, DecodeContext::default()).is_ok() {
            items += 1;
        } else {
            break;
        }
    }
    if depth == 0 { items.saturating_sub(FIELDS) } else { items }
}

methods! {
    Publish 4 Publish,
    Broadcast 5 Publish,
    Subscribe 6 api::Subscribe,
    Unsubscribe 7 api::Unsubscribe,
    Disconnect 8 api::DisconnectUser,
    Presence 9 ChannelRequest,
    PresenceStats 10 ChannelRequest,
    History 11 api::History,
    HistoryRemove 12 ChannelRequest,
    Info 13 Empty,
    Refresh 15 api::Refresh,
    Channels 16 api::Channels,
}

#[derive(Message)]
pub struct Response {
    #[prost(message, optional, tag = 1)]
    error: Option<Error>,
    #[prost(bytes = "bytes", optional, tag = 2)]
    result: Option<Bytes>,
}

/// The result of a broadcast.
#[derive(Message)]
struct Responses {
    #[prost(message, repeated, tag = 1)]
    responses: Vec<Response>,
}

#[derive(Message)]
pub struct Batch {
    #[prost(message, repeated, tag = 1)]
    pub commands: Vec<Entry>,
}

#[derive(Message)]
pub struct Entry {
    #[prost(oneof = "Request", tags = "4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 16")]
    pub request: Option<Request>,
}

#[derive(Message)]
pub struct Replies {
    #[prost(message, repeated, tag = 1)]
    pub replies: Vec<Reply>,
}

#[derive(Message)]
pub struct Reply {
    #[prost(message, optional, tag = 2)]
    pub error: Option<Error>,
    #[prost(oneof = "Slot", tags = "4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 16")]
    pub result: Option<Slot>,
}

impl TryFrom<Request> for Command {
    type Error = Error;

    fn try_from(request: Request) -> Result<Self, Error> {
        // A command's plain payloads are taken to be JSON, which Protobuf does not see to.
        let json = |name: &str, payload: &Bytes| match payload::check_json(payload) {
            Err(error) if !payload.is_empty() => {
                Err(Error::bad_request().because(format!("{name} is not JSON: {error}")))
            }
            _ => Ok(()),
        };
        Ok(match request {
            Request::Publish(request) => {
                let mut request = command::PublishRequest::from(request);
                request.channel =
                    request.channels.take().and_then(|mut all| all.pop()).unwrap_or_default();
                Self::Publish(request)
            }
            Request::Broadcast(request) => Self::Broadcast(request.into()),
            Request::Subscribe(request) => {
                json("info", &request.info)?;
                json("data", &request.data)?;
                Self::Subscribe(request.into())
            }
            Request::Refresh(request) => {
                json("info", &request.info)?;
                Self::Refresh(request.into())
            }
            Request::Unsubscribe(request) => Self::Unsubscribe(request.into()),
            Request::Disconnect(request) => Self::Disconnect(request.into()),
            Request::Presence(request) => Self::Presence(request),
            Request::PresenceStats(request) => Self::PresenceStats(request),
            Request::History(request) => Self::History(request),
            Request::HistoryRemove(request) => Self::HistoryRemove(request),
            Request::Info(request) => Self::Info(request),
            Request::Channels(request) => Self::Channels(request),
        })
    }
}

impl From<Publish> for command::PublishRequest {
    fn from(request: Publish) -> Self {
        Self {
            channels: Some(request.channels.into_iter().map(Into::into).collect()),
            tags: request.tags,
            skip_history: request.skip_history,
            idempotency_key: request.idempotency_key,
            version: request.version,
            version_epoch: request.version_epoch,
            // Copied, since a slice that stayed in a history would hold the whole call in memory.
            ..Self::of_bytes(Bytes::copy_from_slice(&request.data), request.b64data)
        }
    }
}

impl From<Answer> for Response {
    fn from(answer: Answer) -> Self {
        match answer {
            Ok(outcome) => Self { error: None, result: Some(encode(outcome)) },
            Err(error) => Self { error: Some(error), result: None },
        }
    }
}

pub fn encode(outcome: Outcome) -> Bytes {
    let bytes = match outcome {
        Outcome::Done {} => Vec::new(),
        Outcome::Stored(position) => position.encode_to_vec(),
        Outcome::Broadcast { responses } => {
            let response = |response| match response {
                command::Response::Result(outcome) => Response::from(Ok(outcome)),
                command::Response::Error(error) => Response::from(Err(error)),
            };
            Responses { responses: responses.into_iter().map(response).collect() }.encode_to_vec()
        }
        Outcome::Presence(result) => result.encode_to_vec(),
        Outcome::PresenceStats(result) => result.encode_to_vec(),
        Outcome::History(result) => {
            let stored =
                |Publication { data, info, offset, tags, .. }| Stored { data, info, offset, tags };
            let publications = result.publications.into_iter().map(stored).collect();
            History { publications, epoch: result.epoch, offset: result.offset }.encode_to_vec()
        }
        Outcome::Channels(result) => result.encode_to_vec(),
        Outcome::Info(result) => result.encode_to_vec(),
    };
    bytes.into()
}
