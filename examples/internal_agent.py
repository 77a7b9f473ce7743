"""An internal agent. With grpcio-tools installed: PYTHONPATH=proto python examples/internal_agent.py 50051"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from typing import Any

import grpc

pb, rpc = grpc.protos_and_services("baton/v1/internal_agent.proto")


class Weather:
    async def Run(self, request: Any, context: Any) -> AsyncIterator[Any]:
        if not request.history and " in " not in request.text:
            yield pb.RunResponse(question="Which city?")
            return
        city = request.text.split(" in ")[-1].strip("?")
        yield pb.RunResponse(tool_call={"id": "1", "name": "forecast", "arguments": json.dumps({"city": city})})
        yield pb.RunResponse(tool_result={"id": "1", "name": "forecast", "result": json.dumps({"celsius": 21})})
        for token in ("It is ", "21 °C ", f"in {city}."):
            yield pb.RunResponse(text=token)


async def main(port: str) -> None:
    server = grpc.aio.server()
    rpc.add_InternalAgentServicer_to_server(Weather(), server)
    bound = server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    print("listening", bound, flush=True)
    await server.wait_for_termination()


asyncio.run(main(sys.argv[1]))
