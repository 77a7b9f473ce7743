"""The programs that a run uses, and its settings."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

HERE = Path(__file__).resolve().parent

# By their names in `--doors` and `--contenders`, with their names in the report.
DOORS = {"grpc": "gRPC", "http": "HTTP", "openai": "OpenAI", "ag-ui": "AG-UI", "a2a": "A2A", "mcp": "MCP"}
PROGRAMS = {"baton": "Baton", "rust": "Rust SDK", "python": "Python SDK", "nginx": "nginx", "litellm": "LiteLLM"}


@dataclass(frozen=True)
class Contender:
    """A program, and the door by which the load reaches it."""

    program: str
    door: str

    def __str__(self) -> str:
        return f"Baton {DOORS[self.door]}" if self.program == "baton" else PROGRAMS.get(self.program, self.program)


BATON = Contender("baton", "grpc")
DURABLE = Contender("baton", "a2a")
RUST = Contender("rust", "grpc")
PYTHON = Contender("python", "grpc")
NGINX = Contender("nginx", "a2a")
LITELLM = Contender("litellm", "a2a")
DIRECT = Contender("no gateway", "a2a")


@dataclass(frozen=True)
class Bench:
    """The programs, and how they are run."""

    baton: Path
    rig: Path
    gateway_cpus: list[int]
    other_cpus: list[int]
    rounds: int
    doors: list[str]
    programs: list[str]
    soak_seconds: float
    soak_rate: float

    def chosen(self, *peers: Contender) -> list[Contender]:
        """Baton at each door, then these peers, less whatever the flags leave out."""
        doors = [Contender("baton", door) for door in self.doors]
        return [contender for contender in (*doors, *peers) if contender.program in self.programs]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=HERE).stdout.strip()


@cache
def installed(name: str) -> Path:
    return Path(output(sys.executable, HERE.parent / "scripts/install.py", name))
