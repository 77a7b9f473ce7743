"""Uses a gateway from stock grpcio, and fails if anything is amiss: grpc_client.py ADDRESS

The gateway has a scenario agent named `agent`.
"""

import sys

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_status import rpc_status

content = grpc.protos("baton/v1/content.proto")
events = grpc.protos("baton/v1/event.proto")
messages, services = grpc.protos_and_services("baton/v1/delegation.proto")
channel = grpc.insecure_channel(sys.argv[1], compression=grpc.Compression.Gzip)
baton = services.DelegationServiceStub(channel)


def failure_of(call) -> grpc.RpcError:
    try:
        call()
    except grpc.RpcError as error:
        return error
    raise AssertionError("the call did not fail")


stream = list(baton.StreamDelegate(messages.DelegateRequest(agent="agent", text="tokens 3")))
assert [event.sequence for event in stream] == list(range(1, len(stream) + 1)), stream
answer = [it.text.text for event in stream for it in event.activities if it.text.channel == events.CHANNEL_ANSWER]
assert answer == ["t0 ", "t1 ", "t2 "], answer
assert stream[-1].outcome.state == content.STATE_COMPLETED, stream[-1]

# grpcio compresses a message only if that makes it smaller.
long_text = "again " * 5000 + "and again"
assert baton.Delegate(messages.DelegateRequest(agent="agent", text=long_text)).outcome.text == f"echo: {long_text}"

unknown = failure_of(lambda: baton.Delegate(messages.DelegateRequest(agent="nobody", text="hi")))
info = ErrorInfo()
assert rpc_status.from_call(unknown).details[0].Unpack(info)
assert (unknown.code(), info.reason) == (grpc.StatusCode.NOT_FOUND, "UNKNOWN_AGENT"), unknown

late = failure_of(lambda: baton.Delegate(messages.DelegateRequest(agent="agent", text="slow 600"), timeout=0.5))
assert late.code() == grpc.StatusCode.DEADLINE_EXCEEDED, late

for service in ("", "baton.v1.DelegationService"):
    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
    assert health.status == health_pb2.HealthCheckResponse.SERVING, health

reflection = ProtoReflectionDescriptorDatabase(channel)
assert {"baton.v1.DelegationService", "baton.v1.AgentService"} <= set(reflection.get_services())
assert "StreamDelegate" in DescriptorPool(reflection).FindServiceByName("baton.v1.DelegationService").methods_by_name
