"""The things that can be broken: processes, and the cables between them."""

import asyncio
import os
import signal
import socket
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

HOST = "127.0.0.1"
PATIENCE = 240
_reservations: list[socket.socket] = []


def reserve_port() -> int:
    """A port that stays ours while its server is down, since it is bound and does not listen."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((HOST, 0))
    _reservations.append(reservation)
    return int(reservation.getsockname()[1])


async def until(what: str, holds: Callable[[], Awaitable[bool]]) -> None:
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(OSError, EOFError):
            if await holds():
                return
        await asyncio.sleep(0.1)
    raise TimeoutError(f"waited in vain until {what}")


async def rest(seconds: float) -> None:
    """Sleeps, and for longer while the harness is short of CPU.

    The cables run in this process. If it falls behind, the gateways' calls to one another time out,
    so its publishers have to ease off.
    """
    start = time.monotonic()
    for _ in range(3):
        await asyncio.sleep(0)
    await asyncio.sleep(seconds + min(50 * (time.monotonic() - start), 5))


class Process:
    """A program with a folder of its own, which has its log.

    It leads a process group, so that signals also reach what replaces it in an upgrade.
    """

    def __init__(self, folder: Path, *command: str | Path) -> None:
        folder.mkdir()
        self.folder, self.command = folder, command
        self.child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with open(self.folder / "log", "a") as log:
            self.child = subprocess.Popen(
                self.command, cwd=self.folder, stdout=log, stderr=log, process_group=0
            )

    def signal(self, number: signal.Signals) -> None:
        if self.child:
            with suppress(ProcessLookupError):
                os.killpg(self.child.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        if self.child:
            self.child.wait()
        self.child = None


class Cable:
    """A TCP proxy that can hold back all that it carries, and then deliver it or lose it."""

    def __init__(self, target: int) -> None:
        self.port, self.target = reserve_port(), target
        self.is_open = asyncio.Event()
        self.is_open.set()
        self.ends: set[asyncio.StreamWriter] = set()

    async def plug_in(self) -> None:
        self.server = await asyncio.start_server(self.carry, HOST, self.port)

    def hold(self) -> None:
        self.is_open.clear()

    def release(self, loses: bool) -> None:
        if loses:
            for end in self.ends:
                end.transport.abort()
        self.is_open.set()

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = {writer}
        with suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(HOST, self.target)
            ends.add(far_writer)
            self.ends |= ends
            await asyncio.gather(self.copy(reader, far_writer), self.copy(far_reader, writer))
        self.ends -= ends
        for end in ends:
            end.close()

    async def copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                await self.is_open.wait()
                if writer.is_closing():
                    return
                writer.write(data)
                await writer.drain()
        await self.is_open.wait()
        writer.close()
