"""What the Python tests share. `suite/sdk.rs` starts the servers and runs the tests."""

import asyncio
import json
import os
import unittest
from collections.abc import Callable
from typing import Any

import centrifuge
import jwt

PORT = int(os.environ["GATEWAY_PORT"])
PROTOBUF = os.environ["ENCODING"] == "protobuf"
PATIENCE_SECONDS = 20


def sign(**claims: object) -> str:
    return jwt.encode(claims, os.environ["SECRET"])


def encode(value: object) -> object:
    return json.dumps(value).encode() if PROTOBUF else value


def decode(data: Any) -> Any:
    return json.loads(data) if PROTOBUF else data


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.01)


class Heard(centrifuge.SubscriptionEventHandler):
    """What a subscription has been told."""

    def __init__(self) -> None:
        self.subscribes: list[centrifuge.SubscribedContext] = []
        self.unsubscribes: list[int] = []
        self.publications: list[centrifuge.Publication] = []
        self.joins: list[str] = []
        self.leaves: list[str] = []

    async def on_subscribed(self, ctx: centrifuge.SubscribedContext) -> None:
        self.subscribes.append(ctx)

    async def on_unsubscribed(self, ctx: centrifuge.UnsubscribedContext) -> None:
        self.unsubscribes.append(ctx.code)

    async def on_publication(self, ctx: centrifuge.PublicationContext) -> None:
        self.publications.append(ctx.pub)

    async def on_join(self, ctx: centrifuge.JoinContext) -> None:
        self.joins.append(ctx.info.user)

    async def on_leave(self, ctx: centrifuge.LeaveContext) -> None:
        self.leaves.append(ctx.info.user)


class Case(unittest.IsolatedAsyncioTestCase):
    """A test whose clients disconnect when it ends."""

    async def connect(self, port: int = PORT, **options: Any) -> centrifuge.Client:
        client = centrifuge.Client(
            f"ws://127.0.0.1:{port}/connection/websocket",
            use_protobuf=PROTOBUF,
            timeout=PATIENCE_SECONDS,
            max_reconnect_delay=0.2,
            proxy=None,
            **options,
        )
        self.addAsyncCleanup(client.disconnect)
        await client.connect()
        await client.ready()
        return client

    async def subscribe(
        self, client: centrifuge.Client, channel: str, **options: Any
    ) -> tuple[centrifuge.Subscription, Heard]:
        heard = Heard()
        subscription = client.new_subscription(channel, heard, **options)
        await subscription.subscribe()
        await until(lambda: heard.subscribes)
        return subscription, heard

    async def member(
        self, user: str, channel: str, port: int = PORT
    ) -> tuple[centrifuge.Subscription, Heard]:
        return await self.subscribe(await self.connect(port, token=sign(sub=user)), channel)
