//! A process that holds some of a run's connections.
//!
//! It speaks lines of JSON on its standard streams: first an [`Assignment`] in, then [`Order`]s in
//! and a [`Status`] out for each request. When its input ends it resets its sockets and exits, so
//! it never outlives the run. With nothing due and nothing arriving, it sleeps.

mod clients;
mod dial;
mod fault;
mod greeter;
mod ledger;
mod messages;
mod pace;
mod postman;
mod session;
mod tunnel;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use poller::{Epoll, Inbox};

pub use self::clients::Clients;
pub use self::dial::{Destination, Directions};
pub use self::messages::{Assignment, Order, Sent, Status, Users};
pub use self::pace::Pace;
pub use self::postman::POSTS_MAX;
use crate::host::Usage;

/// Works until standard input ends.
pub fn serve() -> Result<()> {
    let assignment = io::stdin().lines().next().context("a worker needs an assignment")??;
    let mut epoll = Epoll::new(Vec::new())?;
    // Where the host forbids it, pongs only cost a little more.
    let _ = epoll.use_io_uring();
    let inbox = Arc::new(Inbox::new(epoll.waker()?));
    let mut clients = Clients::new(epoll, serde_json::from_str(&assignment)?)?;

    // The run awaits each status before it asks for another, which bounds the inbox.
    let sender = inbox.clone();
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).for_each(|line| sender.send(Some(line)));
        sender.send(None);
    });

    let mut lines = VecDeque::new();
    loop {
        clients.turn((!inbox.may_sleep()).then_some(Duration::ZERO))?;
        inbox.take(usize::MAX, &mut lines);
        for line in lines.drain(..) {
            let Some(line) = line else { return Ok(()) };
            match serde_json::from_str(&line)? {
                Order::Connect(pace) => clients.connect(pace),
                Order::Reconnect(pace) => clients.reconnect(pace),
                Order::Settle(sent) => clients.settle(&sent),
                Order::Report => {
                    let usage = Usage::of_this_process()?;
                    let status =
                        Status { tally: clients.take_tally(), open: clients.open(), usage };
                    io::stdout().write_all((serde_json::to_string(&status)? + "\n").as_bytes())?;
                }
            }
        }
    }
}
