"""A way to the gateway that can be cut, as a network is: with no close frame."""

import asyncio
import contextlib


class Relay:
    def __init__(self, gateway_port: int) -> None:
        self._gateway_port = gateway_port
        self._clients: list[asyncio.StreamWriter] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._mended = asyncio.Event()
        self._mended.set()

    async def listen(self) -> int:
        """Listens on a free loopback port, and returns it."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return int(self._server.sockets[0].getsockname()[1])

    async def close(self) -> None:
        """Stops listening, and ends every connection."""
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def cut(self) -> None:
        self._mended.clear()
        while self._clients:
            self._clients.pop().transport.abort()

    def mend(self) -> None:
        self._mended.set()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks.append(asyncio.create_task(self._serve(reader, writer)))

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._mended.wait()
        self._clients.append(writer)
        from_gateway, to_gateway = await asyncio.open_connection("127.0.0.1", self._gateway_port)
        await asyncio.gather(_copy(reader, to_gateway), _copy(from_gateway, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
            await writer.drain()
