"""Runs three gateways on a clustered broker, breaks one thing after another, and judges the result.

The seed decides the faults. Their timing against the traffic is the machine's.
"""

import argparse
import asyncio
import random
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

from backend import Backend
from brokers import Broker, Nats, RedisCluster, Sentinel
from checker import DIRECT, TELLING_MAX, Ledger, Verdict
from clients import PATHS, SILENT, Client
from gateways import Gateway, Site
from machinery import Cable, until
from reports import UNREPORTED, Endpoint

SETUPS: dict[str, Callable[[Path], Broker]] = {
    "nats-bus": lambda folder: Nats(folder, is_engine=False),
    "nats-engine": lambda folder: Nats(folder, is_engine=True),
    "redis-cluster": RedisCluster,
    "redis-sentinel": Sentinel,
}
# Each channel, and whether its publisher tries again under an idempotency key.
KEPT = {"news": True, "feed": False, "#ann": True}
PLAIN = {"plain:keyed": True, f"{UNREPORTED}:bare": False}
# Only clients that never acknowledge are in the first, and nobody is in the second.
IGNORED, EMPTY = "plain:ignored", "plain:empty"
# These only show that receipts are told apart. They get few events, to keep the load light.
QUIET = [IGNORED, EMPTY, "#pat", "#sam", "#sue"]


class Faults:
    """Each method breaks something, and mends it."""

    def __init__(self, broker: Broker, site: Site, endpoint: Endpoint, dice: random.Random) -> None:
        self.broker, self.site, self.endpoint, self.dice = broker, site, endpoint, dice

    def schedule(self, only: list[str]) -> Iterator[Callable[[], Awaitable[None]]]:
        """Every kind once in a random order, again and again."""
        kinds = [self.kill_gateway, self.replace_gateway, self.freeze_gateway, self.upgrade]
        kinds += [self.kill_server, self.freeze_server, self.cut_link, self.stop_backend]
        kinds += [self.cut_route, self.delay_route] if self.broker.routes else []
        kinds += [self.broker.purge] if self.broker.has_store else []
        kinds += [self.retire_server] if isinstance(self.broker, Nats) else []
        if not (kinds := [kind for kind in kinds if not only or kind.__name__ in only]):
            sys.exit("this set-up has none of these faults")
        while True:
            yield from self.dice.sample(kinds, len(kinds))

    async def kill_gateway(self) -> None:
        gateway = self.take_out()
        gateway.kill()
        await self.wait(0, 3)
        gateway.start()
        gateway.is_taken_out = False

    async def replace_gateway(self) -> None:
        """As a rollout does, with a new node that has nothing on its disk."""
        gateway = self.take_out()
        gateway.signal(signal.SIGTERM)
        await self.wait(4, 5)
        gateway.kill()
        gateway.forget_state()
        gateway.start()
        gateway.is_taken_out = False

    async def freeze_gateway(self) -> None:
        gateway = self.take_out()
        gateway.signal(signal.SIGSTOP)
        await self.wait(0.5, 14)
        gateway.signal(signal.SIGCONT)
        gateway.is_taken_out = False

    async def upgrade(self) -> None:
        await self.dice.choice(self.site.gateways).upgrade()

    async def stop_backend(self) -> None:
        """The endpoint takes no reports, and meanwhile a gateway that holds some may go."""
        self.endpoint.outage = self.dice.choice(["503", "reset", "silence"])
        await self.wait(4, 8)
        if fault := self.dice.choice([None, self.kill_gateway, self.replace_gateway, self.upgrade]):
            print(f"  and {fault.__name__}", flush=True)
            await fault()
        await self.wait(0, 4)
        self.endpoint.outage = None

    async def kill_server(self) -> None:
        server = self.dice.choice(self.broker.servers)
        server.kill()
        await self.wait(0, 8)
        server.start()

    async def retire_server(self) -> None:
        """Lame duck mode, as in a rolling restart of NATS."""
        server = self.dice.choice(self.broker.servers)
        server.signal(signal.SIGUSR2)
        await self.wait(2, 4)
        server.kill()
        server.start()

    async def freeze_server(self) -> None:
        server = self.dice.choice(self.broker.servers)
        server.signal(signal.SIGSTOP)
        await self.wait(0.5, 8)
        server.signal(signal.SIGCONT)

    async def cut_link(self) -> None:
        await self.hold(self.broker.links, 14, loses=self.dice.random() < 0.75)

    async def cut_route(self) -> None:
        await self.hold(self.broker.routes, self.dice.choice([1, 7]), loses=True)

    async def delay_route(self) -> None:
        for _ in range(4):
            await self.hold(self.broker.routes, self.dice.choice([0.5, 0.5, 0.5, 3]), loses=False)

    async def hold(self, groups: list[list[Cable]], longest: float, loses: bool) -> None:
        cables = self.dice.choice(groups)
        for cable in cables:
            cable.hold()
        await self.wait(0.2, longest)
        for cable in cables:
            cable.release(loses)

    def take_out(self) -> Gateway:
        gateway = self.dice.choice(self.site.gateways)
        gateway.is_taken_out, gateway.is_ready = True, False
        return gateway

    async def wait(self, least: float, most: float) -> None:
        await asyncio.sleep(self.dice.uniform(least, most))


async def live(
    options: argparse.Namespace, broker: Broker, site: Site, endpoint: Endpoint
) -> Verdict:
    ledger = endpoint.ledger
    backend, clients = Backend(site, ledger), []
    for transport in PATHS:
        # Polling needs history in every channel, and a grant does not outlive a poll.
        user, more = ("pat", []) if transport == "notify poll" else ("ann", [*PLAIN, DIRECT])
        channels = ["news", "feed", *more, *([IGNORED] if transport in SILENT else [])]
        clients += [Client(site, ledger, transport, user, channels) for _ in range(3)]
    # With one connection each, these users depend on one gateway and one kind of receipt.
    clients.append(Client(site, ledger, "notify websocket", "sam", []))
    clients.append(Client(site, ledger, "sdk websocket", "sue", []))

    async def settle() -> None:
        """Waits until all is well, and then for as long as a client may wait to be told."""
        await until("the broker is whole", broker.is_whole)
        since = time.monotonic()

        async def is_well() -> bool:
            times = backend.progress.values()
            has_progress = len(times) == len([*KEPT, *PLAIN, *QUIET]) + 2 and min(times) > since
            is_ready = all(gateway.is_ready for gateway in site.gateways)
            return has_progress and is_ready and all(client.is_in for client in clients)

        await until("every gateway, client and publisher is back", is_well)
        await until("the gateways share the reports", site.has_shared_reports)
        # Otherwise the next fault could hit the only node that knows of a report, or of a user.
        await asyncio.gather(asyncio.sleep(3), endpoint.wait_for_reports(time.monotonic()))
        await until("all is still well", is_well)
        ledger.calm.append(time.monotonic())

    await broker.start()
    await until("the broker is whole", broker.is_whole)
    for gateway in site.gateways:
        gateway.start()
    jobs: list[Coroutine[Any, Any, None]] = [site.watch(it) for it in site.gateways]
    jobs += [endpoint.serve(), *(client.stay() for client in clients)]
    jobs += [client.keep_posting_receipts() for client in clients]
    jobs += [backend.keep_publishing(*it) for it in (KEPT | PLAIN).items()]
    jobs += [backend.keep_publishing(it, retries=True, pause=2) for it in QUIET]
    jobs += [backend.keep_granting("ann"), backend.keep_logging_out()]
    if isinstance(broker, Nats) and not broker.has_store:
        jobs.append(backend.keep_publishing_to_bus(broker, DIRECT))

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
        await settle()
        stop = time.monotonic() + options.seconds
        faults = Faults(broker, site, endpoint, random.Random(options.seed))
        for fault in faults.schedule(options.only):
            if (
                time.monotonic() > stop
                or len(ledger.faults) == options.faults
                or endpoint.violations
            ):
                break
            ledger.faults.append((time.monotonic(), fault.__name__))
            print(f"{time.strftime('%X', time.gmtime())} fault {len(ledger.faults)}:", end=" ")
            print(fault.__name__, flush=True)
            await fault()
            await settle()
        end = time.monotonic()
        await asyncio.sleep(TELLING_MAX)
        if not endpoint.violations:
            await endpoint.wait_for_reports(end)
        for task in tasks:
            task.cancel()
    endpoint.check()
    verdict = Verdict(ledger, end)
    verdict.counts.update(dict(sorted(endpoint.counts.items())))
    verdict.violations += endpoint.violations
    return verdict


async def run(options: argparse.Namespace, folder: Path) -> Verdict:
    broker, endpoint = SETUPS[options.setup](folder), Endpoint(Ledger())
    site = Site(folder, options.binary.resolve(strict=True), broker, endpoint.settings())
    main_task = asyncio.current_task()
    assert main_task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, main_task.cancel)
    try:
        return await live(options, broker, site, endpoint)
    finally:
        for process in [*site.gateways, *broker.servers]:
            process.kill()
        await site.http.close()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("setup", choices=SETUPS)
    parser.add_argument("--binary", type=Path, default=Path("target/debug/doorbell"))
    parser.add_argument("--seconds", type=int, default=60, help="no fault begins after this")
    parser.add_argument("--faults", type=int, help="stop after so many, if that is sooner")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=[], metavar="FAULT", help="such as cut_route")
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="doorbell-faults-"))
    print(f"{options.setup}, seed {options.seed}. The logs are kept in {folder} if it fails.")
    verdict = asyncio.run(run(options, folder))

    ledger = verdict.ledger
    counts = {
        "faults": len(ledger.faults),
        "events confirmed": sum(bool(sent.confirmed) for sent in ledger.events.values()),
        "commands confirmed": ledger.commands,
        "commands refused, and given again": ledger.commands_refused,
        "logouts": len(ledger.logouts),
        **verdict.counts,
    }
    print(*(f"{count:>9,} {name}" for name, count in counts.items()), sep="\n")
    if verdict.violations:
        (folder / "violations").write_text("\n".join(verdict.violations))
        sys.exit("\n".join(["Failed:", *verdict.violations[:20]]))
    shutil.rmtree(folder)
    print("Passed.")


if __name__ == "__main__":
    main()
