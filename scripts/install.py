#!/usr/bin/env python3
"""Installs what the tests and checks need, and prints where each is: install.py [NAME...]

A name is a file in pins/ (`py-*` makes a Python environment, `node*` a folder with node_modules) or one of PROGRAMS.
With no name, it installs what the tests need. Everything goes into one cache folder, under a hash of its pins, so
checkouts share it and concurrent runs wait for each other.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Program:
    """A program that is taken from PATH if it is there, else from conda-forge, else from Debian."""

    commands: tuple[str, ...]
    conda: str | None
    debian: str | None


# A new program, such as a browser or a deployment tool, is one line here.
PROGRAMS = {
    "valkey": Program(("valkey-server", "redis-server"), conda="valkey-server", debian="redis-server"),
    "nginx": Program(("nginx", "/usr/sbin/nginx"), conda=None, debian="nginx-light"),
    "shellcheck": Program(("shellcheck",), conda="shellcheck", debian="shellcheck"),
}
FOR_TESTS = ["py-0.2", "py-0.3", "py-1.0", "py-tools", "node", "valkey"]

PINS = Path(__file__).resolve().parent / "pins"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "baton-tests"


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=sys.stderr)


def once(name: str, key: str, fill: Callable[[Path], None]) -> Path:
    """The cache folder for `key`, filled by whoever asks first. A fill that was interrupted starts over."""
    folder = CACHE / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            print(f"installing {name} in {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            fill(folder)
            (folder / "ready").touch()
    return folder


def packages(name: str) -> Path:
    pins = [line for line in (PINS / f"{name}.txt").read_text().splitlines() if line and not line.startswith("#")]

    def python(folder: Path) -> None:
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/pip", "install", "--quiet", *pins)

    def node(folder: Path) -> None:
        run("npm", "install", "--loglevel=error", "--no-audit", "--no-fund", "--prefix", folder, *pins)

    if name.startswith("py-"):
        return once(name, f"{sys.version_info[:2]} {pins}", python)
    return once(name, str(pins), node)


def apt_install(package: str) -> None:
    as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "apt.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(*apt, "update")
        run(*apt, "install", "--yes", "--no-install-recommends", package)


def program(name: str) -> Path:
    wanted = PROGRAMS[name]

    def find(folder: Path | None = None) -> str | None:
        return next(filter(None, (shutil.which(command, path=folder) for command in wanted.commands)), None)

    found = find()
    if not found and (conda := wanted.conda) and shutil.which("micromamba"):
        create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        found = find(once(name, conda, lambda folder: run(*create, "--prefix", folder, conda)) / "bin")
    if not found and wanted.debian and shutil.which("apt-get"):
        apt_install(wanted.debian)
        found = find()
    if not found:
        sys.exit(
            f"{name} is missing, and neither micromamba nor apt-get can install it: put {wanted.commands[0]} on PATH"
        )
    return Path(found)


def main(names: list[str]) -> None:
    known = [*sorted(path.stem for path in PINS.glob("*.txt")), *PROGRAMS]
    for name in names or FOR_TESTS:
        if name not in known:
            sys.exit(f"nothing is named {name!r}; choose from {', '.join(known)}")
        try:
            print(program(name) if name in PROGRAMS else packages(name), flush=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"could not install {name}: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
