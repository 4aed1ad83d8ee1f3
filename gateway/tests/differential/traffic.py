"""Clients that write every message by hand, and keep all that comes back."""

import json
from contextlib import ExitStack
from http.client import HTTPConnection
from typing import Any

import jwt
from backend import Backend
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

SECRET = "a secret that is long enough for every kind of HMAC that there is"
API_KEY = "api-key"
PATIENCE = 10


def token(claims: dict[str, Any]) -> str:
    # By way of JWS, so that the claims may be ones that the library would refuse.
    return jwt.PyJWS().encode(json.dumps(claims).encode(), SECRET)


class Server:
    def __init__(self, port: int, backend: Backend) -> None:
        self.port, self.backend, self.sockets = port, backend, ExitStack()

    def http(self, method: str, path: str, body: str = "", **headers: str) -> list[Any]:
        """The status, and the body if it is JSON."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body.encode(), named)
        response = connection.getresponse()
        if "json" not in response.getheader("content-type", ""):
            return [response.status]
        return [response.status, *map(json.loads, response.read().splitlines())]

    def api(self, method: str, request: Any) -> Any:
        body = request if isinstance(request, str) else json.dumps(request)
        status, *rest = self.http("POST", f"/api/{method}".rstrip("/"), body, x_api_key=API_KEY)
        return rest[0] if status == 200 and len(rest) == 1 else [status, *rest]

    def publish(self, channel: str, data: Any, **more: Any) -> Any:
        return self.api("publish", {"channel": channel, "data": data, **more})

    def client(self, user: str = "ann", **claims: Any) -> "Client":
        client = Client(self)
        client.greeting = client.call("connect", {"token": token({"sub": user, **claims})})
        return client


class Client:
    def __init__(self, server: Server, path: str = "websocket", **headers: str) -> None:
        url = f"ws://127.0.0.1:{server.port}/connection/{path}"
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        opening = connect(url, additional_headers=named, proxy=None, close_timeout=0)
        self.socket = server.sockets.enter_context(opening)
        self.unread: list[Any] = []
        self.greeting: list[Any] = []
        self.last_id = 0

    def read(self) -> Any:
        try:
            if not self.unread:
                self.unread = list(map(json.loads, self.socket.recv(PATIENCE).splitlines()))
            return self.unread.pop(0)
        except ConnectionClosed as closed:
            return {"close": closed.rcvd and [closed.rcvd.code, closed.rcvd.reason]}

    def send(self, text: str, last_id: int) -> list[Any]:
        """All that comes, up to the reply with that id or the end of the connection."""
        try:
            self.socket.send(text)
        except ConnectionClosed:
            last_id = -1
        heard = [self.read()]
        while heard[-1].get("id") != last_id and "close" not in heard[-1]:
            heard.append(self.read())
        return heard

    def call(self, method: str, request: Any) -> list[Any]:
        self.last_id += 1
        return self.send(json.dumps({"id": self.last_id, method: request}), self.last_id)

    def subscribe(self, channel: str, **more: Any) -> list[Any]:
        return self.call("subscribe", {"channel": channel, **more})

    def heard(self) -> list[Any]:
        """All that was on its way."""
        return [it for it in self.call("unsubscribe", {"channel": "none"}) if "id" not in it]


def comparable(value: Any) -> Any:
    """Hides what is random, or depends on the time or on the program's name."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if not isinstance(value, dict):
        return value
    shown: dict[str, Any] = {}
    for key, item in value.items():
        if key in ("client", "session", "node", "epoch") or (key == "version" and "ping" in value):
            shown[key] = bool(item)
        elif key == "ttl":
            shown[key] = round(item, -2)
        elif key == "presence" and "presence" not in item:
            shown[key] = sorted(map(comparable, item.values()), key=str)
        elif key == "channels" and isinstance(item, list):
            shown[key] = sorted(item)
        elif key != "cause":
            shown[key] = comparable(item)
    return shown
