"""Runs Doorbell beside its peers, and prints what the same work costs each of them.

A cell is the median of the rounds, with the least and the most. CPU is a ratio to Bun's, and in
microseconds for Bun itself or when Bun is left out. A server with TLS is compared with Bun with TLS.
Doorbell with receipts, reports and a journal is compared with plain Doorbell.
The server `other` is the doorbell program that the variable OTHER_BUILD names.
docs/performance.md describes the work.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import chart
from servers import BUILD, SERVERS, pinned, prepare, running
from table import COLUMNS, Results, render

# A percentile needs more events than a mean does.
LATENCY_TIME_FACTOR = 2


def main() -> None:
    options = parse_options()
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("bench: two cores are needed, one for the server and one for the load")
    _, descriptors_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors_max, descriptors_max))
    if not options.no_build:
        prepare([SERVERS[server] for server in options.servers])

    results = compare(options.servers, options.columns, options.rounds, options.seconds)
    print(render(results, options.columns))
    if options.json:
        options.json.write_text(json.dumps(results, indent=2) + "\n")
    if options.svg:
        options.svg.write_text(chart.render(results, options.columns))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    usual = [server for server in SERVERS if server != "other" or "OTHER_BUILD" in os.environ]
    add("--servers", nargs="+", choices=SERVERS, default=usual, help="default: all")
    add("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS), help="default: all")
    add("--rounds", type=int, default=3, help="default: 3")
    add("--seconds", type=float, default=1, help="of events in a cell, twice for p99; default: 1")
    add("--json", type=Path, metavar="FILE", help="write every round's figures, in bytes and µs")
    add("--svg", type=Path, metavar="FILE", help="draw the medians; the servers must include bun")
    add("--no-build", action="store_true", help="install and build nothing")
    options = parser.parse_args()
    if options.rounds <= 0 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be above 0")
    missing = {SERVERS[server].baseline for server in options.servers} - set(options.servers)
    if options.svg and missing:
        parser.error(f"--svg needs {' and '.join(sorted(missing))} among --servers")
    return options


def compare(servers: list[str], columns: list[str], rounds: int, seconds: float) -> Results:
    results: Results = {server: {column: [] for column in columns} for server in servers}
    for turn in range(rounds):
        for workload in dict.fromkeys(COLUMNS[column].workload for column in columns):
            # The order turns round each time, so that no server always goes first.
            for server in reversed(results) if turn % 2 else results:
                if not SERVERS[server].runs(workload):
                    continue
                print(f"Round {turn + 1}, {workload}, {server}: ", end="", file=sys.stderr)
                sys.stderr.flush()
                figures = measure(server, workload, seconds)
                print(*(f"{key} {value:g}" for key, value in figures.items()), file=sys.stderr)
                for column, cell in results[server].items():
                    if COLUMNS[column].workload == workload:
                        cell.append(figures[COLUMNS[column].figure])
    return results


def measure(server: str, workload: str, seconds: float) -> dict[str, float]:
    load_core, *_, server_core = sorted(os.sched_getaffinity(0))
    if workload == "latency":
        seconds *= LATENCY_TIME_FACTOR
    with running(SERVERS[server], server_core, workload == "heartbeat") as flags:
        command = [str(BUILD / "doorbell-loadgen"), "bench", workload, *flags]
        command.append(f"--duration={round(seconds * 1000)}ms")
        load = subprocess.run(pinned(load_core, command), stdout=subprocess.PIPE, check=False)
        if load.returncode != 0:
            raise ChildProcessError(f"{server} failed the {workload} workload")
    figures: dict[str, float] = json.loads(load.stdout)
    return figures


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
