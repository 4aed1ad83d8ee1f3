"""The scripted traffic. Each scenario yields what it sees, under a name for each step."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any
from urllib.parse import quote

from backend import Backend
from servers import Settings
from traffic import API_KEY, Client, Server, token

Steps = Iterator[tuple[str, Any]]


@dataclass
class Scenario:
    settings: Settings
    steps: Callable[[Server], Steps]


def allow(*rights: str, to: str = "client") -> dict[str, bool]:
    return {f"allow_{right}_for_{to}": True for right in rights}


OPEN = allow("subscribe")
HISTORY = {"history_size": 4, "history_ttl": "300s"}
RECOVERY = OPEN | HISTORY | {"force_recovery": True}
FOSSIL = {"allowed_delta_types": ["fossil"]}
NAMESPACES: dict[str, dict[str, Any]] = {
    "closed": {},
    "open": OPEN | HISTORY | allow("publish", "presence", "history") | {"presence": True},
    "members": OPEN | HISTORY | allow("publish", "history", to="subscriber"),
    "anyone": OPEN | allow("subscribe", "publish", to="anonymous") | allow("publish"),
    "limited": {"allow_user_limited_channels": True},
    "digits": OPEN | {"channel_regex": "^[0-9]+$"},
    "room": OPEN | {"join_leave": True, "force_push_join_leave": True},
    "stream": RECOVERY,
    "asked": OPEN | HISTORY | {"allow_recovery": True, "allow_positioning": True},
    "historyless": OPEN | {"allow_recovery": True},
    "cache": RECOVERY | {"force_recovery_mode": "cache", "allow_tags_filter": True},
    "tagged": RECOVERY | {"allow_tags_filter": True},
    "delta": RECOVERY | FOSSIL | {"delta_publish": True, "allow_tags_filter": True},
    "flagged": RECOVERY | FOSSIL,
    "whole": OPEN | FOSSIL | {"delta_publish": True},
    "object": OPEN | {"publication_data_format": "json_object"},
}


def usual(_: Backend) -> dict[str, Any]:
    return {
        "channel.namespaces": [{"name": name, **keys} for name, keys in NAMESPACES.items()],
        "channel.without_namespace": OPEN,
        "uni_websocket.enabled": True,
    }


def tokens(server: Server) -> Steps:
    soon, past = int(time.time()) + 600, int(time.time()) - 600
    claims: dict[str, dict[str, Any]] = {
        "plain": {},
        "anonymous": {"sub": ""},
        "a number for sub": {"sub": 7},
        "exp": {"exp": soon},
        "exp as digits": {"exp": str(soon)},
        "expired": {"exp": past},
        "not yet valid": {"nbf": soon},
        "expire_at of zero": {"exp": soon, "expire_at": 0},
        "expire_at in the past": {"expire_at": past},
        "channels": {"channels": ["closed:a", "stream:a"]},
        "an unknown namespace": {"channels": ["no:a"]},
        "subs": {"channels": ["closed:b"], "subs": {"closed:a": {"data": [1]}, "open:a": None}},
        "subs with expire_at": {"subs": {"closed:a": {"expire_at": soon}}},
        "an override": {"subs": {"open:a": {"override": {"force_recovery": {"value": True}}}}},
        "a channel": {"channel": "open:a"},
        "bad base64": {"b64info": "!"},
    }
    for name, more in claims.items():
        text = token({"sub": "ann", **more})
        yield f"connect, {name}", Client(server).call("connect", {"token": text})
        yield f"refresh, {name}", server.client(exp=soon).call("refresh", {"token": text})
        text = token({"sub": "ann", "channel": "$closed:a", **more})
        yield f"subscribe, {name}", server.client().subscribe("$closed:a", token=text)
        client, first = server.client(), token({"sub": "ann", "channel": "$closed:a", "exp": soon})
        client.subscribe("$closed:a", token=first)
        request = {"channel": "$closed:a", "token": text}
        yield f"sub_refresh, {name}", client.call("sub_refresh", request)
    for name, text in {"none": "", "junk": "a.b.c", "a line end": token({}) + "\n"}.items():
        yield f"connect, {name}", Client(server).call("connect", {"token": text})


def framing(server: Server) -> Steps:
    one, two = (json.dumps({"id": n, "subscribe": {"channel": f"a{n}"}}) for n in (8, 9))
    messages = {
        "two lines": f"{one}\n{two}\n",
        "a blank line": f"\n{two}",
        "not JSON": "{",
        "a list": f"[{two}]",
        "no request": '{"id":9}',
        "a second connect": '{"id":9,"connect":{}}',
        "a pong that is not due": "{}",
        "an empty channel": '{"id":9,"subscribe":{}}',
        "unknown members": '{"id":9,"x":1,"subscribe":{"channel":"a","y":null,"token":null}}',
        "send": '{"send":{"data":1}}',
        "rpc": '{"id":9,"rpc":{"method":"a"}}',
        "another kind of delta": '{"id":9,"subscribe":{"channel":"a","delta":"x"}}',
        "a map": '{"id":9,"subscribe":{"channel":"a","type":1}}',
        "a shared poll": '{"id":9,"subscribe":{"channel":"a","type":4}}',
        "too large": " " * 70_000,
        "a bad line after a good one": f"{one}\n{{",
        "two commands on one line": f"{one}{one}\n{two}",
    }
    for name, message in messages.items():
        yield name, server.client().send(message, 9)
    yield "before connecting", Client(server).send(two, 9)
    request = quote(json.dumps({"token": token({"sub": "ann"}), "subs": {"stream:u": {}}}))
    client = Client(server, f"uni_websocket?cf_connect={request}")
    yield "unidirectional greeting", client.read()
    server.publish("stream:u", 1, tags={"a": "b"})
    server.api("disconnect", {"user": "ann"})
    yield "unidirectional pushes", [client.read(), client.read(), client.read()]


def permissions(server: Server) -> Steps:
    names = ["closed:a", "open:a", "members:a", "anyone:a", "no:a", "$open:a", "digits:1"]
    names += ["digits:a", "limited:#ann,bob", "limited:#bob", "é", ":a", "#general", "a" * 256]
    for user, name in product(["ann", ""], names):
        client, title = server.client(user), f"{name[:20]} for {user or 'anonymous'}"
        channel = {"channel": name}
        for when in ("before", "after"):
            yield f"{title}, publish {when}", client.call("publish", channel | {"data": {}})[-1]
            yield f"{title}, history {when}", client.call("history", channel)[-1]
            yield (
                f"{title}, all history {when}",
                client.call("history", channel | {"limit": -1})[-1],
            )
            yield f"{title}, stats {when}", client.call("presence_stats", channel)[-1]
            yield f"{title}, subscribe {when}", client.subscribe(name)[-1]
        client.call("unsubscribe", channel)


def api(server: Server) -> Steps:
    client = server.client(info={"name": "Ann"})
    for channel in ("open:a", "open:ab", "open:b", "open:c/d"):
        client.subscribe(channel)
    a = {"channel": "open:a"}
    calls: list[tuple[str, Any]] = [
        ("publish", a | {"data": {"n": 1}, "tags": {"k": "v", "empty": None}}),
        ("publish", a | {"b64data": "WzEs\nMl0=", "skip_history": True}),
        ("publish", a | {"data": 2, "idempotency_key": "k"}),
        ("publish", a | {"data": 3, "idempotency_key": "k"}),
        ("publish", {"channel": "open:b", "data": 4, "version": 5}),
        ("publish", {"channel": "open:b", "data": 5, "version": 4}),
        ("history", {"channel": "open:b", "limit": 1}),
        ("publish", a | {"data": 5}),
        ("publish", a | {"data": 6}),
        *(("publish", {"channel": "stream:v", "data": n, "version": n}) for n in (5, 0, 3)),
        ("publish", {"Channel": "open:a", "DATA": None, "tags": None}),
        ("publish", a),
        ("publish", a | {"b64data": "!"}),
        ("publish", {"channel": "no:a", "data": 1}),
        ("publish", {"channel": "object:a", "data": 1}),
        ("publish", {"channel": "closed:binary", "b64data": "/w=="}),
        ("publish", "{"),
        ("broadcast", {"channels": ["open:b", "no:a", ""], "data": 1}),
        ("broadcast", {"channels": [], "data": 1}),
        ("broadcast", {"channels": ["open:b"], "b64data": "!"}),
        ("history", a),
        ("history", a | {"limit": -1}),
        ("history", a | {"limit": 2, "reverse": True}),
        ("history", a | {"limit": 9, "since": {"offset": 4}}),
        ("history", a | {"limit": 9, "since": {"offset": 1, "epoch": "other"}}),
        ("history", a | {"limit": 9, "since": {"offset": 0}, "reverse": True}),
        ("history", {"channel": "closed:a"}),
        ("history_remove", a),
        ("history", a | {"limit": 9}),
        ("presence", a),
        ("presence", {"channel": "open:empty"}),
        ("presence_stats", a),
        ("presence_stats", {"channel": "closed:a"}),
        *(("channels", {"pattern": f"open:{it}"}) for it in ["*", "?", "{a,b}", "[ab]", "[!b]"]),
        ("channels", {"pattern": "open:[a"}),
        ("batch", {"commands": []}),
        ("batch", {"commands": [{"publish": a | {"data": 8}, "info": None}, {}, {"history": a}]}),
        ("", {"id": 1, "method": "PUBLISH", "params": a | {"data": 9}}),
        ("", '{"method":6,"params":{"channel":"open:a"}}{"method":99}'),
        ("", {"method": "nothing"}),
        ("nothing", {}),
        ("subscribe", {"user": "ann", "channel": "stream:s", "data": 1}),
        ("subscribe", {"user": "ann", "channel": "stream:s"}),
        ("unsubscribe", {"user": "ann", "channel": "stream:s"}),
        ("unsubscribe", {"user": "ann", "channel": "never"}),
        ("unsubscribe", {"user": "", "channel": "a"}),
        ("refresh", {"user": "ann"}),
        ("disconnect", {"user": "ann", "client": "another"}),
        ("disconnect", {"user": "ann", "disconnect": {"code": 4501, "reason": "bye"}}),
    ]
    for number, (method, request) in enumerate(calls):
        answer = server.api(method, request)
        heard = [client.read()] if "bye" in str(request) else client.heard()
        yield f"{method} {json.dumps(request)} ({number})", [answer, heard]
    body = json.dumps({"channel": "no:a", "data": 1})
    post = partial(server.http, "POST")
    yield "no key", post("/api/publish", body)
    yield "a key in the query", post(f"/api/publish?api_key={API_KEY}", body)
    headers = {"authorization": f"APIKEY {API_KEY}", "x_centrifugo_error_mode": "transport"}
    yield "errors by status", post("/api/publish", body, **headers)
    yield "GET", server.http("GET", "/api/info", x_api_key=API_KEY)
    yield "health", server.http("GET", "/health")


def recovery(server: Server) -> Steps:
    for namespace in ("stream", "cache", "asked", "open", "historyless"):
        channel, client = f"{namespace}:r", server.client()
        yield f"{namespace}, empty", client.subscribe(channel, recoverable=True)
        for n in range(6):
            epoch = server.publish(channel, n)["result"].get("epoch", "")
        yield f"{namespace}, live", client.heard()
        for offset, is_known, flag in product([0, 2, 5, 6, 7], [True, False], [0, 2]):
            position = {"offset": offset, "epoch": epoch if is_known else "other", "flag": flag}
            reply = server.client().subscribe(channel, recoverable=True, recover=True, **position)
            yield f"{namespace}, from {offset}, {is_known}, flag {flag}", reply
    ann, bob = server.client(), server.client("bob", info=1)
    yield "own join", [ann.subscribe("room:a"), ann.read()]
    yield "join", [bob.subscribe("room:a"), bob.read(), ann.read()]
    yield "leave", [bob.call("unsubscribe", {"channel": "room:a"}), ann.read()]


def filters(server: Server) -> Steps:
    values = ["5", "+5", "5.0", "-7.25", "1e3", ".5", "9" * 45, "abc", "ABC", "bc", ""]
    leaf = {"key": "k", "cmp": "eq", "val": "5"}
    trees: list[Any] = [
        {"key": "k", "cmp": cmp, "val": val}
        for cmp in ["eq", "neq", "sw", "ew", "ct", "gt", "gte", "lt", "lte", "in", "ex", "x"]
        for val in ["5", "-7.250", "bc", ""]
    ]
    trees += [
        {"key": key, "cmp": cmp, "vals": vals}
        for key, cmp, vals in product(["k", ""], ["in", "nin", "nex", "eq"], [["abc", ""], []])
    ]
    trees += [
        {"op": op, "nodes": nodes}
        for op in ["and", "or", "not", "xor"]
        for nodes in [[], [leaf], [leaf, {"key": "k", "cmp": "ct", "val": "b"}], [{}]]
    ]
    trees += [None, {}, leaf | {"val": 5}, leaf | {"nodes": [{}]}]
    trees += [leaf | {"op": "not", "nodes": [leaf]}]
    for number, tree in enumerate(trees):
        channel, client = f"tagged:{number}", server.client()
        reply = client.subscribe(channel, tf=tree)
        tagged = [{"channel": channel, "data": 0, "tags": {"k": it}} for it in values]
        publishes = [*tagged, {"channel": channel, "data": 0}]
        server.api("batch", {"commands": [{"publish": it} for it in publishes]})
        offsets = [it.get("push", {}).get("pub", {}).get("offset") for it in client.heard()]
        yield json.dumps(tree), [reply, offsets]
    for channel in ("stream:f", "closed:f"):
        yield f"in {channel}", server.client().subscribe(channel, tf=leaf)
    for channel in ("tagged:r", "cache:f"):
        for value in "5656":
            epoch = server.publish(channel, 0, tags={"k": value})["result"]["epoch"]
        for offset, val in product([0, 3, 4], "567"):
            position = {"recover": True, "offset": offset, "epoch": epoch}
            reply = server.client().subscribe(channel, tf=leaf | {"val": val}, **position)
            yield f"{channel} from {offset} for {val}", reply
    deep: dict[str, Any] = leaf
    for _ in range(20):
        deep = {"op": "not", "nodes": [deep]}
    yield "20 levels", server.client().subscribe("tagged:deep", tf=deep)


def deltas(server: Server) -> Steps:
    def payload(n: int) -> dict[str, Any]:
        return {"text": " ".join(map(str, range(60))), "n": n}

    def forms(value: Any) -> Any:
        """Any encoder will do, so a patch is compared by its first and last parts alone."""
        if isinstance(value, dict) and value.get("delta") and "data" in value:
            return value | {"data": [value["data"].split("\n")[0], value["data"][-6:]]}
        if isinstance(value, dict):
            return {key: forms(item) for key, item in value.items()}
        return list(map(forms, value)) if isinstance(value, list) else value

    for namespace in ("delta", "flagged", "whole", "stream"):
        channel, client, plain = f"{namespace}:d", server.client(), server.client()
        yield f"{namespace}, offer", client.subscribe(channel, delta="fossil")
        plain.subscribe(channel)
        steps: dict[str, tuple[Any, dict[str, bool]]] = {
            "first": (payload(1), {}),
            "second": (payload(2), {}),
            "asked for": (payload(3), {"delta": True}),
            "short": (4, {"delta": True}),
            "long again": (payload(5), {"delta": True}),
            "not stored": (payload(6), {"delta": True, "skip_history": True}),
            "after one that was not stored": (payload(7), {"delta": True}),
        }
        for name, (data, more) in steps.items():
            epoch = server.publish(channel, data, **more)["result"].get("epoch", "")
            yield f"{namespace}, {name}", forms([client.heard(), plain.heard()])
        for offset in (2, 7):
            position = {"delta": "fossil", "recover": True, "offset": offset, "epoch": epoch}
            client, title = server.client(), "empty recovery" if offset == 7 else "recovery"
            yield f"{namespace}, {title}", forms(client.subscribe(channel, **position))
            server.publish(channel, payload(8), delta=True)
            yield f"{namespace}, live after {title}", forms(client.heard())
    request = {"token": token({"sub": "ann"}), "subs": {"delta:c": {"delta": "fossil"}}}
    yield "on connect", Client(server).call("connect", request)
    leaf = {"key": "k", "cmp": "ex"}
    yield "with a filter", server.client().subscribe("delta:f", delta="fossil", tf=leaf)


def with_webhooks(backend: Backend, is_grpc: bool) -> dict[str, Any]:
    endpoint = f"http://127.0.0.1:{backend.http.server_port}/hook"
    hook = {
        "endpoint": f"grpc://127.0.0.1:{backend.grpc_port}" if is_grpc else endpoint,
        "timeout": "5s",
        "http_headers": ["X-Real"],
        "emulated_headers": ["X-Emulated"],
        "include_connection_meta": True,
        "http": {"static_headers": {"X-Static": "a"}},
        "grpc": {"static_metadata": {"x-static": "a"}, "compression": True}
        | {"credentials_key": "x-secret", "credentials_value": "b"},
    }
    switches = {f"{kind}_proxy_enabled": True for kind in ("subscribe", "publish")}
    return {
        "client.proxy.connect": hook | {"enabled": True},
        "channel.proxy.subscribe": hook | {"binary_encoding": True},
        "channel.proxy.publish": hook,
        "channel.without_namespace": HISTORY | switches | {"allow_tags_filter": True},
        "rpc.proxy": hook,
        "rpc.without_namespace.proxy_enabled": True,
    }


def webhooks(server: Server, is_grpc: bool) -> Steps:
    backend, soon = server.backend, int(time.time()) + 600
    recovers = {"override": {"force_recovery": {"value": True}}}
    results: dict[str, dict[str, Any]] = {
        "connect": {"user": "bob", "data": [1], "expire_at": soon, "channels": ["a"]}
        | {"subs": {"b": {"b64data": "Mg==", **recovers}}},
        "subscribe": {"data": [1], "info": 2, "expire_at": soon, **recovers},
        "publish": {"data": [2], "tags": {"k": "v"}, "skip_history": True, "version": 3},
        "rpc": {"b64data": "WzNd"},
    }
    for method, result in results.items():
        answers: dict[str, Any] = {
            "a result": {"result": result},
            "an empty result": {"result": {}},
            "nothing": {},
            "an error": {"error": {"code": 403, "message": "no", "temporary": True}},
            "a disconnect": {"disconnect": {"code": 4501, "reason": "bye"}, "result": {}},
            "a failure": 500,
        }
        if not is_grpc:
            answers |= {"capitals": {"Error": {"Code": 403, "Message": "no"}}}
            answers |= {f"status {status}": status for status in (302, 307, 308, 403)}
        for name, answer in answers.items():
            client = Client(server, x_real="c")
            hello = {"name": "n", "version": "1", "headers": {"X-Emulated": "d"}, "data": [0]}
            request: dict[str, Any] = hello | {"subs": {"asked": {}}}
            if method != "connect":
                backend.answer = {"result": {"user": "ann", "meta": {"m": 1}, "channels": [name]}}
                client.call("connect", hello)
                channel = name if method == "publish" else "other"
                request = {"channel": channel, "method": "m", "data": [0]}
            backend.answer, _ = answer, backend.take_calls()
            heard = client.call(method, request)
            heard += client.heard() if method == "publish" and "close" not in heard[-1] else []
            yield (
                f"{method}, {name}",
                [sorted(heard, key=lambda it: "id" in it), backend.take_calls()],
            )
    client, backend.answer = server.client(), {}
    yield "a filter", client.subscribe("f", tf={"key": "k", "cmp": "ex"})


def unusual(_: Backend) -> dict[str, Any]:
    return {
        "client.pong_timeout": "-1s",
        "client.channel_limit": -1,
        "client.concurrency": 4,
        "client.allowed_origins": ["https://{app,www}?.example"],
        "client.user_id_http_header": "X-User",
        "client.subscribe_to_user_personal_channel.enabled": True,
        "client.subscribe_to_user_personal_channel.personal_channel_namespace": "personal",
        "channel.namespaces": [{"name": "personal"}],
        "channel.without_namespace": OPEN,
        "init.enabled": True,
        "health": {"enabled": True, "handler_prefix": "/alive"},
    }


def keys(server: Server) -> Steps:
    client = server.client()
    yield "no pongs", client.greeting
    yield "many channels", [client.subscribe(f"c{n}") for n in range(140)][-1]
    yield "#general", client.subscribe("#general")
    yield "a user from a header", Client(server, x_user="bob").call("connect", {})
    for path in ("/connection/init", "/alive", "/health"):
        yield path, server.http("GET", path)
    upgrade = {"connection": "upgrade", "upgrade": "websocket", "sec_websocket_version": "13"}
    upgrade["sec_websocket_key"] = "AAAAAAAAAAAAAAAAAAAAAA=="
    for origin in ("https://www2.example", "https://www.example", "https://dev2.example"):
        yield origin, server.http("GET", "/connection/websocket", origin=origin, **upgrade)[0]


SCENARIOS = {
    steps.__name__: Scenario(usual, steps)
    for steps in (tokens, framing, permissions, api, recovery, filters, deltas)
} | {
    name: Scenario(partial(with_webhooks, is_grpc=is_grpc), partial(webhooks, is_grpc=is_grpc))
    for name, is_grpc in [("http", False), ("grpc", True)]
}
SCENARIOS["keys"] = Scenario(unusual, keys)
