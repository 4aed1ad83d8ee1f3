"""Makes gRPC calls on one channel, with a client that protoc generates.

    call.py ADDRESS METHOD [METADATA_NAME=VALUE ...]

Each line of input is a request in JSON, and each line of output is its outcome. Run it in the
folder of api.proto.
"""

import json
import sys

import grpc
from google.protobuf import json_format


def main(address: str, method: str, *metadata: str) -> None:
    messages, services = grpc.protos_and_services("api.proto")
    pairs = [tuple(item.split("=", 1)) for item in metadata]
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        call = getattr(services.CentrifugoApiStub(channel), method)
        for line in sys.stdin:
            request = json_format.Parse(line, getattr(messages, f"{method}Request")())
            try:
                response = call(request, metadata=pairs, timeout=20)
                outcome = json_format.MessageToDict(response, preserving_proto_field_name=True)
            except grpc.RpcError as error:
                outcome = {"status": error.code().name}
            print(json.dumps(outcome), flush=True)


if __name__ == "__main__":
    sys.path.append(".")  # Where protoc looks for the file.
    main(*sys.argv[1:])
