"""The clustered brokers, each with cables where a network would be."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

from machinery import HOST, Cable, Process, reserve_port, until

NATS = Path(__file__).resolve().parents[3] / "target/tools/nats-server"
GATEWAYS = 3


class Broker(ABC):
    has_store = True

    def __init__(self, servers: int) -> None:
        self.ports = [reserve_port() for _ in range(servers)]
        self.servers: list[Process] = []
        # Groups of cables that fail together: from a gateway to the servers, and between servers.
        self.links = [[Cable(port) for port in self.ports] for _ in range(GATEWAYS)]
        self.routes: list[list[Cable]] = []

    async def start(self) -> None:
        for cable in {cable for group in self.links + self.routes for cable in group}:
            await cable.plug_in()
        for server in self.servers:
            server.start()

    @abstractmethod
    def settings(self, gateway: int) -> dict[str, Any]:
        """The part of a gateway's configuration that leads it here."""

    @abstractmethod
    async def is_whole(self) -> bool:
        """Whether every server is up, and in its place."""

    @abstractmethod
    async def purge(self) -> None:
        """Removes the stored events."""


class Nats(Broker):
    def __init__(self, folder: Path, is_engine: bool) -> None:
        super().__init__(3)
        self.has_store = is_engine
        self.monitors, route_ports = ([reserve_port() for _ in range(3)] for _ in range(2))
        cables = {pair: Cable(route_ports[pair[1]]) for pair in permutations(range(3), 2)}
        for index in range(3):
            routes = [f"nats://{HOST}:{it.port}" for pair, it in cables.items() if pair[0] == index]
            config = {
                "server_name": f"n{index}",
                "listen": f"{HOST}:{self.ports[index]}",
                "http": f"{HOST}:{self.monitors[index]}",
                "jetstream": {"store_dir": "data"} if is_engine else False,
                # What the servers announce leads nowhere, so that all traffic takes the cables.
                "cluster": {
                    "name": "faults",
                    "listen": f"{HOST}:{route_ports[index]}",
                    "advertise": f"{HOST}:{reserve_port()}",
                    "no_advertise": True,
                    "routes": routes,
                },
            }
            self.servers.append(Process(folder / f"nats-{index}", NATS, "--config", "nats.conf"))
            (self.servers[-1].folder / "nats.conf").write_text(json.dumps(config))
            self.routes.append([cable for pair, cable in cables.items() if index in pair])
            self.routes.append([cable for pair, cable in cables.items() if index not in pair])

    def settings(self, gateway: int) -> dict[str, Any]:
        urls = ",".join(f"nats://{HOST}:{cable.port}" for cable in self.links[gateway])
        if self.has_store:
            return {"engine": {"type": "nats", "nats": {"url": urls, "replicas": 3}}}
        return {"bus": {"url": urls}}

    async def is_whole(self) -> bool:
        for port in self.monitors:
            routes = json.loads(await http_get(port, "/routez") or "{}").get("routes", [])
            # Two other servers, with three routes for clients and one for the servers themselves.
            if len(routes) < 8 or b'"ok"' not in await http_get(port, "/healthz"):
                return False
        return True

    async def purge(self) -> None:
        async def has_purged() -> bool:
            request = b"SUB reply 1\r\nPUB $JS.API.STREAM.PURGE.DOORBELL_V1 reply 0\r\n\r\n"
            reader, writer = await self.connect(0)
            writer.write(request)
            try:
                await asyncio.wait_for(reader.readuntil(b'"success":true'), 2)
            finally:
                writer.close()
            return True

        await until("the stream is purged", has_purged)

    async def connect(self, server: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        reader, writer = await asyncio.open_connection(HOST, self.ports[server])
        writer.write(b'CONNECT {"verbose":false}\r\n')
        return reader, writer


class Redis(Broker):
    def add_server(self, folder: Path, port: int, lines: Sequence[str], *flags: str) -> None:
        self.servers.append(Process(folder, "redis-server", "redis.conf", *flags))
        config = [f"bind {HOST}", f"port {port}", *lines]
        (folder / "redis.conf").write_text("\n".join(config) + "\n")

    async def purge(self) -> None:
        for port in self.ports:
            await redis(port, "FLUSHALL")


class RedisCluster(Redis):
    """Three masters, each with a replica."""

    def __init__(self, folder: Path) -> None:
        super().__init__(6)
        for index, port in enumerate(self.ports):
            route = Cable(reserve_port())
            self.routes.append([route])
            lines = ["cluster-enabled yes", "cluster-node-timeout 3000", *QUICK_REPLICAS]
            lines += [f"cluster-port {route.target}", f"cluster-announce-bus-port {route.port}"]
            self.add_server(folder / f"redis-{index}", port, lines)

    async def start(self) -> None:
        await super().start()

        async def has_started() -> bool:
            return all([await redis(port, "PING") == "PONG" for port in self.ports])

        await until("Redis listens", has_started)
        for index, slots in enumerate(["0 5000", "5001 11000", "11001 16383"]):
            await redis(self.ports[index], f"CLUSTER ADDSLOTSRANGE {slots}")
        for index, port in enumerate(self.ports):
            await redis(port, f"CLUSTER SET-CONFIG-EPOCH {index + 1}")
        for port in self.ports[1:]:
            await redis(port, f"CLUSTER MEET {HOST} {self.ports[0]} {self.routes[0][0].port}")

        async def has_replicas() -> bool:
            for master, replica in zip(self.ports[:3], self.ports[3:], strict=True):
                name = await redis(master, "CLUSTER MYID")
                if await redis(replica, f"CLUSTER REPLICATE {name}") != "OK":
                    return False
            return True

        await until("each master has a replica", has_replicas)

    def settings(self, gateway: int) -> dict[str, Any]:
        addresses = [f"{HOST}:{cable.port}" for cable in self.links[gateway]]
        return {"engine": {"type": "redis", "redis": {"cluster_address": addresses}}}

    async def is_whole(self) -> bool:
        for port in self.ports:
            nodes = await redis(port, "CLUSTER NODES")
            if (
                "cluster_state:ok" not in await redis(port, "CLUSTER INFO")
                or (nodes.count(" connected"), nodes.count("slave")) != (6, 3)
                or "fail" in nodes
                or "master_link_status:down" in await redis(port, "INFO replication")
            ):
                return False
        return True


class Sentinel(Redis):
    """A master, two replicas and three sentinels. All reach a server by that server's one cable."""

    def __init__(self, folder: Path) -> None:
        super().__init__(3)
        self.cables, self.sentinels = self.links[0], [reserve_port() for _ in range(3)]
        self.links = [[cable] for cable in self.cables]
        master = f"{HOST} {self.cables[0].port}"
        for index, cable in enumerate(self.cables):
            lines = [f"replica-announce-port {cable.port}", *QUICK_REPLICAS]
            lines += [f"replicaof {master}"] if index else []
            self.add_server(folder / f"redis-{index}", cable.target, lines)
        for index, port in enumerate(self.sentinels):
            lines = [f"sentinel monitor main {master} 2", "sentinel failover-timeout main 5000"]
            lines += ["sentinel down-after-milliseconds main 3000"]
            self.add_server(folder / f"sentinel-{index}", port, lines, "--sentinel")

    def settings(self, gateway: int) -> dict[str, Any]:
        addresses = [f"{HOST}:{port}" for port in self.sentinels]
        keys = {"sentinel_address": addresses, "sentinel_master_name": "main"}
        return {"engine": {"type": "redis", "redis": keys}}

    async def is_whole(self) -> bool:
        states = [await redis(port, "INFO replication") for port in self.ports]
        views = {await redis(port, "INFO sentinel") for port in self.sentinels}
        masters = {view.rpartition("name=main,")[2] for view in views}
        return (
            sum("master_link_status:up" in state for state in states) == 2
            and sum("connected_slaves:2" in state for state in states) == 1
            and len(masters) == 1
            and all(it in next(iter(masters)) for it in ["status=ok", "slaves=2", "sentinels=3"])
        )


QUICK_REPLICAS = ['save ""', "repl-diskless-sync-delay 0"]


async def redis(port: int, command: str) -> str:
    """The answer to a command, if it is a status, an error or a string."""
    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        writer.write(f"{command}\r\n".encode())
        line = await reader.readuntil(b"\r\n")
        text = await reader.readexactly(int(line[1:])) if line.startswith(b"$") else line[1:-2]
        return text.decode()
    finally:
        writer.close()


async def http_get(port: int, path: str) -> bytes:
    reader, writer = await asyncio.open_connection(HOST, port)
    writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    response = await reader.read()
    writer.close()
    return response.partition(b"\r\n\r\n")[2]
