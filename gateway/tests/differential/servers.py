"""Either server, started on loopback with the same configuration, beside a scripted backend."""

import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from backend import Backend
from traffic import API_KEY, SECRET, Server

ROOT = Path(__file__).resolve().parents[3]
CENTRIFUGO = str(ROOT / "target/tools/centrifugo")
DOORBELL = str(ROOT / "target/debug/doorbell")

Settings = Callable[[Backend], dict[str, Any]]


@contextmanager
def running(program: str, settings: Settings) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with Backend(ROOT / "gateway/proto") as backend, tempfile.TemporaryDirectory() as folder:
        keys = {
            "usage_stats.disabled": True,
            "http_server.address": "127.0.0.1",
            "http_server.port": port,
            "http_api.key": API_KEY,
            "client.token.hmac_secret_key": SECRET,
            "log.level": "fatal",
        }
        Path(folder, "config.json").write_text(json.dumps(nested(keys | settings(backend))))
        with subprocess.Popen([program, "-c", "config.json"], cwd=folder, env={}) as process:
            try:
                wait_for_port(port, process)
                yield Server(port, backend)
            finally:
                process.kill()


def nested(keys: dict[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, value in keys.items():
        *sections, name = key.split(".")
        section = root
        for part in sections:
            section = section.setdefault(part, {})
        section[name] = value
    return root


def wait_for_port(port: int, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 20
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.02)
    raise RuntimeError(f"{process.args!r} did not start")
