"""The processes that the tests run, and a proxy that breaks connections. `clients/test` installs the packages."""

import functools
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx

HERE = Path(__file__).parent
CHECKOUT = HERE.parent.parent
INSTALLED = Path(os.environ["BATON_TEST_INSTALLED"])
BATON = INSTALLED / "venv/bin/baton"
PATIENCE = 120

T = TypeVar("T")


@functools.cache
def installed(name: str) -> Path:
    return Path(subprocess.check_output([sys.executable, CHECKOUT / "scripts/install.py", name], text=True).strip())


def until(condition: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def tokens(count: int) -> str:
    return "".join(f"t{i} " for i in range(count))


class Process:
    """A command whose output is kept. It is killed at the end of its `with` block."""

    def __init__(self, *command: Any, **env: Any) -> None:
        inherited = {
            name: value for name, value in os.environ.items() if not re.match("BATON_|.*_PROXY$", name.upper())
        }
        self.popen = subprocess.Popen(
            [str(word) for word in command],
            env=inherited | {name: str(value) for name, value in env.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._output = bytearray()
        self._reader = threading.Thread(target=self._keep_output, daemon=True)
        self._reader.start()

    def _keep_output(self) -> None:
        while chunk := self.popen.stdout.read1():
            self._output += chunk

    @property
    def output(self) -> str:
        return bytes(self._output).decode(errors="replace")

    def says(self, pattern: str) -> re.Match[str]:
        until(lambda: re.search(pattern, self.output) or not self._reader.is_alive())
        assert (found := re.search(pattern, self.output)), self.output
        return found

    @property
    def port(self) -> int:
        return int(self.says(r"listening (\d+)\n")[1])

    def finish(self, code: int | None = 0) -> str:
        self._reader.join(PATIENCE)
        ended = self.popen.wait(PATIENCE)
        assert code in (ended, None), self.output
        return self.output

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Proxy:
    """An address that stays the same while the server behind it restarts."""

    def __init__(self) -> None:
        self.target = 0
        self.replies_to_lose = 0
        self.holds_requests = self.holds_replies = False
        self.connections = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open: list[socket.socket] = []
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        while self._open:
            with suppress(OSError), self._open.pop() as connection:
                connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._open.append(self._listener)
        self.cut()

    def _accept(self) -> None:
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                try:
                    server = socket.create_connection(("127.0.0.1", self.target))
                except OSError:
                    client.close()
                    continue
                self._open += [client, server]
                self.connections += 1
                for ends in [(client, server, False), (server, client, True)]:
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket, is_reply: bool) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(65536):
                if is_reply and self.replies_to_lose:
                    self.replies_to_lose -= 1
                    break
                until(lambda: not (self.holds_replies if is_reply else self.holds_requests))
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class Gateway:
    """`baton serve` behind a proxy."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.proxy = Proxy()
        self.url = self.proxy.url
        self.process: Process | None = None

    def start(self, **config: Any) -> Self:
        """With no config, it starts again as before."""
        file = self.folder / "baton.yaml"
        if config:
            file.write_text(json.dumps(config))
        listen = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        self.process = Process(BATON, "serve", "--config", file, "--state-dir", self.folder / "state", *listen)
        self.proxy.target = int(self.process.says(r'"http":"127.0.0.1:(\d+)"')[1])
        return self

    def get(self, path: str) -> Any:
        return httpx.get(f"http://127.0.0.1:{self.proxy.target}/v1/{path}", timeout=PATIENCE).json()

    def delegations(self) -> list[Any]:
        return self.get("delegations").get("delegations", [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.proxy.close()
        if self.process:
            self.process.kill()
