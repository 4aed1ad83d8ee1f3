//! Frames over a Unix stream socket. Each is its length in four bytes, and then a note or keys.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use rustix::io::retry_on_intr;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};
use zeroize::Zeroizing;

use crate::protocol::handover::{Envelope, Note};
use crate::reactor::SOCKETS_PER_PARCEL;

/// An end that blocks, and that passes descriptors.
pub struct Lane(UnixStream);

impl Lane {
    pub fn new(end: impl Into<OwnedFd>) -> Self {
        Self(end.into().into())
    }

    /// Returns our end, on which a write that makes no progress fails, and the other process's.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(STALL_MAX))?;
        Ok((Self(ours), theirs.into()))
    }

    pub fn send(&self, note: Note, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(SOCKETS_PER_PARCEL))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        assert!(rights.push(SendAncillaryMessage::ScmRights(descriptors)), "too many descriptors");
        let frame = frame(note);
        let slices = [IoSlice::new(&frame)];
        let sent =
            retry_on_intr(|| net::sendmsg(&self.0, &slices, &mut rights, SendFlags::NOSIGNAL))?;
        (&self.0).write_all(&frame[sent..])
    }

    /// Descriptors that this process has no room for are left out.
    pub fn receive(&self) -> Result<(Note, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(SOCKETS_PER_PARCEL))];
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

    /// For the rest of the talk, which is the control plane's and has no descriptors in it.
    pub fn into_link(self) -> io::Result<(Reader, Writer)> {
        self.0.set_nonblocking(true)?;
        let (reader, writer) = tokio::io::split(tokio::net::UnixStream::from_std(self.0)?);
        Ok((Reader(BufReader::new(reader)), Writer(writer)))
    }
}

pub struct Reader(BufReader<ReadHalf<tokio::net::UnixStream>>);

impl Reader {
    /// A refusal is an error, with the other process's cause.
    pub async fn receive(&mut self) -> Result<Note> {
        let mut body = buffer(self.0.read_u32().await.context(HUNG_UP)?)?;
        self.0.read_exact(&mut body).await.context(HUNG_UP)?;
        match decode(&body)? {
            Note::Refusal(refusal) => bail!("the new process refused: {}", refusal.cause),
            note => Ok(note),
        }
    }

    /// The refusal that is still unread, if any, of a process that has ended.
    pub async fn last_word(&mut self) -> Option<anyhow::Error> {
        self.receive().await.err().filter(|error| !error.is::<io::Error>())
    }

    pub async fn expect(&mut self, expected: Note) -> Result<()> {
        ensure!(self.receive().await? == expected, OUT_OF_TURN);
        Ok(())
    }
}

pub struct Writer(WriteHalf<tokio::net::UnixStream>);

impl Writer {
    pub async fn send(&mut self, note: Note) -> Result<()> {
        let frame = frame(note);
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let written = tokio::time::timeout(STALL_MAX, self.0.write_buf(&mut rest)).await;
            written.context("the other process has stopped reading")?.context(HUNG_UP)?;
        }
        Ok(())
    }

    /// Dropping it would not do this, since the link is also the new process's standard input.
    pub async fn hang_up(mut self) {
        let _ = self.0.shutdown().await;
    }

    /// For after the upgrade, when no client is waiting.
    pub async fn send_patiently(&mut self, note: Note) -> io::Result<()> {
        self.0.write_all(&frame(note)).await
    }
}

fn frame(note: Note) -> Vec<u8> {
    let envelope = Envelope { note: Some(note) };
    let length = envelope.encoded_len();
    let mut frame = Vec::with_capacity(4 + length);
    frame.extend_from_slice(&(length as u32).to_be_bytes());
    envelope.encode(&mut frame).expect("a vector has room for anything");
    frame
}

fn buffer(length: u32) -> Result<Vec<u8>> {
    ensure!(length <= NOTE_BYTES_MAX, "the other process sent a note of {length} bytes");
    Ok(vec![0; length as usize])
}

/// From a slice, so that payloads are copied, and none keeps its whole note alive.
fn decode(body: &[u8]) -> Result<Note> {
    Envelope::decode(body)?.note.context("the other process sent a note that is unknown here")
}

pub const OUT_OF_TURN: &str = "the other process spoke out of turn";
const HUNG_UP: &str = "the other process hung up";
/// Clients may be waiting, so a process that stands still for this long is given up.
pub const STALL_MAX: Duration = Duration::from_secs(2);
/// The largest is a sixty-fourth of `limits.history_bytes`.
const NOTE_BYTES_MAX: u32 = 2 << 30;
