"""The servers that are compared: how each is installed, built and started."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target/release"
HOST = "127.0.0.1"
START_SECONDS_MAX = 10


@dataclass(frozen=True)
class Server:
    title: str
    # Formatted with root, port, api_port and secret, and run in an empty folder.
    command: tuple[str, ...]
    # Run in the checkout. The Rust servers are built with the driver.
    prepare: tuple[str, ...] = ()
    # A file of bench/, copied to that folder with its @PORT@ filled in.
    config: str | None = None
    dialect: str = "batch"
    has_api_port: bool = False
    has_garbage: bool = False


SERVERS = {
    "doorbell": Server(
        "Doorbell",
        (
            "env",
            "DOORBELL_HTTP_API_KEY={secret}",
            "DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY={secret}",
            "{root}/target/release/doorbell",
            "serve",
            f"--address={HOST}",
            "--port={port}",
        ),
    ),
    "bun": Server(
        "Bun",
        (
            "{root}/bench/bun/node_modules/.bin/bun",
            "{root}/bench/bun/server.ts",
            "{port}",
            "{secret}",
        ),
        prepare=("scripts/install-test-tools", "bun"),
        has_garbage=True,
    ),
    "gobwas": Server(
        "gobwas/ws with epoll",
        ("{root}/target/tools/gobwas", "{port}", "{api_port}", "{secret}"),
        prepare=("go", "build", "-C", "bench/gobwas", "-o", "../../target/tools/gobwas"),
        has_api_port=True,
        has_garbage=True,
    ),
    "nchan": Server(
        "nginx with Nchan",
        ("/usr/sbin/nginx", "-p", ".", "-c", "nginx.conf"),
        prepare=("scripts/install-test-tools", "nchan"),
        config="nchan/nginx.conf",
        dialect="nchan",
    ),
    "floor": Server(
        "Floor: bare epoll", ("{root}/target/release/bench-floor", "{port}"), dialect="lines"
    ),
}


def prepare(servers: list[Server]) -> None:
    binaries = ("--bin=doorbell", "--bin=bench-driver", "--bin=bench-floor")
    cargo = ("cargo", "build", "--release", "--locked", "--workspace", *binaries)
    for command in [cargo, *(server.prepare for server in servers if server.prepare)]:
        print("Running", *command, file=sys.stderr)
        subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)


@contextmanager
def running(server: Server, core: int) -> Iterator[list[str]]:
    """Runs a fresh server on one core, and yields the flags that point the driver at it."""
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        port = first.getsockname()[1]
        api_port = second.getsockname()[1] if server.has_api_port else port
    secret = secrets.token_hex(16)
    command = [
        word.format(root=ROOT, port=port, api_port=api_port, secret=secret)
        for word in server.command
    ]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        if server.config:
            template = ROOT / "bench" / server.config
            Path(folder, template.name).write_text(
                template.read_text().replace("@PORT@", str(port))
            )
        # With the caller's variables left out, every server has its default settings.
        process = subprocess.Popen(
            pinned(core, command), cwd=folder, env={"PATH": os.defpath}, stdout=log, stderr=log
        )
        try:
            await_listener(process, api_port)
            yield [
                f"--pid={process.pid}",
                f"--address={HOST}:{port}",
                f"--api={HOST}:{api_port}",
                f"--dialect={server.dialect}",
                f"--secret={secret}",
                *(["--collect"] if server.has_garbage else []),
            ]
        except Exception:
            log.seek(0)
            sys.stderr.writelines(log.readlines()[-10:])
            raise
        finally:
            process.terminate()
            process.wait()


def pinned(core: int, command: list[str]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *command]


def await_listener(process: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + START_SECONDS_MAX
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.01)
    raise ChildProcessError("the server did not start listening")
