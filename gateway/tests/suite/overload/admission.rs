//! Limits on who is let in, and that nobody is put out for a delay that was the gateway's.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::*;
use crate::support::raw::{PONG, TEXT};

#[test]
fn total_limit_turns_newcomers_away_until_somebody_leaves() {
    let gateway = gateway(json!({"client.connection_limit": 2}));
    let (mut ann, bob) = (gateway.connect("ann"), gateway.connect("bob"));
    assert_turned_away(&knock(&gateway, "eve").response(), 503, "client.connection_limit");
    assert_eq!(gateway.metric(&refused("connection_limit")), 1.0);
    assert_eq!(gateway.metric("doorbell_connections_max"), 2.0);
    gateway.assert_reaches("#ann", &mut ann);

    drop(bob);
    gateway.wait_for_metric("doorbell_connections", 1);
    gateway.assert_reaches("#eve", &mut gateway.connect("eve"));
}

#[test]
fn user_limit_closes_the_extra_tab_alone() {
    let gateway = gateway(json!({"client.user_connection_limit": 2}));
    let (mut first, second) = (gateway.connect("ann"), gateway.connect("ann"));
    assert_eq!(gateway.open(&token::of("ann")).disconnect_code(), 3504);
    assert_eq!(gateway.metric(&closed("connection_limit")), 1.0);
    gateway.assert_reaches("#ann", &mut first);
    let _bob = gateway.connect("bob");

    drop(second);
    gateway.wait_for_metric("doorbell_connections", 2);
    gateway.assert_reaches("#ann", &mut gateway.connect("ann"));
}

#[test]
fn address_limit_spares_other_addresses() {
    let gateway = gateway(json!({"limits.address_connection_limit": 2}));
    let (_ann, bob) = (gateway.connect("ann"), gateway.connect("bob"));
    assert_turned_away(&knock(&gateway, "eve").response(), 429, "127.0.0.1 is at limits.address");
    assert_eq!(gateway.metric(&refused("address_limit")), 1.0);

    let mut eve = Raw::connect_from(2, gateway.address);
    eve.send(raw::upgrade(&token::of("eve"))).expect_connected();

    drop(bob);
    gateway.wait_for_metric("doorbell_connections", 2);
    gateway.assert_reaches("#bob", &mut gateway.connect("bob"));
}

#[test]
fn rate_limit_admits_so_many_in_each_second() {
    let gateway = gateway(json!({"client.connection_rate_limit": 2}));
    let (first_second, mut admitted, mut turned_away) = (token::now(), 0, 0);
    eventually("some are refused, and a later second admits more", || {
        let response = knock(&gateway, "ann").response();
        if response.status == 101 {
            admitted += 1;
            return turned_away > 0;
        }
        assert_turned_away(&response, 503, "client.connection_rate_limit");
        turned_away += 1;
        false
    });
    assert!((3..=2 * (token::now() - first_second + 1)).contains(&admitted), "{admitted}");
    gateway.wait_for_metric(&refused("connection_rate"), turned_away);
}

#[test]
fn gateway_that_was_stopped_past_the_pong_deadline_evicts_nobody_who_answered() {
    let gateway = gateway(json!({"client.ping_interval": "4s", "client.pong_timeout": "3900ms"}));
    // More than one wait for readiness reports, so some deadlines come before their answers.
    let mut clients: Vec<_> = (0..400).map(|_| Raw::sign_in(&gateway, "ann")).collect();
    let mut silent = Raw::sign_in(&gateway, "bob");
    let await_ping = |client: &mut Raw| while client.frame().0 != PING {};
    clients.iter_mut().for_each(await_ping);
    await_ping(&mut silent);

    gateway.process.signal(Signal::STOP);
    clients.iter_mut().for_each(|client| _ = client.send(frame(FIN | PONG, "")));
    thread::sleep(Duration::from_secs(4));
    gateway.process.signal(Signal::CONT);

    assert_eq!(silent.close_code(), Some(3012), "the deadline has passed");
    for client in &mut clients {
        let mut next = [client.frame(), client.frame()];
        next.sort();
        assert_eq!(next, [(TEXT, b"{}".to_vec()), (PING, Vec::new())], "the next heartbeat");
    }
}
