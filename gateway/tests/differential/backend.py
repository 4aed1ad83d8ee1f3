"""A backend that records each webhook call and gives a set answer, over HTTP and over gRPC."""

import base64
import gzip
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import grpc
from google.protobuf import json_format

METHODS = ["Connect", "Refresh", "Subscribe", "SubRefresh", "Publish", "RPC"]
SHOWN_HEADERS = ["x-static", "x-real", "x-emulated", "x-secret"]


class Backend:
    """`answer` is a response as JSON, or else a number that stands for an HTTP status."""

    def __init__(self, protos: Path) -> None:
        self.answer: Any = {}
        self.calls: list[dict[str, Any]] = []
        self.http = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, self))
        self.grpc = grpc.server(ThreadPoolExecutor(4))
        self.grpc_port = self.grpc.add_insecure_port("127.0.0.1:0")
        sys.path.append(str(protos))
        messages: Any = grpc.protos("proxy.proto")
        for name in METHODS:
            request, response = (getattr(messages, name + end) for end in ("Request", "Response"))
            handler: Any = grpc.unary_unary_rpc_method_handler(
                partial(self.answer_grpc, response), request.FromString, response.SerializeToString
            )
            service = "centrifugal.centrifugo.proxy.CentrifugoProxy"
            handlers = grpc.method_handlers_generic_handler(service, {name: handler})
            self.grpc.add_generic_rpc_handlers([handlers])

    def __enter__(self) -> Self:
        threading.Thread(target=self.http.serve_forever, daemon=True).start()
        self.grpc.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.http.shutdown()
        self.grpc.stop(0)

    def take_calls(self) -> list[dict[str, Any]]:
        calls, self.calls = self.calls, []
        return calls

    def answer_grpc(self, response: Any, request: Any, context: grpc.ServicerContext) -> Any:
        headers = {key: it for key, it in context.invocation_metadata() if key in SHOWN_HEADERS}
        body = json_format.MessageToDict(request, preserving_proto_field_name=True)
        self.calls.append({"body": body, "headers": headers})
        if isinstance(self.answer, int):
            context.abort(grpc.StatusCode.INTERNAL, "no")
        return json_format.ParseDict(with_bytes(self.answer), response())


class Handler(BaseHTTPRequestHandler):
    def __init__(self, backend: Backend, *arguments: Any) -> None:
        self.backend = backend
        super().__init__(*arguments)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name: self.headers[name] for name in SHOWN_HEADERS if name in self.headers}
        self.backend.calls.append({"path": self.path, "body": body, "headers": headers})
        answer = {"result": {"user": "moved"}} if self.path == "/moved" else self.backend.answer
        data = gzip.compress(json.dumps(answer).encode())
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header("location", "/moved")
        self.send_header("content-encoding", "gzip")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self) -> None:
        self.send_error(405)

    def log_message(self, *_: Any) -> None:
        pass


def with_bytes(value: Any) -> Any:
    """Writes payloads as Protobuf's JSON form has bytes."""
    if not isinstance(value, dict):
        return value
    return {
        key: base64.b64encode(json.dumps(item, separators=(",", ":")).encode()).decode()
        if key in ("data", "info", "meta")
        else with_bytes(item)
        for key, item in value.items()
    }
