//! What a call in Protobuf costs, and how it reports an error by its status.

use doorbell_core::Error;
use prost::Message;

use crate::schema::{api, rpc};

/// The details of a gRPC status with that code.
pub fn error_details(code: i32, error: Error) -> Vec<u8> {
    let (message, value) = (error.message.clone(), api::Error::from(error).encode_to_vec());
    let details = vec![rpc::Any { type_url: ERROR_TYPE.into(), value: value.into() }];
    rpc::Status { code, message, details }.encode_to_vec()
}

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

const ERROR_TYPE: &str = "type.googleapis.com/centrifugal.centrifugo.api.Error";
