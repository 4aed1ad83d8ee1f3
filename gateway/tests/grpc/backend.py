"""A webhook backend over gRPC, which prints its port and then each call, as lines of JSON.

    backend.py ANSWERS [CERTIFICATE KEY]

ANSWERS maps each method to its response, or to the name of a status. With a certificate it speaks
TLS, and wants the same one of its clients. Run it in the folder of proxy.proto.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc
from google.protobuf import json_format


def main(answers_text: str, *files: str) -> None:
    messages, services = grpc.protos_and_services("proxy.proto")
    answers = json.loads(answers_text)

    def answer(method: str, request: Any, context: grpc.ServicerContext) -> Any:
        call = json_format.MessageToDict(request, preserving_proto_field_name=True)
        metadata = dict(context.invocation_metadata())
        seconds = round(context.time_remaining(), -1)
        print(json.dumps([method, call, metadata, seconds]), flush=True)
        if isinstance(answers[method], str):
            context.abort(grpc.StatusCode[answers[method]], "as scripted")
        return json_format.ParseDict(answers[method], getattr(messages, f"{method}Response")())

    methods = ["Connect", "Refresh", "Subscribe", "SubRefresh", "Publish", "RPC"]
    servicer = SimpleNamespace(**{method: partial(answer, method) for method in methods})
    server = grpc.server(ThreadPoolExecutor(1), compression=grpc.Compression.Gzip)
    services.add_CentrifugoProxyServicer_to_server(servicer, server)
    if files:
        certificate, key = (Path(file).read_bytes() for file in files)
        credentials = grpc.ssl_server_credentials([(key, certificate)], certificate, True)
        port = server.add_secure_port("127.0.0.1:0", credentials)
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    sys.path.append(".")  # Where protoc looks for the file.
    main(*sys.argv[1:])
