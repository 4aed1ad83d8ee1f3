//! A record's headers, read from the C library.
//!
//! The Rust binding panics on a name that is not UTF-8. Any producer can write one, and that record
//! would end every node that came to it.

#![expect(unsafe_code)]

use std::ffi::CStr;
use std::{ptr, slice};

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

use crate::ingress::consumer::format::Fields;

/// Of headers with one name the first counts, but of tags the last, as in Centrifugo.
pub fn read(record: &BorrowedMessage, tag_prefix: &str) -> Fields {
    let (mut fields, mut list) = (Fields::new(), ptr::null_mut());
    // SAFETY: The record is alive, and owns the list for as long as it is borrowed.
    if unsafe { rd_kafka_message_headers(record.ptr(), &mut list) } != NO_ERROR {
        return fields;
    }
    for index in 0.. {
        let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
        // SAFETY: The list is the record's. Where the call succeeds, `name` ends in a zero byte, and
        // `value` is null or has `length` bytes. Both are copied before the record is released.
        let (name, value) = unsafe {
            if rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length) != NO_ERROR
            {
                break;
            }
            let value =
                if value.is_null() { &[] } else { slice::from_raw_parts(value.cast(), length) };
            (CStr::from_ptr(name).to_string_lossy(), String::from_utf8_lossy(value))
        };
        if name.starts_with(tag_prefix) || !fields.contains_key(&*name) {
            fields.insert(name.into(), value.into());
        }
    }
    fields
}
