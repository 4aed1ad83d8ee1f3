//! Frames to bytes. Messages are sent whole, so encoding needs no state.

use crate::frame::{CONTROL_BYTES_MAX, Header, Opcode};
use crate::{deflate, mask};

/// Appends one final frame. A client passes a fresh random `mask`, and a server `None`.
///
/// # Panics
///
/// If a control frame's payload is longer than 125 bytes, which no decoded ping's is.
pub fn write_frame(opcode: Opcode, payload: &[u8], mask: Option<[u8; 4]>, out: &mut Vec<u8>) {
    assert!(!opcode.is_control() || payload.len() <= CONTROL_BYTES_MAX, "control frame too long");
    let payload_bytes = payload.len() as u64;
    Header { is_final: true, is_deflated: false, opcode, mask, payload_bytes }.write(out);
    let start = out.len();
    out.extend_from_slice(payload);
    if let Some(key) = mask {
        mask::apply(key, &mut out[start..]);
    }
}

/// Appends a message as one compressed, unmasked frame. It depends on no earlier message, so it
/// suits every client for which [`negotiate_deflate`](crate::negotiate_deflate) returned a value.
///
/// `level` runs from 0, which only stores, through 1, the fastest, to 9. A higher one counts as 9.
///
/// # Panics
///
/// If `opcode` is neither text nor binary.
pub fn write_deflated_frame(opcode: Opcode, payload: &[u8], level: u32, out: &mut Vec<u8>) {
    assert!(matches!(opcode, Opcode::Text | Opcode::Binary), "only messages are compressed");
    let deflated = deflate::compress(payload, level.min(9));
    let payload_bytes = deflated.len() as u64;
    Header { is_final: true, is_deflated: true, opcode, mask: None, payload_bytes }.write(out);
    out.extend_from_slice(&deflated);
}

/// Appends a close frame with a code and reason, or with neither. A reason longer than the 123
/// bytes that fit is cut on a character boundary.
pub fn write_close(status: Option<(u16, &str)>, mask: Option<[u8; 4]>, out: &mut Vec<u8>) {
    let Some((code, reason)) = status else {
        return write_frame(Opcode::Close, &[], mask, out);
    };
    let reason = &reason[..reason.floor_char_boundary(CONTROL_BYTES_MAX - 2)];
    let mut buffer = [0; CONTROL_BYTES_MAX];
    let payload = &mut buffer[..2 + reason.len()];
    payload[..2].copy_from_slice(&code.to_be_bytes());
    payload[2..].copy_from_slice(reason.as_bytes());
    write_frame(Opcode::Close, payload, mask, out);
}
