"""The client of python-socketio, unchanged, on each node and through an upgrade."""

import asyncio
import os
import unittest
from typing import Any

import socketio
from cent import AsyncClient, PublishRequest
from support import PORT, sign, until

OTHER_PORT = int(os.environ["OTHER_PORT"])
WAYS = [["polling", "websocket"], ["websocket"], ["polling"]]


class SocketIo(unittest.IsolatedAsyncioTestCase):
    async def connect(self, transports: list[str], token: str) -> tuple[Any, list[Any]]:
        client: Any = socketio.AsyncClient(reconnection=False, handle_sigint=False)
        heard: list[Any] = []
        client.on("*", lambda name, data, *_: heard.append((name, data)))
        client.on("connect_error", heard.append)
        self.addAsyncCleanup(client.disconnect)
        url = f"http://127.0.0.1:{PORT}"
        await client.connect(url, auth={"token": token}, transports=transports, wait=False)
        await until(lambda: client.namespaces or heard)
        return client, heard

    async def test_events_and_calls_go_on_through_an_upgrade(self) -> None:
        token = sign(sub="ann", channels=["upgrades"])
        clients = [await self.connect(transports, token) for transports in WAYS]
        print("upgrade", flush=True)
        await until(lambda: all(heard for _, heard in clients))
        print("halfway", flush=True)
        api = AsyncClient(f"http://127.0.0.1:{OTHER_PORT}/api", os.environ["API_KEY"])
        self.addAsyncCleanup(api.close)
        # More than this client takes in one response.
        await asyncio.gather(
            *(api.publish(PublishRequest(channel="#ann", data=1)) for _ in range(50))
        )
        expected = [("upgraded", 0), *[("message", 1)] * 50]
        await until(lambda: all(len(heard) >= len(expected) for _, heard in clients))
        for (client, heard), transports in zip(clients, WAYS, strict=True):
            self.assertEqual((client.transport(), heard), (transports[-1], expected))
            answer = await client.call("echo", (1, b"\xff"))
            self.assertEqual(answer, {"user": "ann", "data": [1, b"\xff"]})

    async def test_refusal_has_its_reason(self) -> None:
        for transports in WAYS:
            _, heard = await self.connect(transports, "no")
            self.assertEqual(heard, [{"message": "invalid token", "data": {"code": 3500}}])
