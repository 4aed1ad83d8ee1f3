"""The servers that are compared: how each is installed, built and started."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "target/release"
OTHER_BUILD = os.path.abspath(os.environ.get("OTHER_BUILD", "other-build-is-not-set"))
HOST = "127.0.0.1"
START_SECONDS_MAX = 10


@dataclass(frozen=True)
class Server:
    title: str
    # Formatted with root, port, api_port, tls_port, reports_port and secret, and run in a fresh folder.
    command: tuple[str, ...]
    # It serves clients on tls_port, with cert.pem and key.pem of that folder, and the API on port.
    has_tls: bool = False
    # Variables that make it ping each client every second. Centrifugo has none, because on one
    # core it falls behind at that rate and closes clients for late pongs.
    heartbeat_env: tuple[tuple[str, str], ...] = ()
    # Run in the checkout. The Rust servers are built with the load generator.
    prepare: tuple[str, ...] = ()
    # A file of bench/, copied to that folder with its @PORT@ and @TLS_PORT@ filled in.
    config: str | None = None
    protocol: str = "notify"
    dialect: str = "batch"
    has_api_port: bool = False
    has_garbage: bool = False
    # It sends reports to the load generator, on reports_port.
    has_reports: bool = False

    @property
    def baseline(self) -> str:
        """The server whose CPU its own is a ratio to."""
        if self.has_reports:
            return "doorbell"
        return "bun-tls" if self.has_tls else "bun"

    def runs(self, workload: str) -> bool:
        if workload == "heartbeat":
            return bool(self.heartbeat_env)
        # Receipts are measured for events to one user, where each makes a report.
        return not (self.has_reports and workload in ("fanout", "burst"))

    def with_tls(self, command: tuple[str, ...]) -> "Server":
        return replace(self, title=f"{self.title}, TLS", command=command, has_tls=True)


DOORBELL = (
    "DOORBELL_HTTP_API_KEY={secret}",
    "DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY={secret}",
    "{root}/target/release/doorbell",
    "serve",
    f"--address={HOST}",
)
HEARTBEATS = (("DOORBELL_CLIENT_PING_INTERVAL", "1s"), ("DOORBELL_CLIENT_PONG_TIMEOUT", "900ms"))
BUN = ("{root}/bench/bun/node_modules/.bin/bun", "{root}/bench/bun/server.ts", "{port}", "{secret}")
NODE = shutil.which("node") or "node"
NGINX = ("/usr/sbin/nginx", "-p", ".", "-c", "nginx.conf")
DOORBELL_TLS = (
    "DOORBELL_HTTP_SERVER_INTERNAL_PORT={port}",
    "DOORBELL_HTTP_SERVER_TLS_ENABLED=true",
    "DOORBELL_HTTP_SERVER_TLS_CERT_PEM=cert.pem",
    "DOORBELL_HTTP_SERVER_TLS_KEY_PEM=key.pem",
)
CENTRIFUGO = (
    "CENTRIFUGO_USAGE_STATS_DISABLED=true",
    f"CENTRIFUGO_HTTP_SERVER_ADDRESS={HOST}",
    "CENTRIFUGO_HTTP_API_KEY={secret}",
    "CENTRIFUGO_CLIENT_TOKEN_HMAC_SECRET_KEY={secret}",
    "{root}/target/tools/centrifugo",
)
CENTRIFUGO_TLS = (
    *(setting.replace("DOORBELL", "CENTRIFUGO") for setting in DOORBELL_TLS),
    "CENTRIFUGO_HTTP_SERVER_PORT={tls_port}",
    "CENTRIFUGO_HTTP_SERVER_TLS_EXTERNAL=true",
)
PATHS = {
    "notify": "/notify?user={user}",
    "nchan": "/notify?user={user}",
    "centrifugo": "/connection/websocket",
    "socketio": "/socket.io/",
}
DOORBELL_RECEIPTS = (
    "DOORBELL_CHANNEL_WITHOUT_NAMESPACE_ACK_TIMEOUT=5s",
    f"DOORBELL_REPORTS_ENDPOINT=http://{HOST}:{{reports_port}}/",
    "DOORBELL_REPORTS_KEY=whsec_{secret}",
    "DOORBELL_REPORTS_KINDS=delivered undelivered online offline",
    # The first 2,000 clients fill it, so it is no part of the idle bytes.
    "DOORBELL_JOURNAL_SIZE=65536",
)

SERVERS = {
    "doorbell": Server("Doorbell", ("env", *DOORBELL, "--port={port}"), heartbeat_env=HEARTBEATS),
    "other": Server(
        "The other build of Doorbell",
        ("env", *DOORBELL[:2], OTHER_BUILD, *DOORBELL[3:], "--port={port}"),
        heartbeat_env=HEARTBEATS,
    ),
    "plain": Server(
        "Doorbell without io_uring",
        ("env", "DOORBELL_RUNTIME_IO_URING=false", *DOORBELL, "--port={port}"),
        heartbeat_env=HEARTBEATS,
    ),
    "receipts": Server(
        "Doorbell with receipts, against Doorbell",
        ("env", *DOORBELL_RECEIPTS, *DOORBELL, "--port={port}"),
        has_reports=True,
    ),
    "doorbell-socketio": Server(
        "Doorbell, Socket.IO clients",
        ("env", "DOORBELL_SOCKETIO_ENABLED=true", *DOORBELL, "--port={port}"),
        heartbeat_env=HEARTBEATS,
        protocol="socketio",
    ),
    "socketio": Server(
        "Socket.IO on Node.js",
        (NODE, "--expose-gc", "{root}/bench/socketio/server.js", "{port}", "{secret}"),
        prepare=("scripts/install-test-tools", "socketio"),
        protocol="socketio",
        has_garbage=True,
    ),
    "doorbell-sdk": Server(
        "Doorbell, Centrifugo's clients",
        ("env", *DOORBELL, "--port={port}"),
        heartbeat_env=HEARTBEATS,
        protocol="centrifugo",
    ),
    "centrifugo": Server(
        "Centrifugo",
        ("env", "CENTRIFUGO_HTTP_SERVER_PORT={port}", *CENTRIFUGO),
        prepare=("scripts/install-test-tools", "centrifugo"),
        protocol="centrifugo",
    ),
    "bun": Server("Bun", BUN, prepare=("scripts/install-test-tools", "bun"), has_garbage=True),
    "gobwas": Server(
        "gobwas/ws with epoll",
        ("{root}/target/tools/gobwas", "{port}", "{api_port}", "{secret}"),
        prepare=("go", "build", "-C", "bench/gobwas", "-o", "../../target/tools/gobwas"),
        has_api_port=True,
        has_garbage=True,
    ),
    "nchan": Server(
        "nginx with Nchan",
        NGINX,
        prepare=("scripts/install-test-tools", "nchan"),
        config="nchan/nginx.conf",
        protocol="nchan",
        dialect="nchan",
    ),
    "floor": Server(
        "Floor: bare epoll", ("{root}/target/release/bench-floor", "{port}"), dialect="lines"
    ),
}
SERVERS |= {
    "doorbell-tls": SERVERS["doorbell"].with_tls(
        ("env", *DOORBELL_TLS, *DOORBELL, "--port={tls_port}")
    ),
    "bun-tls": SERVERS["bun"].with_tls((*BUN, "{tls_port}")),
    "centrifugo-tls": SERVERS["centrifugo"].with_tls(("env", *CENTRIFUGO_TLS, *CENTRIFUGO)),
    "socketio-tls": SERVERS["socketio"].with_tls((*SERVERS["socketio"].command, "{tls_port}")),
    "nchan-tls": SERVERS["nchan"].with_tls(NGINX),
}


def prepare(servers: list[Server]) -> None:
    binaries = ("--bin=doorbell", "--bin=doorbell-loadgen", "--bin=bench-floor")
    cargo = ("cargo", "build", "--release", "--locked", "--workspace", *binaries)
    for command in [cargo, *dict.fromkeys(server.prepare for server in servers if server.prepare)]:
        print("Running", *command, file=sys.stderr)
        subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=True)


@contextmanager
def running(server: Server, core: int, beats: bool) -> Iterator[list[str]]:
    """Runs a fresh server on one core, and yields the flags that point the load at it."""
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        port = first.getsockname()[1]
        tls_port = second.getsockname()[1]
    # No server needs a second port for more than one of TLS, its API and its reports.
    api_port = tls_port if server.has_api_port else port
    client_port = tls_port if server.has_tls else port
    scheme = "wss" if server.has_tls else "ws"
    secret = secrets.token_hex(16)
    ports = {"port": port, "api_port": api_port, "tls_port": tls_port, "reports_port": tls_port}
    command = [word.format(root=ROOT, secret=secret, **ports) for word in server.command]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        make_certificate(folder)
        if server.config:
            template = ROOT / "bench" / server.config
            text = template.read_text().replace("@PORT@", str(port))
            Path(folder, template.name).write_text(text.replace("@TLS_PORT@", str(tls_port)))
        # With the caller's variables left out, every server has its default settings.
        env = {"PATH": os.defpath, **dict(server.heartbeat_env if beats else ())}
        pinned_command = pinned(core, command)
        process = subprocess.Popen(pinned_command, cwd=folder, env=env, stdout=log, stderr=log)
        try:
            await_listener(process, api_port)
            await_listener(process, client_port)
            yield [
                f"--pid={process.pid}",
                f"--url={scheme}://localhost:{client_port}{PATHS[server.protocol]}",
                f"--protocol={server.protocol}",
                f"--api={HOST}:{api_port}",
                f"--dialect={server.dialect}",
                f"--secret={secret}",
                *([f"--ca={folder}/cert.pem"] if server.has_tls else []),
                *(["--collect"] if server.has_garbage else []),
                *([f"--reports={HOST}:{tls_port}"] if server.has_reports else []),
            ]
        except Exception:
            log.seek(0)
            sys.stderr.writelines(log.readlines()[-10:])
            raise
        finally:
            process.terminate()
            process.wait()


def make_certificate(folder: str) -> None:
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem")
    name = ("-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost")
    leaf = ("-addext", "basicConstraints=critical,CA:FALSE")
    command = ("openssl", "req", "-x509", *key, *name, *leaf, "-out", "cert.pem")
    subprocess.run(command, cwd=folder, capture_output=True, check=True)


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
