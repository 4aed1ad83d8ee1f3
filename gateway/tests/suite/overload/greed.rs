//! Peers that ask for as much as they can, and never read.

use std::io::Write;
use std::time::Duration;

use crate::support::raw::{self, FIN, PING, TEXT, UPGRADE_HEADERS, frame};
use crate::support::*;

/// Its request is small on the wire and large once parsed. It never sends a token.
pub fn hoarder(gateway: &Gateway, channels: usize) -> Raw {
    let subs: Vec<_> = (0..channels).map(|number| format!("\"{number:x}\":{{}}")).collect();
    let target = format!("/notify?auth=message&cf_connect={{\"subs\":{{{}}}}}", subs.join(","));
    flood(deaf(gateway), raw::get(&target, UPGRADE_HEADERS))
}

/// It sends empty pings, and never a token.
pub fn pinger(gateway: &Gateway, pings: usize) -> Raw {
    let upgrade = raw::get("/notify?auth=message", UPGRADE_HEADERS);
    flood(deaf(gateway), [upgrade.into(), frame(FIN | PING, "").repeat(pings)].concat())
}

pub fn pipeliner(gateway: &Gateway, requests: usize) -> Raw {
    flood(deaf(gateway), raw::get("/doorbell.js", "").repeat(requests))
}

/// An SDK's tab that signs in, and then sends one message with `commands`.
pub fn tab(gateway: &Gateway, user: &str, commands: &[Value]) -> Raw {
    let connect = json!({"id": 1, "connect": {"token": token::of(user)}});
    let mut tab = deaf(gateway);
    assert_eq!(tab.send(raw::get("/connection/websocket", UPGRADE_HEADERS)).response().status, 101);
    flood(tab, [frame(FIN | TEXT, connect.to_string()), message(commands)].concat())
}

pub fn message(commands: &[Value]) -> Vec<u8> {
    let lines: Vec<_> = commands.iter().map(Value::to_string).collect();
    frame(FIN | TEXT, lines.join("\n"))
}

/// As many commands as a message holds, which join and leave `channel` in turn.
pub fn churn(channel: &str) -> Vec<Value> {
    let command = |method: &str| json!({"id": 2, method: {"channel": channel}});
    ["subscribe", "unsubscribe"].into_iter().cycle().take(1024).map(command).collect()
}

fn deaf(gateway: &Gateway) -> Raw {
    Raw::connect_with(gateway.address, |socket| socket.set_recv_buffer_size(4096).unwrap())
}

/// The gateway may stop reading, or hang up, before it has all of `bytes`.
fn flood(peer: Raw, bytes: impl AsRef<[u8]>) -> Raw {
    peer.stream().set_write_timeout(Some(Duration::from_millis(20))).unwrap();
    let _ = peer.stream().write_all(bytes.as_ref());
    peer
}
