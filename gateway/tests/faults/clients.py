"""Clients of every transport, which write down all that they hear."""

import asyncio
import json
import random
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

import aiohttp
from checker import Heard, Ledger, Record
from gateways import Site, token
from reports import event_name

Json = dict[str, Any]
PATHS = {
    "notify websocket": "/notify",
    "notify sse": "/notify",
    "notify poll": "/notify/poll",
    "sdk websocket": "/connection/websocket",
    "sdk sse": "/connection/sse",
    "sdk http_stream": "/connection/http_stream",
    "uni websocket": "/connection/uni_websocket",
    "uni sse": "/connection/uni_sse",
    "uni http_stream": "/connection/uni_http_stream",
}
# These cannot answer a ping, and the harness posts no receipts for them.
SILENT = ("uni sse", "uni http_stream")


class Client:
    def __init__(
        self, site: Site, ledger: Ledger, transport: str, user: str, channels: list[str]
    ) -> None:
        self.site, self.path, self.token = site, PATHS[transport], token(user, channels)
        self.protocol, self.carrier = transport.split()
        self.record = Record(f"{user} by {transport}", user, [f"#{user}", *channels])
        self.positions: dict[str, Json] = {}
        self.is_in = False
        self.ledger, self.is_silent = ledger, transport in SILENT
        # The ids that a client of /notify has yet to acknowledge.
        self.receipts: list[str] = []
        ledger.records.append(self.record)

    async def keep_posting_receipts(self) -> None:
        """Each post goes to any gateway, and is not tried again."""
        while self.protocol == "notify" and self.carrier != "websocket":
            await asyncio.sleep(random.uniform(0, 2))
            if self.receipts:
                url, query = f"{(await self.site.pick()).url}/notify/ack", {"token": self.token}
                with suppress(aiohttp.ClientError, OSError):
                    (
                        await self.site.http.post(url, params=query, json=self.take_receipts())
                    ).release()

    def take_receipts(self) -> Json:
        taken, self.receipts = self.receipts[:1000], self.receipts[1000:]
        return {"ack": taken}

    async def stay(self) -> None:
        """Connects again and again, and now and then leaves of its own accord."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(random.uniform(5, 300)):
                    await self.visit()
            await asyncio.sleep(random.uniform(0.05, 0.5))

    async def visit(self) -> None:
        url = (await self.site.pick()).url
        try:
            async with aclosing(self.messages(url)) as messages:
                async for message in messages:
                    if not self.take(message.get("push", message)):
                        return
        except (aiohttp.ClientError, OSError):
            pass
        finally:
            self.is_in = False

    def take(self, push: Json) -> bool:
        """Returns whether the connection goes on."""
        now, record = time.monotonic(), self.record
        if connect := push.get("connect"):
            self.is_in = True
            record.greeted.append(now)
            for channel, state in connect["subs"].items():
                if not state.get("recovered"):
                    record.told.append((now, channel))
                if "epoch" in state:
                    offset = state.get("offset", 0)
                    self.positions[channel] = {"epoch": state["epoch"], "offset": offset}
                for event in state.get("publications", []):
                    self.take({"channel": channel, "pub": event})
        elif event := push.get("pub"):
            channel = push["channel"]
            record.heard.append(Heard(now, len(record.greeted), channel, event["data"]))
            if "id" in event:
                self.note_id(channel, event)
            if "offset" in event:
                self.positions[channel]["offset"] = event["offset"]
        elif "resync" in push:
            record.told.append((now, None))
            # The other reason is for a client that comes back, and cannot resume.
            if push["resync"]["reason"] != "history":
                record.resyncs.append(now)
        return "disconnect" not in push and "error" not in push

    def note_id(self, channel: str, event: Json) -> None:
        sent = self.ledger.events[channel, event["data"]]
        sent.id = sent.id or event["id"]
        if not self.is_silent:
            self.ledger.acknowledged.setdefault(event_name(channel, event["id"]), time.monotonic())
        if self.protocol == "notify":
            self.receipts.append(event["id"])

    def messages(self, url: str) -> AsyncGenerator[Json, None]:
        subs = {channel: {"recover": True, **at} for channel, at in self.positions.items()}
        request: Json = {"token": self.token, "subs": subs}
        if self.protocol == "sdk":
            request = {"id": 1, "connect": request}
        query = {"cf_connect": json.dumps(request)}
        if self.protocol == "notify":
            query = {"token": self.token, "cf_connect": json.dumps({"subs": subs})}

        if self.carrier == "websocket":
            return self.by_websocket(url, request, query)
        if self.carrier == "poll":
            return self.by_polls(url, query)
        return self.by_stream(url, request, query)

    async def by_websocket(
        self, url: str, request: Json, query: Json
    ) -> AsyncGenerator[Json, None]:
        is_notify = self.protocol == "notify"
        async with self.site.http.ws_connect(
            url + self.path, params=query if is_notify else {}
        ) as socket:
            if not is_notify:
                await socket.send_json(request)
            async for frame in socket:
                for line in frame.data.splitlines() if isinstance(frame.data, str) else []:
                    if line == "{}" and self.protocol == "sdk":
                        await socket.send_str("{}")
                    yield json.loads(line)
                if self.receipts:
                    await socket.send_json(self.take_receipts())

    async def by_stream(self, url: str, request: Json, query: Json) -> AsyncGenerator[Json, None]:
        http, pong = self.site.http, {"data": "{}"}
        if self.carrier == "sse":
            call = http.get(url + self.path, params=query, headers={"Accept": "text/event-stream"})
        else:
            call = http.post(url + self.path, json=request)
        async with call as response:
            response.raise_for_status()
            async for line in response.content:
                if not (line := line.removeprefix(b"data:").strip()).startswith(b"{"):
                    continue
                message = json.loads(line)
                if self.protocol == "sdk" and (connect := message.get("connect")):
                    pong |= {"node": connect["node"], "session": connect["session"]}
                elif self.protocol == "sdk" and not message:
                    (
                        await http.post(f"{(await self.site.pick()).url}/emulation", json=pong)
                    ).close()
                yield message

    async def by_polls(self, url: str, query: Json) -> AsyncGenerator[Json, None]:
        while True:
            async with self.site.http.get(url + self.path, params=query) as response:
                response.raise_for_status()
                answer = await response.json()
            for message in answer["messages"]:
                yield message
            query = {"token": self.token, "cursor": answer["cursor"]}
            await asyncio.sleep(random.uniform(0, 0.5))
