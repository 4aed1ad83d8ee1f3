//! What was run, where and when, so that a report can be read long after.

use std::time::SystemTime;

use indicatif::HumanCount;
use rustix::process::Signal;
use serde::Serialize;
use url::Position;

use crate::plan::{Outage, Plan, Route};
use crate::summary::Table;

/// It holds no key, secret or password.
#[derive(Serialize)]
pub struct About {
    ended: String,
    host: String,
    version: &'static str,
    gateways: String,
    load: String,
    clients: String,
    max_p99: Option<String>,
}

impl About {
    pub fn of(plan: &Plan) -> Self {
        let (system, count) = (rustix::system::uname(), |count: u32| HumanCount(count.into()));
        let cores = std::thread::available_parallelism().map_or(0, usize::from);
        let (name, kernel) =
            (system.nodename().to_string_lossy(), system.release().to_string_lossy());
        let first = &plan.gateways[0].url;
        let first =
            format!("{}://{}", first.scheme(), &first[Position::BeforeHost..Position::AfterPath]);
        let route = match (&plan.route, plan.batch) {
            (Route::Bus { url, .. }, _) => format!("on a {} bus", url.scheme()),
            (Route::Api { .. }, Some(events)) => format!("in batches of {events}"),
            (Route::Api { .. }, None) => "by the API".into(),
        };
        let Plan { broadcasts, storm, churn, .. } = plan;
        let parts = [
            (
                plan.connections,
                format!("connections for {}", humantime::format_duration(plan.duration)),
            ),
            (plan.rate, format!("events/s of {} bytes {route}", plan.payload_bytes)),
            (broadcasts.count, format!("broadcasts of {} bytes", broadcasts.payload_bytes)),
            (plan.slow_clients, "clients that never read".into()),
            (storm.clients, "clients that reconnect at once".into()),
            (churn.rate, "reconnects/s".into()),
        ];
        let load = parts
            .iter()
            .filter(|it| it.0 > 0)
            .map(|(number, what)| format!("{} {what}", count(*number)));
        let outage = plan.outage.map(|Outage { signal, at, .. }| {
            let how = if signal == Signal::KILL { "killed" } else { "stopped" };
            format!("a gateway {how} at {}", humantime::format_duration(at))
        });
        Self {
            ended: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            host: format!("{name}, {cores} cores, Linux {kernel}"),
            version: env!("CARGO_PKG_VERSION"),
            gateways: match plan.gateways.len() {
                1 => first,
                all => format!("{first} and {} more", all - 1),
            },
            load: load.chain(outage).collect::<Vec<_>>().join(", "),
            clients: clients(plan),
            max_p99: plan.max_p99.map(|it| format!("{it:?}")),
        }
    }

    pub fn table(&self) -> Table {
        Table::of_facts(
            "What was run",
            [
                ("Load", self.load.clone()),
                ("Clients", self.clients.clone()),
                (
                    "Budget",
                    self.max_p99
                        .as_ref()
                        .map_or("none for latency".into(), |it| format!("{it} at p99")),
                ),
                ("Gateways", self.gateways.clone()),
                ("From", format!("{}, with doorbell-loadgen {}", self.host, self.version)),
                ("Ended", self.ended.clone()),
            ],
        )
    }
}

fn clients(Plan { conduct, sign_in, .. }: &Plan) -> String {
    let parts = [
        Some(conduct.protocol.title()),
        Some(match (&sign_in.cookie, &sign_in.signer) {
            (Some(_), _) => "a cookie",
            (None, Some(signer)) if signer.has_private_key() => "tokens signed with a private key",
            (None, Some(_)) => "tokens signed with a secret",
            (None, None) => "tokens from a file",
        }),
        conduct.sends_receipts.then_some("receipts"),
        conduct.comes_back.then_some("reconnecting"),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
