//! The fixed workloads give figures only for events that arrived.

use serde_json::Value;

use crate::harness::{Finished, Loadgen, SECRET};
use crate::servers::Server;

#[test]
#[ignore = "needs the doorbell binary; run scripts/test"]
fn a_workload_is_costed_and_one_with_a_wrong_key_is_not() {
    let gateway = Server::gateway(&[("DOORBELL_HTTP_API_KEY", SECRET)]);
    for workload in ["connect", "fanout", "intake --dialect publish --callers 5 --close"] {
        let bench = measure(&gateway, workload);
        let figures: Value = serde_json::from_str(&bench.expect(0, &[]).text).unwrap();
        assert!(figures["cpu_us"].as_f64().unwrap() > 0.0, "{figures}");
    }
    measure(&Server::gateway(&[]), "personal").expect(2, &[]).says("the API answered 401");
}

fn measure(Server { child, address }: &Server, workload: &str) -> Finished {
    let server = format!("--pid {} --url ws://{address}/notify --api {address}", child.id());
    let line =
        format!("bench {workload} {server} --secret {SECRET} --connections 90 --duration 50ms");
    Loadgen::command(&line).finish()
}
