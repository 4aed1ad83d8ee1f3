//! A log that nobody reads neither stalls clients nor keeps the process from ending.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn clients_are_served_and_term_ends_the_process() {
    let doorbell = doorbell()
        .env("DOORBELL_LOG_LEVEL", "debug")
        .env("DOORBELL_HTTP_SERVER_EXTRA_ADDRESSES", "unix:socket");
    let (mut process, _reader) = serve_unread(&doorbell);
    eventually("it serves", || doorbell.path("pid").exists());
    // Each client that leaves is a line, and together they overfill the log's queue.
    let request = raw::upgrade(&token::of("ann"));
    for _ in 0..2500 {
        Raw::connect_unix(&doorbell.path("socket")).send(&request).expect_connected();
    }
    process.signal(Signal::TERM);
    assert_eq!(process.wait().code(), Some(0));
}

#[test]
fn failure_ends_the_process() {
    let doorbell = doorbell();
    fs::create_dir(doorbell.path("pid")).unwrap();
    let (mut process, _reader) = serve_unread(&doorbell);
    assert_eq!(process.wait().code(), Some(1));
}

fn doorbell() -> Doorbell {
    Doorbell::new()
        .env("DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY", token::SECRET)
        .env("DOORBELL_PID_FILE", "pid")
}

/// Both outputs go to one socket, as they do to systemd's journal, and it is full from the start.
fn serve_unread(doorbell: &Doorbell) -> (Process, UnixStream) {
    let (mut output, reader) = UnixStream::pair().unwrap();
    output.set_nonblocking(true).unwrap();
    let refusal = std::iter::repeat_with(|| output.write(b"\n")).find_map(Result::err);
    assert_eq!(refusal.unwrap().kind(), ErrorKind::WouldBlock);
    output.set_nonblocking(false).unwrap();
    let mut command = doorbell.command("serve --address 127.0.0.1 --port 0");
    (Process::spawn_into(&mut command, OwnedFd::from(output)), reader)
}
