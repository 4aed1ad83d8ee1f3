"""Measures how many events a gateway takes in per second of its own CPU time, by each way in.

Each event goes to one of 100 connected users, or, when discarded, to a user who is not connected.
It needs nats-server, redis-server and, for gRPC, h2load (Debian's nghttp2-client).
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL

USERS = 100
SECONDS = 4
KEY = "key-of-the-throughput-benchmark"
DATA = b'{"unread":3}'
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Gateway:
    """A gateway with one reactor, and its users' connections."""

    def __init__(self, stack: ExitStack, binary: str, **settings: str) -> None:
        self.port = free_port()
        settings |= {
            "HTTP_SERVER_ADDRESS": "127.0.0.1",
            "HTTP_SERVER_PORT": str(self.port),
            "HTTP_API_KEY": KEY,
            "CLIENT_TOKEN_HMAC_SECRET_KEY": KEY * 2,
            "PROMETHEUS_ENABLED": "true",
            "RUNTIME_REACTORS": "1",
        }
        env = {f"DOORBELL_{key}": value for key, value in settings.items()}
        self.pid = stack.enter_context(running([binary, "serve"], env))
        wait_until(lambda: HTTP.open(f"http://127.0.0.1:{self.port}/ready").status == 200)
        self.clients = [stack.enter_context(connect(self.port)) for _ in range(USERS)]
        for user, client in enumerate(self.clients):
            token = subprocess.check_output([binary, "token", f"u{user}"], env=env, cwd="/")
            client.sendall(
                b"GET /notify?token=%s HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\n"
                b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n" % token.strip()
            )
            read_until(client, b'"connect"', 1)

    def expect_events(self, each: int) -> int:
        """Waits until every user has had so many events, and returns their sum."""
        for client in self.clients:
            read_until(client, DATA, each)
        return each * USERS

    def measure(self, name: str, send_round: Callable[[], int]) -> None:
        """Repeats a round, which returns its number of events once all have been handled."""
        events, before, deadline = 0, cpu_seconds(self.pid), time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            events += send_round()
        cpu = cpu_seconds(self.pid) - before
        print(f"| {name} | {events / cpu:,.0f} | {events:,} | {cpu:.2f} |", flush=True)


def measure_http(binary: str) -> None:
    def post(user: int, connection: bytes) -> bytes:
        body = request(f"u{user}")
        return (
            b"POST /api/publish HTTP/1.1\r\nHost: a\r\nX-API-Key: %s\r\nConnection: %s\r\n"
            b"Content-Length: %d\r\n\r\n%s" % (KEY.encode(), connection, len(body), body)
        )

    def call(links: list[socket.socket], connection: bytes) -> int:
        for user, link in enumerate(links):
            link.sendall(post(user, connection))
        for link in links:
            read_until(link, b'{"result":{}}', 1)
        return gateway.expect_events(1)

    def call_once() -> int:
        with ExitStack() as links:
            return call(
                [links.enter_context(connect(gateway.port)) for _ in range(USERS)], b"close"
            )

    with ExitStack() as stack:
        gateway = Gateway(stack, binary)
        kept = [stack.enter_context(connect(gateway.port)) for _ in range(USERS)]
        gateway.measure("HTTP, kept alive", lambda: call(kept, b"keep-alive"))
        gateway.measure("HTTP, a connection each", call_once)


def measure_grpc(binary: str) -> None:
    port = free_port()
    settings = {
        "GRPC_API_ENABLED": "true",
        "GRPC_API_ADDRESS": "127.0.0.1",
        "GRPC_API_PORT": str(port),
    }
    env = {f"DOORBELL_{key}": value for key, value in settings.items()}
    env["DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY"] = KEY * 2
    if subprocess.call([binary, "check"], env=env, cwd="/", stdout=DEVNULL, stderr=DEVNULL):
        print("| gRPC | not in this build | | |")
        return

    def call() -> int:
        calls = 5000
        h2load = ["h2load", "-n", str(calls), "-m", str(USERS), "-d", body.name]
        h2load += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        h2load += [f"http://127.0.0.1:{port}/centrifugal.centrifugo.api.CentrifugoApi/Publish"]
        subprocess.run(h2load, check=True, capture_output=True)
        read_until(gateway.clients[0], DATA, calls)
        return calls

    with ExitStack() as stack, tempfile.NamedTemporaryFile(buffering=0) as body:
        message = b"\x0a\x03#u0\x12%c%s" % (len(DATA), DATA)
        body.write(b"\0" + len(message).to_bytes(4) + message)
        gateway = Gateway(stack, binary, **settings)
        gateway.measure("gRPC, all to one user", call)


def measure_bus(binary: str, name: str, program: list[str]) -> None:
    def publish(body: bytes) -> bytes:
        if name == "NATS":
            return b"PUB doorbell.publish %d\r\n%s\r\n" % (len(body), body)
        return b"*3\r\n$7\r\nPUBLISH\r\n$16\r\ndoorbell.publish\r\n$%d\r\n%s\r\n" % (
            len(body),
            body,
        )

    def deliver() -> int:
        link.sendall(held)
        return gateway.expect_events(1)

    def discard(messages: bytes) -> int:
        # The last event is for a user who is there, and shows that the rest have been handled.
        link.sendall(messages + publish(request("u0")))
        read_until(gateway.clients[0], DATA, 1)
        return len(absent)

    held = b"".join(publish(request(f"u{user}")) for user in range(USERS))
    absent = [request(f"absent{user}") for user in range(20_000)]
    singly = b"".join(map(publish, absent))
    batched = b"".join(publish(b"\n".join(absent[at : at + 100])) for at in range(0, 20_000, 100))
    with ExitStack() as stack:
        port = free_port()
        stack.enter_context(running([*program, "127.0.0.1", "--port", str(port)], None))
        gateway = Gateway(stack, binary, BUS_URL=f"{name.lower()}://127.0.0.1:{port}")
        link = stack.enter_context(connect(port))
        link.sendall(
            b'CONNECT {"verbose":false}\r\n' if name == "NATS" else b"CLIENT REPLY OFF\r\n"
        )
        gateway.measure(f"{name} bus", deliver)
        gateway.measure(f"{name} bus, discarded", lambda: discard(singly))
        gateway.measure(f"{name} bus, discarded, 100 to a message", lambda: discard(batched))


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def request(user: str) -> bytes:
    return b'{"channel":%s,"data":%s}' % (json.dumps(f"#{user}").encode(), DATA)


def read_until(link: socket.socket, mark: bytes, count: int) -> None:
    tail = b""
    while count > 0:
        if not (received := link.recv(1 << 16)):
            raise ConnectionError(f"the gateway hung up before {mark!r}")
        count -= (tail + received).count(mark)
        tail = (tail + received)[1 - len(mark) :]


def connect(port: int) -> socket.socket:
    link = socket.create_connection(("127.0.0.1", port), timeout=20)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError("the gateway did not become ready")


@contextmanager
def running(command: list[str], env: dict[str, str] | None) -> Iterator[int]:
    """Runs a server in an empty folder, and shows its log if anything fails."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        process = subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log)
        try:
            yield process.pid
        except Exception:
            print(Path(log.name).read_text(), file=sys.stderr)
            raise
        finally:
            process.kill()
            process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of doorbell")
    binary = str(parser.parse_args().binary.resolve(strict=True))
    print("| Way in | Events per second per core | Events | CPU seconds |\n|---|--:|--:|--:|")
    measure_http(binary)
    measure_bus(binary, "NATS", ["nats-server", "--addr"])
    measure_bus(binary, "Redis", ["redis-server", "--bind"])
    if not shutil.which("h2load"):
        sys.exit("gRPC was not measured: install h2load, which Debian has in nghttp2-client")
    measure_grpc(binary)


if __name__ == "__main__":
    main()
