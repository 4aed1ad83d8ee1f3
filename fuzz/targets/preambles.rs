//! A PROXY header ends in one place and names one client, however much of the stream has come.
//!
//! The input is two bytes for where to cut, and then the stream.

#![no_main]

#[path = "../../gateway/src/net/edge/preamble.rs"]
mod preamble;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[high, low, ref stream @ ..] = input else { return };
    let cut = usize::from(u16::from_be_bytes([high, low])).min(stream.len());
    match (preamble::parse(&stream[..cut]), preamble::parse(stream)) {
        (Ok(None), whole) => assert!(whole.ok().flatten().is_none_or(|(length, _)| length > cut)),
        (Ok(Some(header)), whole) => assert!(header.0 <= cut && whole == Ok(Some(header))),
        (Err(_), whole) => assert!(whole.is_err()),
    }
});
