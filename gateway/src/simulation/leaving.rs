//! The pace at which clients are sent away: by a drain, by shedding, and by their age.

use std::time::Duration;

use poller::Tick;
use serde_json::json;

use super::client::Client;
use super::world::{World, as_user};

#[test]
fn drain_is_even_and_those_who_wait_get_their_events() {
    let mut world = World::new(1, 10_000, |config| config.shutdown.timeout = SECOND * 10);
    let mut clients = crowd(&mut world, 10_000);
    world.gateway.shared.limits.health.start_draining();
    assert_eq!(world.gateway.objection().unwrap(), "draining");

    let mut left = Vec::new();
    for second in 0..10 {
        world.publish("#ann", &json!(second));
        world.react();
        assert!(
            clients
                .iter_mut()
                .all(|client| client.read().messages.last().unwrap()["pub"]["data"] == second)
        );
        left.push(leavers(&mut world, &mut clients, 3001));
    }
    assert!(left[..9].iter().all(|count| (1100..1120).contains(count)), "{left:?}");
    assert!(clients.is_empty());
}

#[test]
fn shedding_takes_its_share_evenly_and_no_more() {
    let mut world = World::new(1, 1000, |_| {});
    let mut clients = crowd(&mut world, 1000);
    world.gateway.shared.limits.health.start_shedding(0.2, SECOND * 10);
    let left: Vec<_> = (0..12).map(|_| leavers(&mut world, &mut clients, 3011)).collect();
    assert!(left[..10].iter().all(|count| (19..=21).contains(count)), "{left:?}");
    assert_eq!(clients.len(), 800);
}

#[test]
fn clients_that_came_together_reach_their_age_apart_even_across_an_upgrade() {
    let mut world = World::new(1, 1000, |config| config.client.max_age = SECOND * 50);
    let mut clients = crowd(&mut world, 1000);
    let mut left: Vec<_> = (0..20).map(|_| leavers(&mut world, &mut clients, 3011)).collect();
    world.upgrade();
    left.extend((20..51).map(|_| leavers(&mut world, &mut clients, 3011)));
    assert_eq!(left[..39], [0; 39]);
    assert!(left[40..50].iter().all(|count| (60..140).contains(count)), "{left:?}");
    assert!(clients.is_empty());
}

fn crowd(world: &mut World, count: usize) -> Vec<Client> {
    let target = as_user("ann");
    let clients = (0..count).map(|_| world.connect(&target)).collect();
    world.settle();
    world.skip(Tick::LENGTH);
    world.react();
    clients
}

/// Lets a second pass, and takes out and counts those who were closed, which must be with `code`.
fn leavers(world: &mut World, clients: &mut Vec<Client>, code: u16) -> usize {
    world.pass(SECOND, |_| {});
    let closed = clients.extract_if(.., |client| client.read().close_code.is_some());
    closed.inspect(|client| assert_eq!(client.close_code, Some(code))).count()
}

const SECOND: Duration = Duration::from_secs(1);
