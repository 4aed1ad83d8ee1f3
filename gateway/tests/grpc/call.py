"""Makes one gRPC call with a client that protoc generates, and prints the outcome as JSON.

    call.py ADDRESS METHOD REQUEST_JSON [METADATA_NAME=VALUE ...]

Run it in the folder of api.proto.
"""

import json
import sys

import grpc
from google.protobuf import json_format


def main(address: str, method: str, request_json: str, *metadata: str) -> None:
    messages, services = grpc.protos_and_services("api.proto")
    request = json_format.Parse(request_json, getattr(messages, f"{method}Request")())
    pairs = [tuple(item.split("=", 1)) for item in metadata]
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        call = getattr(services.CentrifugoApiStub(channel), method)
        try:
            response = call(request, metadata=pairs, timeout=20)
        except grpc.RpcError as error:
            print(json.dumps({"status": error.code().name}))
        else:
            print(json_format.MessageToJson(response, preserving_proto_field_name=True))


if __name__ == "__main__":
    sys.path.append(".")  # Where protoc looks for the file.
    main(*sys.argv[1:])
