"""An a2a-sdk 1.x agent with a signed card, a tenant, an extended card and a token: python_guarded.py BINDING FOLDER

It writes its public key to FOLDER as key.pem and keys.json, and answers with what it was told about the request.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

import grpc
from a2a import helpers
from a2a.server.agent_execution import RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from jwt.algorithms import ECAlgorithm
from python_1x import Agent, serve_on
from serving import PORT
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse

AUTHORIZATION = "Bearer right-token"


class Reporter(Agent):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        seen = {"tenant": context.tenant, "extensions": sorted(context.requested_extensions)}
        await event_queue.enqueue_event(helpers.new_text_message(json.dumps(seen)))


class GrpcGuard(grpc.aio.ServerInterceptor):
    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        async def refuse(_: Any, context: Any) -> None:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "no valid token")

        if dict(details.invocation_metadata).get("authorization") == AUTHORIZATION:
            return await continuation(details)
        return grpc.unary_unary_rpc_method_handler(refuse)


def http_guard(app: Any) -> Any:
    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        public = scope["type"] != "http" or scope["path"].startswith("/.well-known/")
        allowed = public or dict(scope["headers"]).get(b"authorization") == AUTHORIZATION.encode()
        await (app if allowed else PlainTextResponse("no valid token", 401))(scope, receive, send)

    return guarded


def card_with(skill: str, url: str, binding: str) -> AgentCard:
    return AgentCard(
        name="guarded",
        description="Reports what it is told. Zoë signs it.",
        version="1",
        # With a 0.3 interface, the SDK adds that version's fields to the card after signing it.
        supported_interfaces=[
            {"url": url, "protocol_binding": binding, "protocol_version": version, "tenant": "acme"}
            for version in ("1.0", "0.3")
        ],
        capabilities={
            "streaming": True,
            "push_notifications": False,
            "extended_agent_card": True,
            "extensions": [{"uri": "urn:baton:a2a:lanes:v1"}, {"uri": "urn:unasked", "params": {"n": 1, "s": ""}}],
        },
        security_schemes={"token": {"http_auth_security_scheme": {"scheme": "Bearer"}}},
        security_requirements=[{"schemes": {"token": {}}}],
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[{"id": skill, "name": skill, "description": skill, "tags": ["test"]}],
    )


async def main(binding: str, folder: Path) -> None:
    key = ec.generate_private_key(ec.SECP256R1())
    (folder / "key.pem").write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    (folder / "keys.json").write_text(json.dumps({"keys": [ECAlgorithm.to_jwk(key.public_key(), as_dict=True)]}))
    sign = create_agent_card_signer(key, {"alg": "ES256", "kid": "one", "typ": "JOSE"})

    url, server = f"http://127.0.0.1:{PORT}/", None
    if binding == "GRPC":
        server = grpc.aio.server(interceptors=[GrpcGuard()])
        url = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    card, extended = (sign(card_with(skill, url, binding)) for skill in ("public", "private"))
    handler = DefaultRequestHandler(Reporter(), InMemoryTaskStore(), card, extended_agent_card=extended)
    await serve_on(binding, card, handler, server, [Middleware(http_guard)])


asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
