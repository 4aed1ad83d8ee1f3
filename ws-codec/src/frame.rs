//! The frame header (RFC 6455, section 5.2).

use crate::{ProtocolError, Role, Rules};

/// A header that is valid by itself. Whether it may come next is for the decoder to say.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) is_final: bool,
    /// RSV1, which marks the first frame of a compressed message (RFC 7692, section 6).
    pub(crate) is_deflated: bool,
    pub(crate) opcode: Opcode,
    pub(crate) mask: Option<[u8; 4]>,
    pub(crate) payload_bytes: u64,
}

impl Header {
    /// Returns the header at the start of `input` and its length, or `None` if it is cut short.
    pub(crate) fn parse(
        input: &[u8],
        rules: &Rules,
    ) -> Result<Option<(Self, usize)>, ProtocolError> {
        let &[first, second, ..] = input else {
            return Ok(None);
        };
        let is_deflated = first & RSV1 != 0;
        if first & RSV2_AND_RSV3 != 0 || is_deflated && rules.inflated_bytes_max.is_none() {
            return Err(ProtocolError::ReservedBits);
        }
        let opcode = Opcode::from_bits(first & OPCODE)?;
        if is_deflated && !matches!(opcode, Opcode::Text | Opcode::Binary) {
            return Err(ProtocolError::ReservedBits);
        }
        let (is_final, is_masked) = (first & FIN != 0, second & MASKED != 0);
        match (rules.role, is_masked) {
            (Role::Server, false) => return Err(ProtocolError::UnmaskedFrame),
            (Role::Client, true) => return Err(ProtocolError::MaskedFrame),
            _ => {}
        }
        let length = second & !MASKED;
        if opcode.is_control() && !is_final {
            return Err(ProtocolError::FragmentedControl);
        }
        if opcode.is_control() && usize::from(length) > CONTROL_BYTES_MAX {
            return Err(ProtocolError::ControlTooLong);
        }

        let (length_bytes, legal_lengths) = match length {
            LENGTH_IN_16_BITS => (2, 126..1 << 16),
            LENGTH_IN_64_BITS => (8, 1 << 16..1 << 63),
            _ => (0, 0..126),
        };
        let header_bytes = 2 + length_bytes + if is_masked { 4 } else { 0 };
        let Some(rest) = input.get(2..header_bytes) else {
            return Ok(None);
        };
        let (extended_length, mask) = rest.split_at(length_bytes);
        let payload_bytes = match extended_length {
            [] => u64::from(length),
            bytes => bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        };
        if !legal_lengths.contains(&payload_bytes) {
            return Err(ProtocolError::MalformedLength);
        }
        let mask = mask.first_chunk().copied();
        Ok(Some((Self { is_final, is_deflated, opcode, mask, payload_bytes }, header_bytes)))
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let deflated = if self.is_deflated { RSV1 } else { 0 };
        let first = if self.is_final { FIN } else { 0 } | deflated | self.opcode as u8;
        let masked = if self.mask.is_some() { MASKED } else { 0 };
        let length = self.payload_bytes.to_be_bytes();
        let (short_length, extended_length) = match self.payload_bytes {
            0..126 => (length[7], &[][..]),
            126..65_536 => (LENGTH_IN_16_BITS, &length[6..]),
            _ => (LENGTH_IN_64_BITS, &length[..]),
        };
        out.extend_from_slice(&[first, masked | short_length]);
        out.extend_from_slice(extended_length);
        if let Some(key) = self.mask {
            out.extend_from_slice(&key);
        }
    }
}

/// What a frame carries.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u8)]
pub enum Opcode {
    /// A later fragment of a message.
    Continuation = 0x0,
    /// A message in UTF-8.
    Text = 0x1,
    /// A message of any bytes.
    Binary = 0x2,
    /// The sender's last frame.
    Close = 0x8,
    /// A request for a pong with the same payload.
    Ping = 0x9,
    /// The answer to a ping.
    Pong = 0xA,
}

impl Opcode {
    fn from_bits(bits: u8) -> Result<Self, ProtocolError> {
        match bits {
            0x0 => Ok(Self::Continuation),
            0x1 => Ok(Self::Text),
            0x2 => Ok(Self::Binary),
            0x8 => Ok(Self::Close),
            0x9 => Ok(Self::Ping),
            0xA => Ok(Self::Pong),
            _ => Err(ProtocolError::ReservedOpcode),
        }
    }

    pub(crate) fn is_control(self) -> bool {
        matches!(self, Self::Close | Self::Ping | Self::Pong)
    }
}

/// The longest frame header: two fixed bytes, eight of length and four of mask.
pub const HEADER_BYTES_MAX: usize = 14;
/// The longest payload of a control frame (RFC 6455, section 5.5).
pub(crate) const CONTROL_BYTES_MAX: usize = 125;

const FIN: u8 = 0x80;
const RSV1: u8 = 0x40;
const RSV2_AND_RSV3: u8 = 0x30;
const OPCODE: u8 = 0x0F;
const MASKED: u8 = 0x80;
const LENGTH_IN_16_BITS: u8 = 126;
const LENGTH_IN_64_BITS: u8 = 127;
