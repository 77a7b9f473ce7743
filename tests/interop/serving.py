"""How every Python agent of the tests listens: on a free port, which it prints, and with its counts at /stats."""

import socket

import uvicorn
from scenarios import STATS
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

LISTENER = socket.create_server(("127.0.0.1", 0), backlog=2048)
LISTENER.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
PORT = LISTENER.getsockname()[1]


async def serve(app: Starlette) -> None:
    # It goes first, since the REST binding mounts a route that takes any path.
    app.routes.insert(0, Route("/stats", lambda _: JSONResponse(STATS)))
    print("listening", PORT, flush=True)
    await uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([LISTENER])
