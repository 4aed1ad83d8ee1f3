"""The backend's endpoint for reports, and the checks of what came to it."""

import asyncio
import base64
import time
from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any

from aiohttp import web
from checker import DIRECT, Ledger
from machinery import HOST, PATIENCE, reserve_port
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

KEY = "whsec_" + base64.b64encode(b"signing key of the fault harness").decode()
ACK_SECONDS = 3
# The one namespace that has no receipts.
UNREPORTED = "unreported"
Json = dict[str, Any]


def event_name(channel: str, event_id: str) -> tuple[str, str]:
    """Nodes may disagree on the second half of the id of an event that came straight by the bus."""
    return channel, event_id[:16] if channel == DIRECT else event_id


class Endpoint:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.port = ledger, reserve_port()
        # How it fails while it is down: "503", "reset", or "silence".
        self.outage: str | None = None
        self.counts: Counter[str] = Counter()
        self.violations: list[str] = []
        self.report_ids: set[str] = set()
        # The reports without their repeats, by the name of their event or by their user.
        self.of_event: dict[tuple[str, str], list[Json]] = defaultdict(list)
        self.of_user: dict[str, list[Json]] = defaultdict(list)

    def settings(self) -> Json:
        kinds = ["delivered", "undelivered", "online", "offline"]
        url = f"http://{HOST}:{self.port}/"
        return {"endpoint": url, "key": KEY, "kinds": kinds, "offline_after": "3s"}

    async def serve(self) -> None:
        runner = web.ServerRunner(web.Server(self.handle_call), shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, HOST, self.port).start()
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    async def handle_call(self, request: web.BaseRequest) -> web.Response:
        try:
            batch = Webhook(KEY).verify(await request.read(), dict(request.headers))
        except OSError:
            # The gateway was killed in the middle of its call.
            return web.Response(status=400)
        except WebhookVerificationError as error:
            self.violations.append(f"bad signature: {error}")
            return web.Response(status=401)
        if self.outage:
            while self.outage == "silence":
                await asyncio.sleep(0.1)
            if self.outage == "reset" and request.transport:
                request.transport.abort()
            return web.Response(status=503)
        if "dropped" in batch:
            self.violations.append(f"a gateway dropped {batch['dropped']} reports")
        for report in batch["reports"]:
            self.take(report)
        return web.Response(status=204)

    def take(self, report: Json) -> None:
        if report["id"] in self.report_ids:
            self.counts["reports repeated under one id"] += 1
            return
        self.report_ids.add(report["id"])
        self.counts[f"reports of {report['kind']}"] += 1
        if "event" in report:
            self.of_event[event_name(report["channel"], report["event"])].append(report)
        else:
            self.of_user[report["user"]].append(report)

    async def wait_for_reports(self, cutoff: float) -> None:
        """Waits for the reports of all that happened before `cutoff`. Any that stay out are lost."""
        deadline = time.monotonic() + PATIENCE
        while (missing := self.missing(cutoff)) and time.monotonic() < deadline:
            await asyncio.sleep(0.25)
        self.violations += missing

    def missing(self, cutoff: float) -> list[str]:
        ledger, missing = self.ledger, []
        for (channel, number), sent in ledger.events.items():
            if not sent.confirmed or sent.confirmed > cutoff or channel.startswith(UNREPORTED):
                continue
            # Such an event is known to have reached a gateway only if a client has heard it.
            if sent.is_direct and not sent.id:
                continue
            if event_name(channel, sent.id) not in self.of_event:
                missing.append(f"never reported: {channel} {number}, {ledger.when(sent.started)}")
        for user, left in ledger.logouts.items():
            if left < cutoff and self.last_kinds(user) == {"online"}:
                missing.append(f"never offline: {user}, who left {ledger.when(left)}")
        return missing

    def last_kinds(self, user: str) -> set[str]:
        """Reports of the same millisecond are in no order, so the last may be of both kinds."""
        reports = self.of_user[user]
        last = max((report["time_ms"] for report in reports), default=0)
        return {report["kind"] for report in reports if report["time_ms"] == last}

    def check(self) -> None:
        for name, reports in self.of_event.items():
            self.check_event(name[0], reports)
        self.check_users()
        # A gateway would pass the other checks if it called every event undelivered. Sam
        # acknowledges only on the socket, Pat only by POST, and Sue only by answering pings.
        reports = [report for reports in self.of_event.values() for report in reports]
        for user in {"sam", "pat", "sue"} - {
            report.get("user") for report in reports if report["kind"] == "delivered"
        }:
            self.violations.append(f"no event was ever reported as delivered to {user}")

    def check_event(self, channel: str, reports: list[Json]) -> None:
        ledger = self.ledger
        kinds = [report["kind"] for report in reports]
        self.counts["events with both reports"] += len(set(kinds)) > 1
        self.counts["reports repeated under another id"] += len(kinds) - len(set(kinds))
        for report in reports:
            name = event_name(channel, report["event"])
            acknowledged = ledger.acknowledged.get(name)
            if report["kind"] == "delivered":
                if not acknowledged:
                    self.violations.append(f"called delivered, and never acknowledged: {report}")
                continue
            sent = ledger.events.get((channel, report.get("data", 0)))
            if not sent or (sent.id and event_name(channel, sent.id) != name):
                self.violations.append(f"a report of no such event: {report}")
            elif acknowledged and acknowledged < sent.started + ACK_SECONDS - 1:
                self.counts["spare undelivered, of events that a client had in time"] += 1

    def check_users(self) -> None:
        greeted = {record.user for record in self.ledger.records if record.greeted}
        for user in greeted:
            states = [it["kind"] for it in sorted(self.of_user[user], key=lambda it: it["time_ms"])]
            if not user.startswith("leaver"):
                self.counts["offline reports of users who stay"] += states.count("offline")
                self.counts["users who stay, and end offline"] += self.last_kinds(user) == {
                    "offline"
                }
            self.counts["online or offline twice in a row"] += sum(
                first == second for first, second in pairwise(states)
            )
        if not any(self.of_user[user] for user in self.ledger.logouts):
            self.violations.append("no user who left was ever reported")
