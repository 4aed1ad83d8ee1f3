//! Frames over a Unix stream socket. Each is its length in four bytes, and then a message or keys.
//!
//! A blocking [`Channel`] reads no further than a frame's end, because descriptors come with the
//! frame's first byte and keys must reach no buffer that is not wiped.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use doorbell_wire::schema::handover::HandoverMessage;
use doorbell_wire::schema::handover::handover_message::Body;
use futures_util::{SinkExt, StreamExt};
use prost::Message;
use rustix::io::retry_on_intr;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio_util::codec::{Encoder, Framed, LengthDelimitedCodec};
use zeroize::Zeroizing;

use crate::net::reactor::SOCKETS_PER_BATCH;

/// An end that blocks, and that passes descriptors.
pub struct Channel(UnixStream);

impl Channel {
    pub fn new(end: impl Into<OwnedFd>) -> Self {
        Self(end.into().into())
    }

    /// Returns our end, on which a write that makes no progress fails, and the other process's.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(STALL_MAX))?;
        Ok((Self(ours), theirs.into()))
    }

    pub fn send(&self, message: Body, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(SOCKETS_PER_BATCH))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        assert!(rights.push(SendAncillaryMessage::ScmRights(descriptors)), "too many descriptors");
        let mut frame = bytes::BytesMut::new();
        codec().encode(encode(message), &mut frame)?;
        let slices = [IoSlice::new(&frame)];
        let sent =
            retry_on_intr(|| net::sendmsg(&self.0, &slices, &mut rights, SendFlags::NOSIGNAL))?;
        (&self.0).write_all(&frame[sent..])
    }

    /// Descriptors that this process has no room for are left out.
    pub fn receive(&self) -> Result<(Body, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(SOCKETS_PER_BATCH))];
        let mut rights = RecvAncillaryBuffer::new(&mut space);
        let mut length = [0; 4];
        let (slices, flags) = (&mut [IoSliceMut::new(&mut length)], RecvFlags::CMSG_CLOEXEC);
        let read = retry_on_intr(|| net::recvmsg(&self.0, slices, &mut rights, flags))?.bytes;
        (&self.0).read_exact(&mut length[read..]).context(HUNG_UP)?;
        let mut body = buffer(u32::from_be_bytes(length))?;
        (&self.0).read_exact(&mut body).context(HUNG_UP)?;
        let descriptors = rights.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
            _ => Vec::new(),
        });
        Ok((decode(&body)?, descriptors.collect()))
    }

    pub fn send_keys(&self, keys: &[u8]) -> io::Result<()> {
        (&self.0).write_all(&(keys.len() as u32).to_be_bytes())?;
        (&self.0).write_all(keys)
    }

    pub fn receive_keys(&self) -> Result<Zeroizing<Vec<u8>>> {
        let mut length = [0; 4];
        (&self.0).read_exact(&mut length).context(HUNG_UP)?;
        let mut keys = Zeroizing::new(buffer(u32::from_be_bytes(length))?);
        (&self.0).read_exact(&mut keys).context(HUNG_UP)?;
        Ok(keys)
    }

    pub fn into_async(self) -> io::Result<AsyncChannel> {
        self.0.set_nonblocking(true)?;
        Ok(AsyncChannel(Framed::new(tokio::net::UnixStream::from_std(self.0)?, codec())))
    }
}

/// An end for the control plane, which passes no descriptors.
pub struct AsyncChannel(Framed<tokio::net::UnixStream, LengthDelimitedCodec>);

impl AsyncChannel {
    /// A refusal is an error, with the other process's cause.
    pub async fn receive(&mut self) -> Result<Body> {
        let frame = self.0.next().await.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
        match decode(&frame.context(HUNG_UP)?)? {
            Body::Refusal(refusal) => bail!("the new process refused: {}", refusal.cause),
            message => Ok(message),
        }
    }

    /// The refusal that is still unread, if any, of a process that has ended.
    pub async fn unread_refusal(&mut self) -> Option<anyhow::Error> {
        self.receive().await.err().filter(|error| !error.is::<io::Error>())
    }

    pub async fn expect(&mut self, expected: Body) -> Result<()> {
        ensure!(self.receive().await? == expected, OUT_OF_TURN);
        Ok(())
    }

    pub async fn send(&mut self, message: Body) -> Result<()> {
        let frame = encode(message);
        let patience = STALL_MAX * (1 + (frame.len() / BYTES_PER_STALL) as u32);
        let sent = tokio::time::timeout(patience, self.0.send(frame)).await;
        sent.context("the other process has stopped reading")?.context(HUNG_UP)
    }

    /// Dropping it would not do this, since the socket is also the new process's standard input.
    pub async fn hang_up(mut self) {
        let _ = SinkExt::<bytes::Bytes>::close(&mut self.0).await;
    }

    /// The bare socket, with what has been read past the last message put back in front.
    pub fn into_io(self) -> impl AsyncRead + AsyncWrite + Unpin {
        let parts = self.0.into_parts();
        let (reader, writer) = parts.io.into_split();
        tokio::io::join(AsyncReadExt::chain(io::Cursor::new(parts.read_buf), reader), writer)
    }
}

fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(MESSAGE_BYTES_MAX as usize).new_codec()
}

fn encode(body: Body) -> bytes::Bytes {
    HandoverMessage { body: Some(body) }.encode_to_vec().into()
}

fn buffer(length: u32) -> Result<Vec<u8>> {
    ensure!(length <= MESSAGE_BYTES_MAX, "the other process sent a message of {length} bytes");
    Ok(vec![0; length as usize])
}

/// From a slice, so that payloads are copied, and none keeps its whole message alive.
fn decode(body: &[u8]) -> Result<Body> {
    HandoverMessage::decode(body)?.body.context("the other process sent an unknown message")
}

pub const OUT_OF_TURN: &str = "the other process sent a message out of order";
const HUNG_UP: &str = "the other process hung up";
/// Clients may be waiting, so a process that stands still for this long is given up.
pub const STALL_MAX: Duration = Duration::from_secs(2);
/// A message is given that time again for each so many bytes.
const BYTES_PER_STALL: usize = 64 << 20;
/// The largest is a sixty-fourth of `limits.history_bytes`.
const MESSAGE_BYTES_MAX: u32 = 2 << 30;
