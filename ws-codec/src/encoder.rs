//! Frames to bytes. Messages are sent whole, so encoding needs no state.

use crate::frame::{CONTROL_BYTES_MAX, Header, Opcode};
use crate::mask;

/// Appends one final frame. A client passes a fresh random `mask`, and a server `None`.
///
/// # Panics
///
/// If a control frame's payload is longer than 125 bytes, which no decoded ping's is.
pub fn write_frame(opcode: Opcode, payload: &[u8], mask: Option<[u8; 4]>, out: &mut Vec<u8>) {
    assert!(!opcode.is_control() || payload.len() <= CONTROL_BYTES_MAX, "control frame too long");
    Header { is_final: true, opcode, mask, payload_bytes: payload.len() as u64 }.write(out);
    let start = out.len();
    out.extend_from_slice(payload);
    if let Some(key) = mask {
        mask::apply(key, &mut out[start..]);
    }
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
