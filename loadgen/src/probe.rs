//! One client and one event.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use poller::Epoll;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::clock::Moment;
use crate::event::{Names, Stamp};
use crate::fleet::directions;
use crate::plan::{Gateway, Plan, Role};
use crate::publish::{Answer, Sink};
use crate::worker::{Assignment, Clients, Pace, Users};

pub struct RoundTrip {
    /// From dialling to the `connect` push.
    pub connect: Duration,
    /// From publishing to arrival.
    pub event: Duration,
    /// The interval that the gateway names.
    pub heartbeat: Option<Duration>,
}

pub async fn round_trip(plan: &Plan, gateway: &Gateway, limit: Duration) -> Result<RoundTrip> {
    let plan = &Plan { gateways: vec![gateway.clone()], ..plan.clone() };
    plan.check()?;
    let names = Names::new(plan);
    let (users, directions) = (Users { first: 0, stride: 1, count: 1 }, directions(plan, &names)?);
    let assignment = Assignment { role: Role::Measured, users, window: 1, directions };
    let mut clients = Clients::new(Epoll::new(Vec::new())?, assignment)?;
    let late = |what| format!("after {limit:?}, {what}");

    let start = Moment::now();
    clients.connect(Pace::at_once(0..1));
    let clients = until(clients, start + limit, |it| it.open() == 1).await?;
    let clients = clients.with_context(|| late("no connect push (check --url)"))?;
    let connect = start.elapsed();

    let sent = timeout(start + limit - Moment::now(), publish(plan, &names)).await.ok();
    let sent = sent.with_context(|| late("cannot publish: no answer (check --api or --bus)"))?;
    sent.context("cannot publish")?;

    let clients = until(clients, start + limit, |it| it.tally.delivered() == 1).await?;
    let hint = "no event arrived (check --api, --bus, --subject and --namespace)";
    let clients = clients.with_context(|| late(hint))?;
    let event = Duration::from_secs_f64(clients.tally.personal.latencies.summary().max / 1000.0);
    let heartbeat = clients.heartbeat;
    clients.leave();
    Ok(RoundTrip { connect, event, heartbeat })
}

async fn publish(plan: &Plan, names: &Names) -> Result<()> {
    let sink = Sink::open(plan, 0, &plan.http_client()?).await?;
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
    is_done: fn(&Clients) -> bool,
) -> Result<Option<Clients>> {
    let run = move || {
        while !is_done(&clients) {
            if let Some(cause) = clients.tally.first_fault() {
                return Err(anyhow!("{cause}"));
            } else if deadline <= Moment::now() {
                return Ok(None);
            }
            clients.turn(Some(deadline - Moment::now()))?;
        }
        Ok(Some(clients))
    };
    spawn_blocking(run).await?
}
