"""The tutorial's own files print what the page shows. Only their ports are changed."""

import re
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from stage import CHECKOUT, Gateway, Process

PAGE = (CHECKOUT / "docs/tutorial.md").read_text()
FILES = dict(re.findall(r"```(?:python|yaml)\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
CALLED, WATCHED, FIXED = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)


def write_files(folder: Path) -> None:
    with ExitStack() as stack:
        free = {
            address: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for address in re.findall(r"127\.0\.0\.1:\d+", FILES["baton.yaml"])
        }
    for name, code in FILES.items():
        (folder / name).write_text(re.sub(r"127\.0\.0\.1:\d+", lambda found: f"127.0.0.1:{free[found[0]]}", code))


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory) -> Iterator[Gateway]:
    folder = tmp_path_factory.mktemp("tutorial")
    write_files(folder)
    with ExitStack() as stack:
        gateway = stack.enter_context(Gateway(folder))
        for name in ("team.py", "supervisor.py"):
            stack.enter_context(Process(sys.executable, folder / name, BATON_URL=gateway.url)).says("ready\n")
        yield gateway.start()


def run(gateway: Gateway, name: str, typed: str = "") -> str:
    command = ["sh", "-c", 'echo "$0" | exec "$@"', typed, sys.executable, gateway.folder / name]
    with Process(*command, BATON_URL=gateway.url) as process:
        # A terminal would show what was typed.
        return process.finish().replace("Approve? ", f"Approve? {typed}\n")


def test_every_file_of_the_page_is_run():
    assert list(FILES) == ["team.py", "baton.yaml", "call.py", "supervisor.py", "watch.py", "fix.py"]
    assert len(re.findall("```(?:python|yaml)", PAGE)) == len(FILES)


def test_an_agent_is_called(tutorial):
    assert run(tutorial, "call.py") == CALLED


def test_a_sub_agent_is_a_lane_in_the_same_trace(tutorial):
    assert run(tutorial, "watch.py") == WATCHED


def test_an_approval_rises_and_decides_the_answer(tutorial):
    assert run(tutorial, "fix.py", "yes") == FIXED
    assert run(tutorial, "fix.py", "no").endswith(" Left as it is.\n")
