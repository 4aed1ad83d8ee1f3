//! A message's payload under permessage-deflate (RFC 7692, section 7.2).
//!
//! No context outlives a message, so a thread's connections share one compressor and one
//! decompressor, each made at its first use.

use std::cell::{Cell, RefCell};

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use crate::ProtocolError;

thread_local! {
    /// The compressor that was used last, and its level.
    static COMPRESSOR: Cell<Option<(u32, Compress)>> = const { Cell::new(None) };
    static DECOMPRESSOR: RefCell<Decompress> = RefCell::new(Decompress::new(false));
}

pub(crate) fn compress(payload: &[u8], level: u32) -> Vec<u8> {
    let mut compressor = match COMPRESSOR.take() {
        Some((its_level, compressor)) if its_level == level => compressor,
        _ => Compress::new(Compression::new(level), false),
    };
    let mut deflated = Vec::new();
    // A flush is complete once it leaves room unused.
    while deflated.len() == deflated.capacity() {
        let rest = &payload[compressor.total_in() as usize..];
        deflated.reserve(rest.len() + ROOM_BYTES_MIN);
        compressor
            .compress_vec(rest, &mut deflated, FlushCompress::Sync)
            .expect("any bytes can be compressed");
    }
    compressor.reset();
    COMPRESSOR.set(Some((level, compressor)));

    debug_assert!(deflated.ends_with(&TAIL[..FLUSH_BYTES]));
    deflated.truncate(deflated.len() - FLUSH_BYTES);
    deflated
}

/// Gives up one byte past `bytes_max`, however much more `deflated` would yield.
pub(crate) fn inflate(deflated: &[u8], bytes_max: usize) -> Result<Vec<u8>, ProtocolError> {
    DECOMPRESSOR.with_borrow_mut(|decompressor| {
        let mut inflation = Inflation { decompressor, inflated: Vec::new(), bytes_max };
        let mut rest = deflated;
        // A block that is marked as final may be followed by others (section 7.2.1).
        while !rest.is_empty() {
            inflation.decompressor.reset(false);
            if !inflation.feed(&mut rest)? && !inflation.feed(&mut &TAIL[..])? {
                return Err(ProtocolError::InvalidDeflate);
            }
        }
        Ok(inflation.inflated)
    })
}

struct Inflation<'d> {
    decompressor: &'d mut Decompress,
    inflated: Vec<u8>,
    bytes_max: usize,
}

impl Inflation<'_> {
    /// Advances `input` past a final block and returns true, or else to its end.
    fn feed(&mut self, input: &mut &[u8]) -> Result<bool, ProtocolError> {
        loop {
            let length = self.inflated.len();
            if length == self.inflated.capacity() {
                let allowed = (self.bytes_max - length).saturating_add(1);
                self.inflated.reserve_exact(length.max(ROOM_BYTES_MIN).min(allowed));
            }
            let read_before = self.decompressor.total_in();
            let status = self
                .decompressor
                .decompress_vec(input, &mut self.inflated, FlushDecompress::None)
                .map_err(|_| ProtocolError::InvalidDeflate)?;
            *input = &input[(self.decompressor.total_in() - read_before) as usize..];

            if self.inflated.len() > self.bytes_max {
                return Err(ProtocolError::MessageTooLong);
            }
            if status == Status::StreamEnd {
                return Ok(true);
            }
            if self.inflated.len() < self.inflated.capacity() {
                return Ok(false);
            }
        }
    }
}

/// The end of the flush, which a sender leaves out, and then an empty final block. A payload that
/// was cut short does not come to an end there.
const TAIL: [u8; 9] = [0x00, 0x00, 0xFF, 0xFF, 0x01, 0x00, 0x00, 0xFF, 0xFF];
const FLUSH_BYTES: usize = 4;
/// Most messages fit in this much, and so take one allocation.
const ROOM_BYTES_MIN: usize = 1024;
