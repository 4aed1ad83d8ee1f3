"""A backend that publishes numbered events and gives commands, each call to any gateway."""

import asyncio
import json
import random
import time
from collections import deque
from contextlib import suppress
from itertools import count
from typing import Any

from brokers import Nats
from checker import Ledger, Sent
from clients import PATHS, Client
from gateways import Site
from machinery import rest

PAUSE = 0.1


class Backend:
    def __init__(self, site: Site, ledger: Ledger) -> None:
        self.site, self.ledger = site, ledger
        # When each of its jobs last got through.
        self.progress: dict[str, float] = {}

    async def publish(self, channel: str, number: int, retries: bool, **more: Any) -> None:
        sent = self.ledger.events[channel, number] = Sent(time.monotonic(), **more)
        request: dict[str, Any] = {"channel": channel, "data": number}
        if retries:
            request["idempotency_key"] = str(number)
        while not (replies := await self.site.call("publish", request)):
            await asyncio.sleep(PAUSE)
            if not retries:
                return
            sent.was_retried = True
        sent.confirmed, sent.id = time.monotonic(), replies[0]["result"].get("id", "")

    async def command(self, method: str, request: dict[str, Any]) -> None:
        while not await self.site.call(method, request):
            self.ledger.commands_refused += 1
            await asyncio.sleep(PAUSE)
        self.ledger.commands += 1

    async def keep_publishing(self, channel: str, retries: bool, pause: float = 6 * PAUSE) -> None:
        """In short runs with no pause, since those are what can get out of order."""
        for number in count(1):
            await self.publish(channel, number, retries)
            self.progress[channel] = self.ledger.events[channel, number].confirmed or 0
            if random.random() < 1 / 3:
                await rest(pause)

    async def keep_granting(self, user: str) -> None:
        """Subscribes a user to a new channel, publishes there, unsubscribes, and publishes again."""
        for turn in count(1):
            grant, asked = {"user": user, "channel": f"plain:room-{turn}"}, time.monotonic()
            if turn % 2 or not await self.grant_by_batch(grant):
                await self.command("subscribe", grant)
                await self.publish(grant["channel"], 2, retries=True, granted=(user, asked))
            await (rest(5 * PAUSE) if random.random() < 1 / 2 else asyncio.sleep(0))
            await self.command("unsubscribe", grant)
            await self.publish(grant["channel"], 3, retries=True, is_forbidden=True)
            self.progress["granting"] = time.monotonic()

    async def grant_by_batch(self, grant: dict[str, str]) -> bool:
        channel, now = grant["channel"], time.monotonic()
        sent = self.ledger.events[channel, 1] = Sent(now, granted=(grant["user"], now))
        commands = [{"subscribe": grant}, {"publish": {"channel": channel, "data": 1}}]
        if replies := await self.site.call("batch", {"commands": commands}):
            sent.confirmed, sent.id = time.monotonic(), replies[1]["publish"]["id"]
            self.ledger.commands += 1
        return bool(sent.confirmed)

    async def keep_logging_out(self) -> None:
        """Signs a new user in, revokes the session, and publishes. Then tries an old session."""
        for turn in count(1):
            user = f"leaver-{turn}"
            async with asyncio.TaskGroup() as group:
                visits = [group.create_task(self.client_of(user).visit()) for _ in range(3)]
                await asyncio.sleep(10 * PAUSE)
                logout = {"user": user, "sid": user, "revoke_until": int(time.time()) + 86400}
                await self.command("disconnect", logout)
                await self.publish(f"#{user}", 1, retries=True, is_forbidden=True)
                returner = self.client_of(f"leaver-{random.randint(1, turn)}")
                returner.record.is_revoked = True
                visits.append(group.create_task(returner.visit()))
                # One that was not closed would hear the event within this time.
                for visit in (await asyncio.wait(visits, timeout=2))[1]:
                    visit.cancel()
            self.progress["logging out"] = self.ledger.logouts[user] = time.monotonic()

    def client_of(self, user: str) -> Client:
        return Client(self.site, self.ledger, random.choice(list(PATHS)), user, [])

    async def keep_publishing_to_bus(self, nats: Nats, channel: str) -> None:
        """Publishes straight to a server. An event counts if that server lives a second longer."""
        for number in count(1, 1_000_000):
            unsure: deque[Sent] = deque()
            with suppress(OSError, EOFError):
                reader, writer = await nats.connect(random.randrange(len(nats.ports)))
                for next_number in range(number, number + 300):
                    unsure.append(Sent(time.monotonic(), is_direct=True))
                    self.ledger.events[channel, next_number] = unsure[-1]
                    body = json.dumps({"channel": channel, "data": next_number}).encode()
                    writer.write(b"PUB doorbell.publish %d\r\n%s\r\nPING\r\n" % (len(body), body))
                    if b"PING" in await reader.readuntil(b"PONG\r\n"):
                        writer.write(b"PONG\r\n")
                    if len(unsure) > 1 / PAUSE:
                        unsure.popleft().confirmed = time.monotonic()
                    await rest(PAUSE)
                writer.close()
            # Order holds only within one connection to the broker.
            await asyncio.sleep(1)
