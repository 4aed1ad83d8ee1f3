//! One client and one event.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use poller::Epoll;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::clock::Moment;
use crate::endpoint::Endpoint;
use crate::event::{Names, Stamp};
use crate::fleet::directions;
use crate::plan::{Plan, Role};
use crate::publish::{Answer, Sink};
use crate::verdict::NO_EVENT;
use crate::worker::{Assignment, Clients, Pace, Users};

pub struct RoundTrip {
    /// From dialling to the `connect` push.
    pub connect: Duration,
    /// From publishing to arrival.
    pub event: Duration,
    /// The interval that the gateway names.
    pub heartbeat: Option<Duration>,
}

pub async fn round_trip(plan: &Plan, gateway: usize, limit: Duration) -> Result<RoundTrip> {
    plan.check()?;
    plan.endpoint.iter().for_each(Endpoint::reset);
    let names = Names::new(plan);
    let users = Users { first: 0, stride: 1, count: 1 };
    let one = Plan { gateways: vec![plan.gateways[gateway].clone()], ..plan.clone() };
    let directions = directions(&one, &names)?;
    let assignment = Assignment { role: Role::Measured, users, window: 1, directions };
    let mut clients = Clients::new(Epoll::new(Vec::new())?, assignment)?;
    let late = |what| format!("after {limit:?}, {what}");

    let start = Moment::now();
    clients.connect(Pace::at_once(0..1));
    let clients = until(clients, start + limit, |it| it.open() == 1).await?;
    let clients = clients.with_context(|| late("no connect push (check --url)"))?;
    let connect = start.elapsed();

    let sent = timeout(start + limit - Moment::now(), publish(plan, gateway, &names)).await.ok();
    let sent = sent.with_context(|| late("cannot publish: no answer (check --api or --bus)"))?;
    sent.context("cannot publish")?;

    let clients = until(clients, start + limit, |it| it.tally.delivered() == 1).await?;
    let clients = clients.with_context(|| late(NO_EVENT))?;
    let event = Duration::from_secs_f64(clients.tally.personal.latencies.summary().max / 1000.0);
    let endpoint = plan.endpoint.clone();
    let is_reported = move |_: &_| endpoint.as_ref().is_none_or(|it| it.counts().events() > 0);
    let clients = until(clients, start + limit, is_reported).await?;
    let hint = "no report came (check ack_timeout, reports.endpoint and reports.kinds)";
    let clients = clients.with_context(|| late(hint))?;
    let heartbeat = clients.heartbeat;
    clients.leave();
    Ok(RoundTrip { connect, event, heartbeat })
}

async fn publish(plan: &Plan, gateway: usize, names: &Names) -> Result<()> {
    let sink = Sink::open(plan, gateway, &plan.http_client()?).await?;
    let stamp = Stamp { to: Some(0), seq: 0, due: Moment::now() };
    match sink.send(vec![names.request(&stamp, 0)]).await? {
        Answer::Taken => Ok(()),
        Answer::Busy => bail!("the gateway is too busy"),
        Answer::Unsure(error) => Err(error),
    }
}

/// Runs the client until it is done. Returns `None` if the deadline comes first.
async fn until(
    mut clients: Clients,
    deadline: Moment,
    is_done: impl Fn(&Clients) -> bool + Send + 'static,
) -> Result<Option<Clients>> {
    let run = move || {
        while !is_done(&clients) {
            if let Some(cause) = clients.tally.first_fault() {
                return Err(anyhow!("{cause}"));
            } else if deadline <= Moment::now() {
                return Ok(None);
            }
            // A report comes on another thread, which does not end a sleep.
            clients.turn(Some(Duration::from_millis(20)))?;
        }
        Ok(Some(clients))
    };
    spawn_blocking(run).await?
}
