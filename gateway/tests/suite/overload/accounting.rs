//! The metrics add up, however a connection ends.

use std::net::Shutdown;
use std::time::Duration;

use super::*;
use crate::support::raw::{CLOSE, TEXT, frame_header};

#[test]
fn each_client_is_counted_under_one_reason_and_leaves_nothing_behind() {
    let gateway = gateway(json!({"client.stale_close_delay": "200ms"}));
    let sign_in = || Raw::sign_in(&gateway, "ann");
    let unfinished = frame(TEXT, "never finished");

    // Each of these is closed by the gateway and then hangs up, which must not count again.
    for (bytes, code) in [
        (frame(FIN | CLOSE, 1000_u16.to_be_bytes()), 1000),
        ([&unfinished[..], &unfinished].concat(), 1002),
        (frame_header(FIN | TEXT, 1 << 30), 1009),
        (frame(FIN | TEXT, "[]"), 3501),
    ] {
        assert_eq!(sign_in().send(bytes).close_code(), Some(code));
    }
    assert_eq!(gateway.open("not-a-token").disconnect_code(), 3500);
    assert_eq!(gateway.upgrade("/notify").open().disconnect_code(), 3502);

    sign_in().send(&unfinished).stream().shutdown(Shutdown::Write).unwrap();
    socket2::SockRef::from(sign_in().stream()).set_linger(Some(Duration::ZERO)).unwrap();

    // These never become clients.
    Raw::connect(gateway.address).send("GET /notify HT");
    assert_eq!(Raw::connect(gateway.address).send(raw::get("/notify", "")).response().status, 400);

    let reasons = [
        "client",
        "protocol_error",
        "message_size",
        "bad_request",
        "invalid_token",
        "stale",
        "hung_up",
        "reset",
    ];
    reasons.iter().for_each(|reason| gateway.wait_for_metric(&closed(reason), 1));
    for gauge in [
        "connections",
        "channels",
        "partial_input_bytes",
        "output_unsent_bytes",
        "pending_event_bytes",
        "mailbox_depth",
        "jobs_waiting",
        "jobs_queued",
    ] {
        let series = format!("doorbell_{gauge}");
        eventually(&series, || gateway.metrics().contains(&format!("\n{series} 0\n")));
    }
    let metrics = gateway.metrics();
    let sum = |name: &str| -> usize {
        let series = metrics.lines().filter(|line| line.starts_with(name));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    };
    assert_eq!([sum("doorbell_opened_total"), sum("doorbell_closed_total")], [reasons.len(); 2]);
    assert_eq!(sum("doorbell_refused_total"), 1);
}
