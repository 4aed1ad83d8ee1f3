//! Publications as a subscriber gets them who takes deltas.

use doorbell_core::json::payload::is_not_json;
use doorbell_core::session::Form;
use doorbell_core::{Payload, Publication, delta};

use super::Encoding;
use crate::schema::client;

pub fn publication(
    publication: Publication,
    form: Form,
    encoding: Encoding,
) -> client::Publication {
    let plain = client::Publication::from(publication);
    let (data, delta) = match form {
        Form::Plain => return plain,
        // A payload that is not JSON cannot be sent in JSON, with deltas or without. It is left as
        // it is, so that encoding fails in the same way.
        _ if encoding == Encoding::Json && is_not_json(&plain.data) => return plain,
        Form::Whole => (plain.data.clone(), false),
        Form::Patch(patch) => (patch, true),
    };
    let data = match encoding {
        Encoding::Protobuf => data,
        // Whole or not, the bytes go inside a string, so that the client has them exactly.
        Encoding::Json => {
            serde_json::Value::from(String::from_utf8_lossy(&data)).to_string().into()
        }
    };
    client::Publication { data, delta, ..plain }
}

/// Encodes recovered publications. The first is sent whole. Each later one is a patch on the one
/// before it, where that is shorter, until [`RECOVERED_BYTES_MAX`] have been compared.
pub fn recovered(missed: Vec<Publication>, encoding: Encoding) -> Vec<client::Publication> {
    let (mut previous, mut bytes) = (None::<Payload>, 0);
    let next = |it: Publication| {
        bytes += it.data.len();
        let base = previous.replace(it.data.clone()).filter(|_| bytes <= RECOVERED_BYTES_MAX);
        let patch = base.and_then(|base| delta::patch(&base, &it.data));
        publication(it, patch.map_or(Form::Whole, Form::Patch), encoding)
    };
    missed.into_iter().map(next).collect()
}

/// These patches are made on a reactor, for one client.
const RECOVERED_BYTES_MAX: usize = 32 << 10;
