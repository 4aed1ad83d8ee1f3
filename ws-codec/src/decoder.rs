//! Bytes to messages, resumable at any byte.

use std::borrow::Cow;
use std::mem;

use crate::frame::{HEADER_BYTES_MAX, Header, Opcode};
use crate::{Event, ProtocolError, Role, Rules, deflate, mask};

/// The receiving half of one connection. Between messages it holds no heap memory.
#[derive(Debug, Default)]
pub struct Decoder {
    /// Present only while a header, a frame or a fragmented message is unfinished.
    partial: Option<Box<Partial>>,
}

const _: () = assert!(size_of::<Decoder>() <= 8);

impl Decoder {
    /// Unmasks the next event in place and advances `input` past it. Call until `None`, which
    /// means that `input` is used up and what was unfinished in it has been kept.
    ///
    /// An error comes as early as it can be known: a message that is too long fails at its header,
    /// and bad UTF-8 at its first wrong byte. A compressed message is inflated and checked when it
    /// ends. The stream cannot be decoded further after an error.
    pub fn decode<'b>(
        &mut self,
        input: &mut &'b mut [u8],
        rules: &Rules,
    ) -> Result<Option<Event<'b>>, ProtocolError> {
        if input.is_empty() {
            return Ok(None);
        }
        if self.is_idle()
            && let Some(event) = decode_whole(input, rules)?
        {
            return Ok(Some(event));
        }
        let outcome = self.partial.get_or_insert_default().decode(input, rules);
        self.partial.take_if(|partial| outcome.is_err() || partial.is_empty());
        outcome
    }

    /// Whether the input so far ended between messages.
    pub fn is_idle(&self) -> bool {
        self.partial.is_none()
    }

    /// What has been received and not yet returned, as frames. A new decoder that is given these
    /// bytes goes on with the stream where this one stands.
    pub fn unfinished(&self, rules: &Rules) -> Vec<u8> {
        let mut out = Vec::new();
        if let Some(partial) = &self.partial {
            partial.write(rules, &mut out);
        }
        out
    }

    /// The heap memory held. It follows the bytes received, within a factor of two, and never the
    /// length that a header declares.
    pub fn buffered_bytes(&self) -> usize {
        self.partial.as_ref().map_or(0, |partial| {
            let message_bytes = partial.message.as_ref().map_or(0, |m| m.payload.capacity());
            size_of::<Partial>() + partial.control.capacity() + message_bytes
        })
    }
}

impl Rules {
    /// What a complete, unmasked payload means.
    fn event<'b>(
        &self,
        opcode: Opcode,
        is_deflated: bool,
        payload: Cow<'b, [u8]>,
    ) -> Result<Event<'b>, ProtocolError> {
        match self.inflated_bytes_max.filter(|_| is_deflated) {
            Some(bytes_max) => Event::new(opcode, deflate::inflate(&payload, bytes_max)?.into()),
            None => Event::new(opcode, payload),
        }
    }

    /// Checks that `header` may follow the unfinished `message`, or begin one if there is none.
    fn admit(&self, header: &Header, message: Option<&Message>) -> Result<(), ProtocolError> {
        let received_bytes = match (header.opcode, message) {
            (Opcode::Close | Opcode::Ping | Opcode::Pong, _) => return Ok(()),
            (Opcode::Text | Opcode::Binary, None) => 0,
            (Opcode::Text | Opcode::Binary, Some(_)) => Err(ProtocolError::UnfinishedMessage)?,
            (Opcode::Continuation, None) => Err(ProtocolError::UnexpectedContinuation)?,
            (Opcode::Continuation, Some(message)) => message.payload.len(),
        };
        // Both terms are below 2^63, so the sum cannot overflow.
        if received_bytes as u64 + header.payload_bytes > self.message_bytes_max as u64 {
            return Err(ProtocolError::MessageTooLong);
        }
        Ok(())
    }
}

/// The common case: a final frame that is all in `input`. Anything else is left untouched.
fn decode_whole<'b>(
    input: &mut &'b mut [u8],
    rules: &Rules,
) -> Result<Option<Event<'b>>, ProtocolError> {
    let Some((header, header_bytes)) = Header::parse(input, rules)? else {
        return Ok(None);
    };
    rules.admit(&header, None)?;
    if !header.is_final || header.payload_bytes > (input.len() - header_bytes) as u64 {
        return Ok(None);
    }
    let frame = advance(input, header_bytes + header.payload_bytes as usize);
    let payload = &mut frame[header_bytes..];
    if let Some(key) = header.mask {
        mask::apply(key, payload);
    }
    rules.event(header.opcode, header.is_deflated, Cow::Borrowed(payload)).map(Some)
}

/// All that has been received and not yet returned.
#[derive(Debug, Default)]
struct Partial {
    /// The start of a header that was cut short, in the first `header_len` bytes.
    header: [u8; HEADER_BYTES_MAX],
    header_len: usize,
    /// The frame whose payload is arriving. Its length and mask are those of the part still due.
    frame: Option<Header>,
    message: Option<Message>,
    /// A control frame may come between a message's fragments, so it has its own buffer.
    control: Vec<u8>,
}

impl Partial {
    fn decode(
        &mut self,
        input: &mut &mut [u8],
        rules: &Rules,
    ) -> Result<Option<Event<'static>>, ProtocolError> {
        loop {
            let frame = match self.frame.take() {
                Some(frame) => Some(frame),
                None => self.read_header(input, rules)?,
            };
            let Some(mut frame) = frame else {
                return Ok(None);
            };

            let chunk = advance(input, frame.payload_bytes.min(input.len() as u64) as usize);
            frame.payload_bytes -= chunk.len() as u64;
            frame.mask = frame.mask.map(|key| mask::apply(key, chunk));
            if frame.opcode.is_control() {
                self.control.extend_from_slice(chunk);
            } else {
                self.message.get_or_insert_with(|| Message::new(&frame)).push(chunk)?;
            }

            if frame.payload_bytes > 0 {
                self.frame = Some(frame);
                return Ok(None);
            }
            if frame.opcode.is_control() {
                return Event::new(frame.opcode, mem::take(&mut self.control).into()).map(Some);
            }
            if let Some(message) = self.message.take_if(|_| frame.is_final) {
                return rules
                    .event(message.opcode, message.is_deflated, message.payload.into())
                    .map(Some);
            }
        }
    }

    fn read_header(
        &mut self,
        input: &mut &mut [u8],
        rules: &Rules,
    ) -> Result<Option<Header>, ProtocolError> {
        // A header's length is known only once it is parsed, so copy as much as it could need and
        // consume as much as it did.
        let held = self.header_len;
        let copied = input.len().min(HEADER_BYTES_MAX - held);
        self.header[held..held + copied].copy_from_slice(&input[..copied]);
        let parsed = Header::parse(&self.header[..held + copied], rules)?;
        let Some((header, header_bytes)) = parsed else {
            advance(input, copied);
            self.header_len += copied;
            return Ok(None);
        };
        advance(input, header_bytes - held);
        self.header_len = 0;
        rules.admit(&header, self.message.as_ref())?;
        Ok(Some(header))
    }

    fn write(&self, rules: &Rules, out: &mut Vec<u8>) {
        if let Some(&Message { opcode, is_deflated, ref payload, .. }) = self.message.as_ref() {
            // A key of zeros leaves the payload as it is.
            let mask = (rules.role == Role::Server).then_some([0; 4]);
            let payload_bytes = payload.len() as u64;
            Header { is_final: false, is_deflated, opcode, mask, payload_bytes }.write(out);
            out.extend_from_slice(payload);
        }
        match self.frame {
            Some(mut frame) if frame.opcode.is_control() => {
                frame.payload_bytes += self.control.len() as u64;
                frame.mask.iter_mut().for_each(|key| key.rotate_right(self.control.len() % 4));
                frame.write(out);
                let start = out.len();
                out.extend_from_slice(&self.control);
                frame.mask.map(|key| mask::apply(key, &mut out[start..]));
            }
            Some(rest) => {
                Header { opcode: Opcode::Continuation, is_deflated: false, ..rest }.write(out)
            }
            None => out.extend_from_slice(&self.header[..self.header_len]),
        }
    }

    fn is_empty(&self) -> bool {
        self.header_len == 0 && self.frame.is_none() && self.message.is_none()
    }
}

/// A text or binary message that is being put together.
#[derive(Debug)]
struct Message {
    opcode: Opcode,
    is_deflated: bool,
    payload: Vec<u8>,
    /// How much of a text is known to be whole characters. At most three bytes follow that.
    checked_bytes: usize,
}

impl Message {
    fn new(&Header { opcode, is_deflated, .. }: &Header) -> Self {
        Self { opcode, is_deflated, payload: Vec::new(), checked_bytes: 0 }
    }

    fn push(&mut self, chunk: &[u8]) -> Result<(), ProtocolError> {
        self.payload.extend_from_slice(chunk);
        if self.opcode == Opcode::Text && !self.is_deflated {
            let unchecked = &self.payload[self.checked_bytes..];
            self.checked_bytes += match simdutf8::compat::from_utf8(unchecked) {
                Ok(text) => text.len(),
                // The last character is cut short, and may yet turn out well.
                Err(error) if error.error_len().is_none() => error.valid_up_to(),
                Err(_) => return Err(ProtocolError::InvalidUtf8),
            };
        }
        Ok(())
    }
}

/// Takes `count` bytes off the front of `input`.
fn advance<'b>(input: &mut &'b mut [u8], count: usize) -> &'b mut [u8] {
    input.split_off_mut(..count).expect("the caller counted these bytes in the input")
}
