"""Measures how many events the HTTP API gets through each bus and engine to 100 clients.

The calls go to one gateway, and the clients are on another. With a second binary, each round is run
on both in turn, and the first's figures are also given as ratios to the second's.
"""

import argparse
import json
import socket
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from throughput import (
    DATA,
    KEY,
    USERS,
    Gateway,
    connect,
    cpu_seconds,
    free_port,
    read_until,
    request,
    running,
)

NATS = str(Path(__file__).resolve().parents[1] / "target/tools/nats-server")
SETUPS = ["Redis bus", "NATS bus", "NATS cluster bus", "Redis engine", "NATS engine"]
SETUPS += ["NATS cluster engine"]
HISTORY = {
    "CHANNEL_WITHOUT_NAMESPACE_HISTORY_SIZE": "10",
    "CHANNEL_WITHOUT_NAMESPACE_HISTORY_TTL": "10m",
}


class Site:
    """A broker, and a gateway on each of its servers. There are at least two gateways."""

    def __init__(self, stack: ExitStack, binary: str, setup: str) -> None:
        ports = [free_port() for _ in range(3 if "cluster" in setup else 1)]
        routes = [f"nats://127.0.0.1:{free_port()}" for _ in ports]
        self.pids = []
        for port, route in zip(ports, routes, strict=True):
            command = ["redis-server", "--save", "", "--bind"]
            if "NATS" in setup:
                cluster = ["--cluster_name", "a", "--cluster", route, "--routes", ",".join(routes)]
                command = [NATS, "--jetstream", "--store_dir", ".", "--name", f"n{port}"]
                command += [*(cluster if "cluster" in setup else []), "--addr"]
            command += ["127.0.0.1", "--port", str(port)]
            self.pids.append(stack.enter_context(running(command, None)))

        kind = setup.split()[0].lower()
        gateways = []
        for port in ports if len(ports) > 1 else ports * 2:
            url = f"{kind}://127.0.0.1:{port}"
            settings = {"BUS_URL": url}
            if "engine" in setup:
                key = "ENGINE_NATS_URL" if kind == "nats" else "ENGINE_REDIS_ADDRESS"
                settings = {"ENGINE_TYPE": kind, key: url, **HISTORY}
                settings["ENGINE_NATS_REPLICAS"] = str(len(ports))
            # These clients answer no ping.
            gateways.append(Gateway(stack, binary, CLIENT_PING_INTERVAL="1h", **settings))
        self.pids += [gateway.pid for gateway in gateways]
        self.listening = gateways.pop()
        for gateway in gateways:
            for client in gateway.clients:
                client.close()
        self.port = gateways[0].port
        self.links: list[socket.socket] = []

    def call_side_by_side(self) -> None:
        for user, link in enumerate(self.links):
            link.sendall(PUBLISHES[user])
        for link in self.links:
            await_success(link)

    def call_in_turn(self) -> None:
        for publish in PUBLISHES:
            self.links[0].sendall(publish)
            await_success(self.links[0])

    def call_with_a_batch(self) -> None:
        self.links[0].sendall(BATCH)
        read_until(self.links[0], b'{"publish":{', USERS)

    def measure(self, call: Callable[["Site"], None], seconds: float) -> tuple[float, float]:
        """Returns events for each second, and for each second of the gateways' and broker's CPU."""
        events, started, before = 0, time.monotonic(), sum(map(cpu_seconds, self.pids))
        while time.monotonic() < started + seconds:
            for _ in range(5):
                call(self)
            events += self.listening.expect_events(5)
        cpu = sum(map(cpu_seconds, self.pids)) - before
        return events / (time.monotonic() - started), events / cpu


def await_success(link: socket.socket) -> None:
    read_until(link, b'{"result":', 1)


def post(method: bytes, body: bytes) -> bytes:
    head = b"POST /api/%s HTTP/1.1\r\nHost: a\r\nX-API-Key: %s\r\n" % (method, KEY.encode())
    return head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


PUBLISHES = [post(b"publish", request(f"u{user}")) for user in range(USERS)]
COMMANDS = [{"publish": {"channel": f"#u{it}", "data": json.loads(DATA)}} for it in range(USERS)]
BATCH = post(b"batch", json.dumps({"commands": COMMANDS}, separators=(",", ":")).encode())
CALLS = {
    "100 callers": Site.call_side_by_side,
    "batches of 100": Site.call_with_a_batch,
    "one caller": Site.call_in_turn,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/api-throughput", description=__doc__)
    parser.add_argument("binaries", type=Path, nargs="+", help="one or two release builds")
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=SETUPS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.8, help="of each round")
    options = parser.parse_args()
    print("| Set-up | Calls | Events a second | Events a CPU second |\n|---|---|--:|--:|")
    for setup in options.setups:
        with ExitStack() as stack:
            sites = [Site(stack, str(it.resolve(strict=True)), setup) for it in options.binaries]
            # Only now, since a gateway does not wait long for a first request.
            for site in sites:
                site.links = [stack.enter_context(connect(site.port)) for _ in range(USERS)]
            for name, call in CALLS.items():
                rounds = [
                    [site.measure(call, options.seconds) for site in sites]
                    for _ in range(options.rounds)
                ]
                cells = []
                for column in range(2):
                    cell = f"{statistics.median(it[0][column] for it in rounds):,.0f}"
                    ratio = statistics.median(it[0][column] / it[-1][column] for it in rounds)
                    cells.append(f"{cell} ({ratio:.2f})" if len(sites) > 1 else cell)
                print(f"| {setup} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
