"""centrifuge-python, in the encoding that ENCODING names."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Any

import centrifuge
from relay import Relay
from support import PATIENCE_SECONDS, PORT, Case, decode, encode, sign, until


def tokens(**claims: object) -> Callable[..., Awaitable[str]]:
    """Issues a token that soon expires, then lasting ones. `info` says which each is."""
    issues = itertools.count(1)

    async def get_token(*_channel: str) -> str:
        issue = next(issues)
        lifetime = 4 if issue == 1 else 600
        return sign(**claims, exp=int(time.time()) + lifetime, info={"issue": issue})

    return get_token


class Sdk(Case):
    async def test_publication_reaches_every_subscriber(self) -> None:
        ann, ann_heard = await self.member("ann", "room:publish")
        _, bob_heard = await self.member("bob", "room:publish")
        message = {"text": "héllo\n🔔"}
        await ann.publish(encode(message))
        await until(lambda: ann_heard.publications and bob_heard.publications)
        for heard in ann_heard, bob_heard:
            [pub] = heard.publications
            assert pub.info
            self.assertEqual((decode(pub.data), pub.offset, pub.info.user), (message, 1, "ann"))

    async def test_presence_join_and_leave(self) -> None:
        ann, heard = await self.member("ann", "room:presence")
        bob, _ = await self.member("bob", "room:presence")
        await until(lambda: len(heard.joins) == 2)
        self.assertEqual(heard.joins, ["ann", "bob"])
        clients = (await ann.presence()).clients
        self.assertCountEqual([info.user for info in clients.values()], ["ann", "bob"])

        await bob.unsubscribe()
        await until(lambda: heard.leaves)
        self.assertEqual(heard.leaves, ["bob"])
        stats = await ann.presence_stats()
        self.assertEqual((stats.num_clients, stats.num_users), (1, 1))

    async def test_history(self) -> None:
        ann, _ = await self.member("ann", "room:history")
        for n in 1, 2, 3:
            await ann.publish(encode({"n": n}))

        async def read(**options: Any) -> list[int]:
            return [decode(pub.data)["n"] for pub in (await ann.history(**options)).publications]

        top = await ann.history()
        self.assertEqual(top.offset, 3)
        self.assertEqual(await read(limit=-1), [1, 2, 3])
        self.assertEqual(await read(limit=2, reverse=True), [3, 2])
        since = centrifuge.StreamPosition(offset=1, epoch=top.epoch)
        self.assertEqual(await read(limit=10, since=since), [2, 3])

    async def test_both_kinds_of_token_are_refreshed_in_place(self) -> None:
        channel = "$room:refresh"
        client = await self.connect(get_token=tokens(sub="ann"))
        ann, heard = await self.subscribe(
            client, channel, get_token=tokens(sub="ann", channel=channel)
        )
        # A publication's author shows which tokens the gateway holds.
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                await ann.publish(encode({}))
                await until(lambda: heard.publications)
                info = heard.publications.pop().info
                assert info
                if decode(info.conn_info) == decode(info.chan_info) == {"issue": 2}:
                    break
                await asyncio.sleep(0.05)
        self.assertEqual(len(heard.subscribes), 1)

    async def test_rpc_gets_the_backends_result_or_error(self) -> None:
        client = await self.connect(token=sign(sub="ann"))
        result = await client.rpc("echo", encode({"n": 1}))
        self.assertEqual(decode(result.data), {"user": "ann", "data": {"n": 1}})
        with self.assertRaises(centrifuge.ReplyError) as raised:
            await client.rpc("other", encode({}))
        self.assertEqual(raised.exception.code, 1001)

    async def test_recovery_after_a_cut(self) -> None:
        relay = Relay(PORT)
        self.addAsyncCleanup(relay.close)
        ann, heard = await self.member("ann", "room:recovery", await relay.listen())
        bob, _ = await self.member("bob", "room:recovery")
        await bob.publish(encode({"n": 1}))
        await until(lambda: heard.publications)

        relay.cut()
        await until(lambda: ann.state == centrifuge.SubscriptionState.SUBSCRIBING)
        for n in 2, 3:
            await bob.publish(encode({"n": n}))
        relay.mend()
        await until(lambda: len(heard.subscribes) == 2)
        self.assertTrue(heard.subscribes[1].recovered)

        await bob.publish(encode({"n": 4}))
        await until(lambda: len(heard.publications) >= 4)
        self.assertEqual([decode(pub.data)["n"] for pub in heard.publications], [1, 2, 3, 4])
