//! One socket's PROXY header and TLS, with no I/O. An idle one holds its keys and nothing else.

use std::mem;
use std::net::IpAddr;

use bytes::Buf;

use super::preamble;
use crate::net::tls::{Fault, Handshake, Identity, Progress, Records};

#[derive(Default)]
pub struct Stream {
    pub phase: Phase,
    /// Absent while there is nothing in it.
    held: Option<Box<Held>>,
}
const _: () = assert!(size_of::<Stream>() <= 224);

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "nearly every stream is in the large one")]
pub enum Phase {
    /// Bytes pass as they are.
    #[default]
    Plain,
    /// The PROXY header has not come whole.
    Preamble {
        has_tls: bool,
    },
    /// The first record of the handshake has not come whole.
    Hello,
    Handshaking(Box<Handshake>),
    /// A worker has the stream of the socket with this generation.
    OnWorker {
        generation: u32,
        bytes: usize,
    },
    Open(Records),
    /// TLS has failed or was cut off. Input is thrown away.
    Over,
}

#[derive(Clone, Default)]
pub struct Held {
    /// Bytes from the peer that have not been used.
    pub incoming: Vec<u8>,
    /// What they gave that the reactor has not taken.
    pub plaintext: Vec<u8>,
    /// Records that the kernel has not taken.
    pub outgoing: Vec<u8>,
    /// The last byte that was sealed into `outgoing` has not been reported as sent.
    pub withholds_byte: bool,
}

/// What came of some input.
pub enum Yield {
    /// So many plain bytes are at the front of the buffer.
    Bytes(usize),
    /// The PROXY header is whole, and named this client.
    Client(Option<IpAddr>),
    /// The next step of the handshake is a costly one.
    Work,
    Nothing,
}

/// Why a socket must be dropped: a label for the metric, and the cause in words.
pub type Refusal = (&'static str, String);

impl Stream {
    pub fn new(phase: Phase, held: Held) -> Self {
        let mut stream = Self { phase, held: None };
        stream.put_back(held);
        stream
    }

    /// Acts on what it holds, and on the first `fresh` bytes of `buffer`.
    pub fn take_in(&mut self, buffer: &mut [u8], fresh: usize) -> Result<Yield, Refusal> {
        self.edit(|phase, held| {
            if let Phase::Open(records) = phase
                && !records.has_ended()
                && held.incoming.is_empty()
                && held.plaintext.is_empty()
            {
                let opened = records.open(&mut buffer[..fresh], &mut held.outgoing).map_err(tls)?;
                held.incoming.extend_from_slice(&buffer[opened.used..fresh]);
                return Ok(Yield::of(opened.plaintext));
            }
            held.incoming.extend_from_slice(&buffer[..fresh]);
            match advance(phase, held)? {
                Yield::Nothing => Ok(Yield::of(held.give_plaintext(buffer))),
                other => Ok(other),
            }
        })
    }

    /// Takes the step that [`Yield::Work`] asked for.
    pub fn work(&mut self, identity: &Identity) -> Result<(), Refusal> {
        self.edit(|phase, held| {
            if let Phase::Hello = phase {
                *phase = Phase::Handshaking(Handshake::new(identity).map_err(tls)?);
            }
            advance_handshake(phase, held)
        })
    }

    /// Appends to `out` the records that wait, and those for all or none of `plaintext`. It must be
    /// told by [`Self::sent`] what became of them.
    pub fn seal(&mut self, mut plaintext: impl Buf, out: &mut Vec<u8>) -> Result<(), Fault> {
        let Phase::Open(records) = &mut self.phase else { return Err(Fault::Ended) };
        if let Some(held) = &self.held {
            out.extend_from_slice(&held.outgoing);
            if held.withholds_byte {
                plaintext.advance(plaintext.remaining().min(1));
                return Ok(());
            }
        }
        records.seal(plaintext, out)
    }

    /// Keeps the `refused` end of what [`Self::seal`] gave, and returns how much of the `sealed`
    /// plaintext counts as sent.
    ///
    /// A sealed record cannot be taken back, so the plaintext of refused records counts as sent
    /// too, except for its last byte. That one unsent byte keeps the poller waiting for room in the
    /// socket. It belongs to the frame under way, which the poller neither drops nor lets another
    /// overtake.
    pub fn sent(&mut self, sealed: usize, refused: &[u8]) -> usize {
        let withholds_byte = sealed > 0 && !refused.is_empty();
        if self.held.is_some() || !refused.is_empty() {
            self.edit(|_, held| {
                (held.outgoing, held.withholds_byte) = (refused.to_vec(), withholds_byte)
            });
        }
        sealed - usize::from(withholds_byte)
    }

    /// Ends our direction. Nothing that the peer says afterwards matters.
    pub fn end(&mut self) {
        self.edit(|phase, held| {
            (held.incoming, held.plaintext) = Default::default();
            match phase {
                Phase::Plain => {}
                Phase::Open(records) => records.end(&mut held.outgoing),
                _ => *phase = Phase::Over,
            }
        });
    }

    pub fn held(&self) -> &Held {
        const EMPTY: Vec<u8> = Vec::new();
        const NOTHING: &Held =
            &Held { incoming: EMPTY, plaintext: EMPTY, outgoing: EMPTY, withholds_byte: false };
        self.held.as_deref().unwrap_or(NOTHING)
    }

    /// Whether a read has nothing to do here.
    pub fn is_transparent(&self) -> bool {
        matches!(self.phase, Phase::Plain) && self.held.is_none()
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.phase, Phase::Plain | Phase::Preamble { has_tls: false })
    }

    pub fn is_handshaking(&self) -> bool {
        matches!(self.phase, Phase::Handshaking(_) | Phase::OnWorker { .. })
    }

    pub fn peer_has_ended(&self) -> bool {
        matches!(&self.phase, Phase::Open(records) if records.peer_has_ended())
    }

    pub fn has_ended(&self) -> bool {
        matches!(&self.phase, Phase::Open(records) if records.has_ended())
    }

    /// TLS's own records, such as alerts and tickets, unless a write is waiting that will send them.
    pub fn own_output(&self) -> &[u8] {
        if self.held().withholds_byte { &[] } else { &self.held().outgoing }
    }

    /// The memory that it takes for what the peer has sent, and for a handshake.
    pub fn input_bytes(&self) -> usize {
        let Held { incoming, plaintext, .. } = self.held();
        let handshake = match &self.phase {
            Phase::Handshaking(_) => Handshake::BYTES + self.held().outgoing.capacity(),
            Phase::OnWorker { bytes, .. } => *bytes,
            _ => 0,
        };
        handshake + incoming.capacity() + plaintext.capacity()
    }

    fn edit<T>(&mut self, edit: impl FnOnce(&mut Phase, &mut Held) -> T) -> T {
        let mut held = self.held.take().map(|boxed| *boxed).unwrap_or_default();
        let result = edit(&mut self.phase, &mut held);
        self.put_back(held);
        result
    }

    fn put_back(&mut self, mut held: Held) {
        let mut is_empty = true;
        for buffer in [&mut held.incoming, &mut held.plaintext, &mut held.outgoing] {
            is_empty &= buffer.is_empty();
            if buffer.len() < buffer.capacity() / 4 || buffer.is_empty() {
                buffer.shrink_to_fit();
            }
        }
        self.held = (!is_empty).then(|| Box::new(held));
    }
}

/// Turns what it can of `held.incoming` into `held.plaintext`.
fn advance(phase: &mut Phase, held: &mut Held) -> Result<Yield, Refusal> {
    match phase {
        Phase::Plain => held.plaintext.append(&mut held.incoming),
        &mut Phase::Preamble { has_tls } => {
            let parsed = preamble::parse(&held.incoming);
            if let Some((length, client)) = parsed.map_err(|why| ("proxy_protocol", why.into()))? {
                held.incoming.drain(..length);
                *phase = if has_tls { Phase::Hello } else { Phase::Plain };
                return Ok(Yield::Client(client));
            }
        }
        Phase::Hello if Handshake::can_begin(&held.incoming) => return Ok(Yield::Work),
        Phase::Handshaking(handshake) if handshake.can_go_on(&held.incoming) => {
            if !handshake.is_cheap_to_finish() {
                return Ok(Yield::Work);
            }
            advance_handshake(phase, held)?;
            return advance(phase, held);
        }
        Phase::Open(records) if !records.has_ended() => {
            let opened = records.open(&mut held.incoming, &mut held.outgoing).map_err(tls)?;
            held.plaintext.extend_from_slice(&held.incoming[..opened.plaintext]);
            held.incoming.drain(..opened.used);
        }
        Phase::Open(_) | Phase::Over => held.incoming.clear(),
        Phase::Hello | Phase::Handshaking(_) | Phase::OnWorker { .. } => {}
    }
    Ok(Yield::Nothing)
}

fn advance_handshake(phase: &mut Phase, held: &mut Held) -> Result<(), Refusal> {
    let Phase::Handshaking(handshake) = mem::replace(phase, Phase::Over) else {
        unreachable!("only a handshake has steps");
    };
    *phase = match handshake.advance(&mut held.incoming, &mut held.outgoing).map_err(tls)? {
        Progress::Unfinished(handshake) => Phase::Handshaking(handshake),
        Progress::Done(records) => Phase::Open(records),
    };
    Ok(())
}

fn tls(cause: impl ToString) -> Refusal {
    ("tls", cause.to_string())
}

impl Held {
    fn give_plaintext(&mut self, buffer: &mut [u8]) -> usize {
        let length = buffer.len().min(self.plaintext.len());
        buffer[..length].copy_from_slice(self.plaintext.drain(..length).as_slice());
        length
    }
}

impl Yield {
    fn of(length: usize) -> Self {
        if length > 0 { Self::Bytes(length) } else { Self::Nothing }
    }
}
