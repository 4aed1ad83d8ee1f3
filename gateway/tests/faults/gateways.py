"""Three gateways, and the balancer in front of them."""

import asyncio
import json
import os
import random
import shutil
import signal
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import jwt
from brokers import GATEWAYS, Broker
from machinery import HOST, Process, reserve_port, until
from reports import ACK_SECONDS, UNREPORTED

KEY = "key-of-the-fault-harness"
SECRET = KEY * 2


class Gateway(Process):
    def __init__(self, folder: Path, binary: Path, settings: dict[str, Any]) -> None:
        super().__init__(folder, binary, "serve", "--config", "config.json")
        public, internal = reserve_port(), reserve_port()
        self.url, self.internal_url = f"https://{HOST}:{public}", f"http://{HOST}:{internal}"
        # What the balancer last saw, and whether the harness has taken it out on purpose.
        self.is_ready = self.is_taken_out = False
        tls = {"enabled": True, "cert_pem": "../site.pem", "key_pem": "../site.key"}
        kept = {"history_size": 200, "history_ttl": "10m", "force_recovery": True}
        receipts = {"ack_timeout": f"{ACK_SECONDS}s"}
        namespaces = [{"name": "plain", **receipts}, {"name": UNREPORTED}]
        transports = ["sse", "http_stream", "uni_websocket", "uni_sse", "uni_http_stream"]
        config = {
            "node": {"name": folder.name},
            "pid_file": "pid",
            "state_dir": "state",
            "runtime": {"reactors": 1},
            "shutdown": {"timeout": "3s"},
            "http_server": {"address": HOST, "port": public, "internal_port": internal, "tls": tls},
            "http_api": {"key": KEY},
            "client": {
                "token": {"hmac_secret_key": SECRET},
                "subscribe_to_user_personal_channel": {"enabled": True},
            },
            "channel": {"without_namespace": kept | receipts, "namespaces": namespaces},
            "journal": {"size": 1 << 20},
            **{transport: {"enabled": True} for transport in transports},
            **settings,
        }
        (folder / "config.json").write_text(json.dumps(config))

    def forget_state(self) -> None:
        shutil.rmtree(self.folder / "state", ignore_errors=True)

    async def upgrade(self) -> None:
        old = (self.folder / "pid").read_text()
        os.kill(int(old), signal.SIGUSR2)

        async def is_replaced() -> bool:
            return (self.folder / "pid").read_text() != old

        await until("a new process has taken over", is_replaced)


class Site:
    def __init__(self, folder: Path, binary: Path, broker: Broker, reports: dict[str, Any]) -> None:
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
            + ["-nodes", "-subj", "/CN=faults", "-addext", f"subjectAltName=IP:{HOST}"]
            + ["-keyout", "site.key", "-out", "site.pem"],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        trust = ssl.create_default_context(cafile=folder / "site.pem")
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0),
            timeout=aiohttp.ClientTimeout(sock_read=60),
        )
        self.gateways = [
            Gateway(
                folder / f"gateway-{index}", binary, broker.settings(index) | {"reports": reports}
            )
            for index in range(GATEWAYS)
        ]

    async def watch(self, gateway: Gateway) -> None:
        """Keeps the balancer's view of a gateway up to date."""
        while True:
            is_ready, patience = False, aiohttp.ClientTimeout(total=2)
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self.http.get(f"{gateway.internal_url}/ready", timeout=patience) as got:
                    is_ready = got.ok
            gateway.is_ready = is_ready and not gateway.is_taken_out
            await asyncio.sleep(0.2)

    async def pick(self) -> Gateway:
        while not (ready := [it for it in self.gateways if it.is_ready and not it.is_taken_out]):
            await asyncio.sleep(0.1)
        return random.choice(ready)

    async def has_shared_reports(self) -> bool:
        """Whether each gateway counts on the others for reports, and on no node that is gone."""
        with suppress(aiohttp.ClientError):
            for gateway in self.gateways:
                async with self.http.get(f"{gateway.internal_url}/metrics") as response:
                    if f"doorbell_report_nodes {GATEWAYS}\n" not in await response.text():
                        return False
            return True
        return False

    async def call(self, method: str, request: dict[str, Any]) -> list[dict[str, Any]]:
        """Calls the API of any gateway. Returns a reply for each command, if all succeeded."""
        url = f"{(await self.pick()).internal_url}/api/{method}"
        with suppress(aiohttp.ClientError):
            async with self.http.post(url, json=request, headers={"X-API-Key": KEY}) as response:
                if response.ok:
                    reply = await response.json()
                    replies = reply.get("replies", [reply])
                    errors = [it["error"] for it in replies if "error" in it]
                    assert all(error["code"] == 100 for error in errors), errors
                    return [] if errors else replies
        return []


def token(user: str, channels: list[str]) -> str:
    return jwt.encode({"sub": user, "sid": user, "channels": channels}, SECRET)
