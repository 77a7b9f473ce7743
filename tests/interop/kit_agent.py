"""The internal agent that A2A's compatibility kit needs behind Baton: kit_agent.py [PORT]

The kit says what it wants in the prefix of a message's id. See docs/contributing/compatibility-kit.md.
"""

import asyncio
import os
import sys

import grpc

pb, rpc = grpc.protos_and_services("baton/v1/internal_agent.proto")

FILE = {"filename": "output.txt", "media_type": "text/plain"}


def artifact(part, **chunking):
    return {"artifact": {"artifact_id": "output", "parts": [part]}, **chunking}


# The first prefix that matches wins.
SCENARIOS = {
    "tck-artifact-text": [artifact({"text": "Generated text content"})],
    "tck-artifact-file-url": [artifact({"url": "https://example.com/output.txt", **FILE})],
    "tck-artifact-file": [artifact({"raw": b"tck", **FILE})],
    "tck-artifact-data": [artifact({"data": '{"key": "value", "count": 42}'})],
    "tck-message-response": [{"reply": "Direct message response"}],
    "tck-input-required": [{"question": "What next?"}],
    "tck-reject-task": [{"rejection": "rejected"}],
    "tck-stream-artifact-text": [artifact({"text": "Streamed text content"})],
    "tck-stream-artifact-file": [artifact({"raw": b"tck", **FILE})],
    "tck-stream-artifact-chunked": [
        artifact({"text": "chunk-1 "}, more=True),
        artifact({"text": "chunk-2"}, append=True),
    ],
    "tck-": [{"text": "Hello from TCK"}],
    "test-resubscribe-message-id": [{"text": "Still here."}],
    # The 0.3 kit cancels and continues the tasks that it starts, so they must stay open.
    "": [{"text": "Hello."}, {"question": "Anything else?"}],
}


class Kit:
    async def Run(self, request, context):
        message_id = request.message.message_id
        if message_id.startswith("test-resubscribe-message-id"):
            await asyncio.sleep(2 * float(os.environ.get("TCK_STREAMING_TIMEOUT", "2")))
        for step in next(steps for prefix, steps in SCENARIOS.items() if message_id.startswith(prefix)):
            yield pb.RunResponse(**step)


async def main(port="0"):
    server = grpc.aio.server()
    rpc.add_InternalAgentServicer_to_server(Kit(), server)
    bound = server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    print("listening", bound, flush=True)
    await server.wait_for_termination()


asyncio.run(main(*sys.argv[1:]))
