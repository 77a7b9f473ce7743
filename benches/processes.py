"""Starting a process on chosen CPUs, and reading what it uses. Linux only."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
PATIENCE = 120


class Failed(Exception):
    """The benchmark cannot go on, or an answer was not exact."""


class Process:
    """A process whose output goes to a file. What it uses includes its children, for nginx's workers."""

    def __init__(self, popen: subprocess.Popen[bytes], log: Path) -> None:
        self.popen, self.log = popen, log

    def pids(self) -> list[int]:
        pid = self.popen.pid
        return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]

    def cpu(self) -> float:
        """User plus system seconds, from each process's CPU clock, as `clock_getcpuclockid` names it."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids())

    def memory(self) -> int:
        """Resident bytes."""
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self.pids())
        return pages * os.sysconf("SC_PAGE_SIZE")

    def descriptors(self) -> int:
        return sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in self.pids())

    def until(self, condition: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            if self.popen.poll() is not None or time.monotonic() > deadline:
                raise Failed(f"{self.log.stem} did not start: {self.log.read_text()[-2000:]}")
            time.sleep(0.02)
        return found

    def printed(self, pattern: str) -> re.Match[str]:
        return self.until(lambda: re.search(pattern, self.log.read_text(), re.MULTILINE))

    def listening(self, port: int) -> None:
        def accepts() -> bool:
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        self.until(accepts)

    def stop(self) -> None:
        self.popen.terminate()
        try:
            self.popen.wait(30)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def started(
    command: Sequence[str | Path], cpus: Sequence[int], log: Path, env: Mapping[str, str] | None = None
) -> Iterator[Process]:
    """The environment is clean, so that no proxy or `OTEL_*` setting of the shell plays a part."""
    with log.open("w") as output:
        popen = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={"PATH": os.environ["PATH"], **(env or {})},
            preexec_fn=lambda: os.sched_setaffinity(0, cpus),
        )
    process = Process(popen, log)
    try:
        yield process
    finally:
        process.stop()
