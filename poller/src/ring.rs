//! Many sockets' writes in one system call, through io_uring.
//!
//! It is used only as a batch of non-blocking sends: each is done, or refused, before the call
//! returns. So nothing is ever in flight, and readiness stays epoll's business. This is the only
//! unsafe code in this crate. `Epoll`'s plain sends are the safe version, and share its tests.

#![expect(unsafe_code, reason = "io_uring takes raw pointers")]

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};

use crate::network::Write;

pub(crate) struct Ring(IoUring);

impl Ring {
    /// Fails on a kernel before 5.18, and wherever io_uring is forbidden.
    pub(crate) fn new() -> io::Result<Self> {
        // Without the flag, one bad entry would leave those behind it unsubmitted.
        let ring = IoUring::builder().setup_submit_all().build(ENTRIES as u32)?;
        // A filter on system calls may allow making a ring, and yet not using it.
        ring.submit()?;
        Ok(Self(ring))
    }

    pub(crate) fn send(
        &mut self,
        writes: &[Write<'_, OwnedFd>],
        results: &mut Vec<io::Result<usize>>,
    ) {
        writes.chunks(ENTRIES).for_each(|writes| self.send_all_at_once(writes, results));
    }

    fn send_all_at_once(
        &mut self,
        writes: &[Write<'_, OwnedFd>],
        results: &mut Vec<io::Result<usize>>,
    ) {
        let gathered = writes.iter().filter(|write| write.slices.len() != 1);
        let headers: Vec<_> = gathered.map(header).collect();
        let (mut headers_left, mut queue) = (headers.iter(), self.0.submission());
        for (index, write) in writes.iter().enumerate() {
            let socket = Fd(write.socket.as_raw_fd());
            let entry = match write.slices {
                [only] => {
                    let length = only.len().try_into().unwrap_or(u32::MAX);
                    opcode::Send::new(socket, only.as_ptr(), length).flags(FLAGS).build()
                }
                _ => {
                    let header = headers_left.next().expect("each gathered write has a header");
                    opcode::SendMsg::new(socket, header).flags(FLAGS as u32).build()
                }
            };
            // SAFETY: The entry points into `writes` and `headers`, which the kernel only reads.
            // Both outlive the loop below, which ends only when every entry has completed.
            unsafe { queue.push(&entry.user_data(index as u64)) }.expect("the queue was empty");
        }
        drop(queue);

        let first = results.len();
        results.resize_with(first + writes.len(), || Ok(0));
        let mut left = writes.len();
        while left > 0 {
            match self.0.submit_and_wait(left).map_err(|error| error.kind()) {
                Ok(_) | Err(ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                // Unwinding would free what the queued entries point to.
                Err(_) => std::process::abort(),
            }
            for completion in self.0.completion() {
                results[first + completion.user_data() as usize] =
                    usize::try_from(completion.result())
                        .map_err(|_| io::Error::from_raw_os_error(-completion.result()));
                left -= 1;
            }
        }
    }
}

fn header(write: &Write<'_, OwnedFd>) -> libc::msghdr {
    // SAFETY: The struct is integers and pointers, for which zero means none.
    let mut header: libc::msghdr = unsafe { std::mem::zeroed() };
    // The standard library promises that an `IoSlice` is laid out as an `iovec`.
    header.msg_iov = write.slices.as_ptr().cast_mut().cast();
    header.msg_iovlen = write.slices.len() as _;
    header
}

/// Without `MSG_DONTWAIT`, io_uring would wait for room even on a non-blocking socket.
const FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
const ENTRIES: usize = 256;
