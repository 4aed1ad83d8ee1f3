//! A turn's writes, sealed into one buffer and handed to the kernel together.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Result};
use std::mem;
use std::ops::Range;

use bytes::Buf;
use poller::{Network, SocketId, Write};

use super::Edge;
use super::stream::Stream;
use crate::net::tls::PLAINTEXT_BYTES_MAX;

/// What is left of one of the poller's writes.
struct Job<'a> {
    index: usize,
    rest: Slices<'a>,
    /// How much to seal at a time.
    portion: usize,
}

/// A job's part of a batch.
struct Offer<'a> {
    job: Job<'a>,
    /// Where its records are in the buffer, and how much plaintext they stand for. A socket
    /// without TLS has none.
    sealed: Option<(Range<usize>, usize)>,
}

impl<N: Network> Edge<N> {
    /// Encrypts and sends `writes`, and sets each of `sent` to how much of that write's plaintext
    /// was sent.
    pub(super) fn send_sealed(
        &mut self,
        writes: &[Write<'_, N::Socket>],
        sent: &mut [Result<usize>],
    ) {
        let job = |index: usize| {
            let rest = Slices::new(writes[index].slices);
            // Records that the kernel refuses are a copy that one socket has to itself. So only a
            // write that is likely to fit is sealed whole.
            let portion = if rest.remaining <= WHOLE_MAX { WHOLE_MAX } else { PLAINTEXT_BYTES_MAX };
            Job { index, rest, portion }
        };
        let mut jobs: VecDeque<_> = (0..writes.len()).map(job).collect();
        let (mut records, mut offers, mut taken) = (mem::take(&mut self.records), vec![], vec![]);
        while !jobs.is_empty() {
            records.clear();
            while records.len() < BATCH_BYTES
                && let Some(job) = jobs.pop_front()
            {
                let index = job.index;
                match self.seal(writes[index].id, job, &mut records) {
                    Ok(offer) => offers.push(offer),
                    Err(error) => sent[index] = Err(error),
                }
            }
            submit(&mut self.inner, writes, &offers, &records, &mut taken);
            for (Offer { job, sealed }, taken) in offers.drain(..).zip(taken.drain(..)) {
                let (id, result) = (writes[job.index].id, &mut sent[job.index]);
                let (span, plaintext, taken) = match (sealed, zero_if_would_block(taken)) {
                    (Some((span, plaintext)), Ok(taken)) => (span, plaintext, taken),
                    (_, taken) => {
                        *result = taken;
                        continue;
                    }
                };
                let refused = &records[span][taken..];
                let more = self.streams.edit(id, |stream| stream.sent(plaintext, refused));
                result.iter_mut().for_each(|total| *total += more);
                if refused.is_empty() && job.rest.has_remaining() {
                    jobs.push_back(job);
                }
            }
        }
        self.records = records;
    }

    /// Sends TLS's own records, and returns whether the kernel took them all.
    pub(super) fn flush(&mut self, socket: &N::Socket, id: SocketId) -> Result<bool> {
        let records = self.streams.get(id).map(Stream::own_output).unwrap_or_default();
        if records.is_empty() {
            return Ok(true);
        }
        let mut results = Vec::with_capacity(1);
        self.inner.send(&[Write { socket, id, slices: &[IoSlice::new(records)] }], &mut results);
        let refused = records[zero_if_would_block(results.remove(0))?..].to_vec();
        self.streams.edit(id, |stream| stream.sent(0, &refused));
        Ok(refused.is_empty())
    }

    fn seal<'a>(&mut self, id: SocketId, mut job: Job<'a>, out: &mut Vec<u8>) -> Result<Offer<'a>> {
        if self.streams.get(id).is_none_or(Stream::is_plain) {
            return Ok(Offer { job, sealed: None });
        }
        let (start, before) = (out.len(), job.rest.remaining());
        let portion = (&mut job.rest).take(job.portion);
        self.streams.edit(id, |stream| stream.seal(portion, out)).map_err(io::Error::other)?;
        Ok(Offer { sealed: Some((start..out.len(), before - job.rest.remaining())), job })
    }
}

fn submit<N: Network>(
    network: &mut N,
    writes: &[Write<'_, N::Socket>],
    offers: &[Offer],
    records: &[u8],
    results: &mut Vec<Result<usize>>,
) {
    let span = |offer: &Offer| offer.sealed.clone().unwrap_or_default().0;
    let slices: Vec<_> = offers.iter().map(|offer| [IoSlice::new(&records[span(offer)])]).collect();
    let batch = offers.iter().zip(&slices).map(|(offer, sealed)| {
        let Write { socket, id, slices } = writes[offer.job.index];
        Write { socket, id, slices: if offer.sealed.is_some() { sealed } else { slices } }
    });
    network.send(&batch.collect::<Vec<_>>(), results);
}

fn zero_if_would_block(written: Result<usize>) -> Result<usize> {
    written.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

/// A gathered write, read as one run of bytes.
struct Slices<'a> {
    current: &'a [u8],
    later: std::slice::Iter<'a, IoSlice<'a>>,
    remaining: usize,
}

impl<'a> Slices<'a> {
    fn new(slices: &'a [IoSlice<'a>]) -> Self {
        let remaining = slices.iter().map(|slice| slice.len()).sum();
        let mut new = Self { current: &[], later: slices.iter(), remaining };
        new.advance(0);
        new
    }
}

impl Buf for Slices<'_> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        self.current
    }

    fn advance(&mut self, mut count: usize) {
        self.remaining -= count;
        while count >= self.current.len() {
            count -= self.current.len();
            let Some(next) = self.later.next() else { return self.current = &[] };
            self.current = next;
        }
        self.current = &self.current[count..];
    }
}

/// One round of a fan-out, with its framing.
const WHOLE_MAX: usize = 5 * PLAINTEXT_BYTES_MAX;
/// Small enough to be in the cache still when the kernel copies it.
const BATCH_BYTES: usize = 128 * 1024;
