//! What a client's requests cost, in the unit of `limits.message_rate`: one plain command.

use crate::protocol::Format;

pub fn of_message(format: Format, message: &[u8]) -> u32 {
    (format.count_commands(message) as u32).max(of_bytes(message.len())).max(1)
}

/// Reading or writing so many bytes.
pub fn of_bytes(bytes: usize) -> u32 {
    (bytes / BYTES_PER_UNIT) as u32
}

/// Sending an event to so many members.
pub fn of_fanout(members: u32) -> u32 {
    members / MEMBERS_PER_UNIT
}

const BYTES_PER_UNIT: usize = 4096;
const MEMBERS_PER_UNIT: u32 = 16;
