"""cent, through every method of the open-source API, with real clients to act on."""

import os
import time

import cent
import centrifuge
from support import PORT, Case, sign, until

URL = f"http://127.0.0.1:{PORT}/api"


class Endings(centrifuge.ClientEventHandler):
    """The codes with which a client was told to reconnect, or to stay away."""

    def __init__(self) -> None:
        self.codes: list[int] = []

    async def on_connecting(self, ctx: centrifuge.ConnectingContext) -> None:
        self.codes.append(ctx.code)

    async def on_disconnected(self, ctx: centrifuge.DisconnectedContext) -> None:
        self.codes.append(ctx.code)


class Api(Case):
    async def asyncSetUp(self) -> None:
        self.api = cent.AsyncClient(URL, os.environ["API_KEY"])
        self.addAsyncCleanup(self.api.close)

    async def test_publish_is_idempotent_and_carries_tags(self) -> None:
        _, heard = await self.member("ann", "room:publish")
        request = cent.PublishRequest(
            channel="room:publish", data={"n": 1}, tags={"kind": "mail"}, idempotency_key="once"
        )
        first = await self.api.publish(request)
        self.assertEqual(first.offset, 1)
        self.assertEqual(await self.api.publish(request), first)
        await self.api.publish(cent.PublishRequest(channel="room:publish", data={"n": 2}))
        await until(lambda: len(heard.publications) >= 2)
        self.assertEqual([pub.data["n"] for pub in heard.publications], [1, 2])
        self.assertEqual(heard.publications[0].tags, {"kind": "mail"})

    async def test_broadcast_answers_for_each_channel(self) -> None:
        request = cent.BroadcastRequest(channels=["room:broadcast", "nowhere:x"], data={})
        good, bad = (await self.api.broadcast(request)).responses
        assert good.result and bad.error
        self.assertEqual((good.result.offset, bad.error.code), (1, 102))

    async def test_history_and_its_removal(self) -> None:
        channel = "room:history"
        for n in 1, 2, 3:
            top = await self.api.publish(cent.PublishRequest(channel=channel, data=n))
        since = cent.StreamPosition(offset=1, epoch=top.epoch)
        history = await self.api.history(cent.HistoryRequest(channel=channel, limit=9, since=since))
        self.assertEqual([(pub.offset, pub.data) for pub in history.publications], [(2, 2), (3, 3)])

        await self.api.history_remove(cent.HistoryRemoveRequest(channel=channel))
        history = await self.api.history(cent.HistoryRequest(channel=channel, limit=-1))
        self.assertEqual((history.publications, history.offset, history.epoch), ([], 3, top.epoch))

    async def test_presence_channels_and_info_count_clients(self) -> None:
        channel = "room:census"
        for user in "ann", "ann", "bob":
            await self.member(user, channel)
        clients = (await self.api.presence(cent.PresenceRequest(channel=channel))).presence
        self.assertCountEqual([info.user for info in clients.values()], ["ann", "ann", "bob"])
        stats = await self.api.presence_stats(cent.PresenceStatsRequest(channel=channel))
        self.assertEqual((stats.num_clients, stats.num_users), (3, 2))
        channels = (await self.api.channels(cent.ChannelsRequest(pattern="room:cen*"))).channels
        self.assertEqual({name: info.num_clients for name, info in channels.items()}, {channel: 3})
        [node] = (await self.api.info(cent.InfoRequest())).nodes
        self.assertGreaterEqual(node.num_clients, 3)

    async def test_subscribe_and_unsubscribe(self) -> None:
        channel = "room:moved"
        _, heard = await self.member("watcher", channel)
        await self.connect(token=sign(sub="moved"))
        await self.api.subscribe(cent.SubscribeRequest(user="moved", channel=channel))
        await until(lambda: "moved" in heard.joins)
        await self.api.unsubscribe(cent.UnsubscribeRequest(user="watcher", channel=channel))
        await until(lambda: heard.unsubscribes)
        self.assertEqual(heard.unsubscribes, [2000])

    async def test_disconnect_gives_its_code(self) -> None:
        endings = Endings()
        await self.connect(token=sign(sub="banned"), events=endings)
        disconnect = cent.Disconnect(code=4501, reason="banned")
        await self.api.disconnect(cent.DisconnectRequest(user="banned", disconnect=disconnect))
        await until(lambda: 4501 in endings.codes)

    async def test_refresh_extends_or_ends_a_connection(self) -> None:
        endings = Endings()
        client = await self.connect(token=sign(sub="brief"), events=endings)
        await self.api.refresh(cent.RefreshRequest(user="brief", expire_at=int(time.time()) + 600))
        await client.rpc("echo", {})
        self.assertNotIn(3005, endings.codes)
        await self.api.refresh(cent.RefreshRequest(user="brief", expired=True))
        await until(lambda: 3005 in endings.codes)

    async def test_batch_keeps_its_order(self) -> None:
        channel = "room:batch"
        requests = [
            cent.PublishRequest(channel=channel, data=1),
            cent.HistoryRemoveRequest(channel=channel),
            cent.PublishRequest(channel=channel, data=2),
            cent.HistoryRequest(channel=channel, limit=-1),
        ]
        *_, history = (await self.api.batch(cent.BatchRequest(requests=requests))).replies
        assert isinstance(history, cent.HistoryResult)
        self.assertEqual([(pub.offset, pub.data) for pub in history.publications], [(2, 2)])

    def test_errors_become_exceptions(self) -> None:
        request = cent.PublishRequest(channel="nowhere:x", data={})
        with (
            cent.Client(URL, os.environ["API_KEY"]) as api,
            self.assertRaises(cent.CentApiResponseError) as raised,
        ):
            api.publish(request)
        self.assertEqual(raised.exception.code, 102)
        with cent.Client(URL, "wrong") as api, self.assertRaises(cent.CentUnauthorizedError):
            api.publish(request)
