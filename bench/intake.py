"""Prints how many events get to 100 clients, by each way in and through each bus and engine.

It starts the gateways and brokers, and `doorbell-loadgen bench intake` loads them. With a second
program, each round is run on both in turn, and the first's figures are also given as ratios to the
second's. docs/performance.md describes the work.
"""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from servers import BUILD, HOST, ROOT

KEY = "the-key-of-the-intake-benchmark-0"
START_SECONDS_MAX = 30
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# The flags of each kind of call.
BY_API = {
    "100 callers": "--dialect=publish",
    "batches of 100": "--dialect=batch --callers=1 --batch=100",
    "one caller": "--dialect=publish --callers=1",
}
ON_A_BUS = {
    "delivered": "",
    "discarded": "--absent",
    "discarded, 100 to a message": "--absent --batch=100",
}


@dataclass(frozen=True)
class Setup:
    broker: str | None = None
    servers: int = 1
    is_engine: bool = False
    # Events go straight to the broker, and only the one gateway's CPU counts.
    is_direct: bool = False

    def calls(self) -> dict[str, str]:
        if self.is_direct:
            return {name: f"--dialect={self.broker} {flags}" for name, flags in ON_A_BUS.items()}
        if self.broker is None:
            return BY_API | {"a connection for each": "--dialect=publish --close"}
        return BY_API


SETUPS = {
    "alone": Setup(),
    "nats-direct": Setup("nats", is_direct=True),
    "redis-direct": Setup("redis", is_direct=True),
    "redis-bus": Setup("redis"),
    "nats-bus": Setup("nats"),
    "nats-cluster-bus": Setup("nats", servers=3),
    "redis-engine": Setup("redis", is_engine=True),
    "nats-engine": Setup("nats", is_engine=True),
    "nats-cluster-engine": Setup("nats", servers=3, is_engine=True),
}


class Site:
    """Any broker, and a gateway on each of its servers. Clients and calls go to different ones."""

    def __init__(self, stack: ExitStack, program: Path, setup: Setup) -> None:
        self.stack = stack
        self.pids: list[int] = []
        brokers = self.start_brokers(setup) if setup.broker else [0]
        if setup.is_direct:
            self.pids.clear()
        if setup.broker and not setup.is_direct and len(brokers) == 1:
            brokers *= 2
        ports = [self.start_gateway(program, setup, broker) for broker in brokers]
        self.url = f"ws://{HOST}:{ports[-1]}/notify"
        self.api = f"{HOST}:{brokers[0] if setup.is_direct else ports[0]}"

    def measure(self, flags: str, seconds: float) -> tuple[float, float]:
        """Returns events for each second, and for each second of CPU."""
        command = [str(BUILD / "doorbell-loadgen"), "bench", "intake", *flags.split()]
        command += [f"--url={self.url}", f"--api={self.api}", f"--secret={KEY}"]
        command += [f"--pid={','.join(map(str, self.pids))}", f"--duration={seconds * 1000:.0f}ms"]
        figures = json.loads(subprocess.check_output(command))
        return figures["per_second"], 1e6 / figures["cpu_us"]

    def start_brokers(self, setup: Setup) -> list[int]:
        ports = [free_port() for _ in range(setup.servers)]
        routes = [f"nats://{HOST}:{free_port()}" for _ in ports]
        for port, route in zip(ports, routes, strict=True):
            command = ["redis-server", "--save", "", "--bind"]
            if setup.broker == "nats":
                cluster = ["--cluster_name", "a", "--cluster", route, "--routes", ",".join(routes)]
                command = [str(ROOT / "target/tools/nats-server"), "--name", f"n{port}"]
                command += ["--jetstream", "--store_dir", ".", *(cluster if routes[1:] else [])]
                command.append("--addr")
            self.start([*command, HOST, "--port", str(port)], None)
        return ports

    def start_gateway(self, program: Path, setup: Setup, broker: int) -> int:
        port, url = free_port(), f"{setup.broker}://{HOST}:{broker}"
        settings = {"HTTP_API_KEY": KEY, "CLIENT_TOKEN_HMAC_SECRET_KEY": KEY}
        settings["RUNTIME_REACTORS"] = "1"
        if setup.is_engine:
            settings |= {
                "ENGINE_TYPE": str(setup.broker),
                "ENGINE_NATS_URL" if setup.broker == "nats" else "ENGINE_REDIS_ADDRESS": url,
                "ENGINE_NATS_REPLICAS": str(setup.servers),
                "CHANNEL_WITHOUT_NAMESPACE_HISTORY_SIZE": "10",
                "CHANNEL_WITHOUT_NAMESPACE_HISTORY_TTL": "10m",
            }
        elif setup.broker:
            settings["BUS_URL"] = url
        env = {f"DOORBELL_{key}": value for key, value in settings.items()}
        self.start([str(program), "serve", f"--address={HOST}", f"--port={port}"], env)
        deadline = time.monotonic() + START_SECONDS_MAX
        while time.monotonic() < deadline:
            with suppress(OSError), HTTP.open(f"http://{HOST}:{port}/ready"):
                return port
            time.sleep(0.02)
        raise TimeoutError(f"{program} did not become ready")

    def start(self, command: list[str], env: dict[str, str] | None) -> None:
        folder = self.stack.enter_context(tempfile.TemporaryDirectory())
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(command, env=env, cwd=folder, stdout=quiet, stderr=quiet)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        self.pids.append(process.pid)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def cell(rounds: list[list[tuple[float, float]]], column: int) -> str:
    figure = f"{median(sites[0][column] for sites in rounds):,.0f}"
    ratio = median(sites[0][column] / sites[-1][column] for sites in rounds)
    return f"{figure} ({ratio:.2f})" if len(rounds[0]) > 1 else figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/throughput", description=__doc__)
    parser.add_argument("programs", type=Path, nargs="+", help="one or two builds of doorbell")
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--seconds", type=float, default=0.8, help="of a round; default: 0.8")
    options = parser.parse_args()
    programs = [program.resolve(strict=True) for program in options.programs]
    print("| Set-up | Calls | Events a second | Events a CPU second |\n|---|---|--:|--:|")
    for name in options.setups:
        with ExitStack() as stack:
            sites = [Site(stack, program, SETUPS[name]) for program in programs]
            for title, flags in SETUPS[name].calls().items():
                rounds = [
                    [site.measure(flags, options.seconds) for site in sites]
                    for _ in range(options.rounds)
                ]
                print(f"| {name} | {title} | {cell(rounds, 0)} | {cell(rounds, 1)} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"throughput: {error}")
