"""Streams a delegation over gRPC.

pip install grpcio grpcio-tools
PYTHONPATH=proto python examples/grpc_client.py AGENT TEXT
"""

import os
import sys

import grpc

# These are compiled from proto/ as the script starts. A real project generates them once, with buf.
content_pb2 = grpc.protos("baton/v1/content.proto")
event_pb2 = grpc.protos("baton/v1/event.proto")
delegation_pb2, delegation_pb2_grpc = grpc.protos_and_services("baton/v1/delegation.proto")


def main(agent: str, text: str) -> None:
    with grpc.insecure_channel(os.environ.get("BATON_GATEWAY", "127.0.0.1:7410").removeprefix("http://")) as channel:
        gateway = delegation_pb2_grpc.DelegationServiceStub(channel)
        for event in gateway.StreamDelegate(delegation_pb2.DelegateRequest(agent=agent, text=text)):
            for activity in event.activities:
                if activity.HasField("tool_call"):
                    print(f"[calling {activity.tool_call.name}]")
                elif activity.text.channel != event_pb2.CHANNEL_THINKING and not activity.text.already_shown:
                    print(activity.text.text, end="", flush=True)
            if event.HasField("outcome") and not event.lane_id:
                outcome = event.outcome
                print(f"\n[{content_pb2.State.Name(outcome.state)}] {outcome.question}{outcome.error.message}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
