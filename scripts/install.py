#!/usr/bin/env python3
"""Installs what the tests and checks need, and prints where each is: install.py [NAME...]

A name is a file in pins/ (`py-*` makes a Python environment, `node*` a folder with node_modules) or one of PROGRAMS.
With no name, it installs what `scripts/test` needs; `cluster` and `frameworks` stand for what `--all` adds. Everything
goes into one cache folder, under a hash of its pins, so checkouts share it and concurrent runs wait for each other.
`released` is the binary of the last release, which is built from the git history.
"""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Program:
    """A program that is taken from PATH if it is there, else from conda-forge, else from Debian."""

    commands: tuple[str, ...]
    conda: str | None
    debian: str | None
    # Unpack the Debian package into the cache, because installing it would start a service.
    unpack: bool = False


# A new program, such as a browser or a deployment tool, is one line here.
PROGRAMS = {
    "valkey": Program(("valkey-server", "redis-server"), conda="valkey-server", debian="redis-server"),
    "nginx": Program(("nginx", "/usr/sbin/nginx"), conda=None, debian="nginx-light"),
    "chromium": Program(("chromium", "chromium-browser", "google-chrome"), conda=None, debian="chromium"),
    "grpcurl": Program(("grpcurl",), conda="grpcurl", debian=None),
    "shellcheck": Program(("shellcheck",), conda="shellcheck", debian="shellcheck"),
    # conda-forge's buildah lacks the network helper that it needs to start.
    "buildah": Program(("buildah",), conda=None, debian="buildah"),
    "cargo-deny": Program(("cargo-deny",), conda="cargo-deny", debian=None),
    "compose": Program(("docker-compose",), conda="docker-compose", debian=None),
    "etcd": Program(("etcd",), conda="etcd", debian="etcd-server", unpack=True),
    "helm": Program(("helm",), conda="kubernetes-helm", debian=None),
    "kube-apiserver": Program(("kube-apiserver",), conda="kubernetes-server", debian=None),
    "kube-controller-manager": Program(("kube-controller-manager",), conda="kubernetes-server", debian=None),
    "kubectl": Program(("kubectl",), conda="kubernetes-client", debian=None),
    "kustomize": Program(("kustomize",), conda="kustomize", debian=None),
    # conda-forge's Prometheus is older than Debian's, and lacks promtool.
    "prometheus": Program(("prometheus",), conda=None, debian="prometheus", unpack=True),
    "promtool": Program(("promtool",), conda=None, debian="prometheus", unpack=True),
}
FOR_TESTS = ["py-0.2", "py-0.3", "py-1.0", "py-tools", "py-clients", "node", "node-browser", "chromium", "valkey"]
FOR_TESTS += ["nginx", "prometheus", "promtool", "py-clouds", "py-openai-agents", "py-openai", "node-chat"]
# Most of these are not in Debian, so only `scripts/test --all` may need them.
CLUSTER = ["compose", "etcd", "grpcurl", "helm", "kube-apiserver", "kube-controller-manager", "kubectl", "kustomize"]
FRAMEWORKS = ["py-langgraph", "py-adk", "py-kagent", "py-agno", "py-ag2", "py-beeai"]

# The commit of the last release, which the tests upgrade from.
RELEASE = "134512d"

CHECKOUT = Path(__file__).resolve().parent.parent
PINS = CHECKOUT / "scripts/pins"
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
        # A framework has up to 150 packages, most of whose code never runs.
        shortcuts = ["--no-deps", "--no-compile"] if name in (*FRAMEWORKS, "py-litellm") else []
        run(folder / "bin/pip", "install", "--quiet", *shortcuts, *pins)

    def node(folder: Path) -> None:
        run("npm", "install", "--loglevel=error", "--no-audit", "--no-fund", "--prefix", folder, *pins)

    if name.startswith("py-"):
        return once(name, f"{sys.version_info[:2]} {pins}", python)
    return once(name, str(pins), node)


def apt_get(*arguments: str) -> None:
    """Updates the package lists, then runs the command if there is one."""
    as_root = [] if os.geteuid() == 0 else ["sudo", "--non-interactive"]
    apt = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(CACHE / "apt.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run(*apt, "update")
        if arguments:
            run(*apt, *arguments)


def unpack(package: str, folder: Path) -> None:
    apt_get()
    folder.mkdir()
    run("env", "--chdir", folder, "apt-get", "-qq", "download", package)
    for archive in list(folder.glob("*.deb")):
        run("dpkg-deb", "--extract", archive, folder)
        archive.unlink()


def program(name: str) -> Path:
    wanted = PROGRAMS[name]

    def find(folder: Path | None = None) -> str | None:
        return next(filter(None, (shutil.which(command, path=folder) for command in wanted.commands)), None)

    found = find()
    if not found and (conda := wanted.conda) and shutil.which("micromamba"):
        create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        first = next(other for other in PROGRAMS if PROGRAMS[other].conda == conda)
        found = find(once(first, conda, lambda folder: run(*create, "--prefix", folder, conda)) / "bin")
    if not found and (debian := wanted.debian) and shutil.which("apt-get"):
        if wanted.unpack:
            found = find(once(debian, "debian", lambda folder: unpack(debian, folder)) / "usr/bin")
        else:
            apt_get("install", "--yes", "--no-install-recommends", debian)
            found = find()
    if not found:
        sys.exit(
            f"{name} is missing, and neither micromamba nor apt-get can install it: put {wanted.commands[0]} on PATH"
        )
    return Path(found)


def released() -> Path:
    def build(folder: Path) -> None:
        known = subprocess.run(["git", "-C", CHECKOUT, "cat-file", "-e", f"{RELEASE}^{{commit}}"], check=False)
        if known.returncode != 0:
            sys.exit(f"the release is built from commit {RELEASE}, which this checkout lacks: git fetch --unshallow")
        describe = ["cargo", "metadata", "--format-version=1", "--no-deps"]
        build_dir = json.loads(subprocess.check_output(describe, cwd=CHECKOUT))["build_directory"]
        with tempfile.TemporaryDirectory() as temporary:
            source = Path(temporary)
            run("git", "-C", CHECKOUT, "archive", "--output", source / "source.tar", RELEASE)
            run("tar", "--extract", "--file", source / "source.tar", "--directory", source)
            # An example brings in the features that tests do, so the dependencies compiled for them are used again.
            (source / "examples/nothing.rs").write_text("//! Nothing.\nfn main() {}\n")
            places = [f"CARGO_BUILD_BUILD_DIR={build_dir}", f"CARGO_TARGET_DIR={source / 'target'}"]
            cargo = ["cargo", "build", "--quiet", "--locked", "--bin=baton", "--example=nothing"]
            run("env", *places, "CARGO_INCREMENTAL=0", *cargo, "--manifest-path", source / "Cargo.toml")
            folder.mkdir()
            shutil.copy(source / "target/debug/baton", folder)

    return once("released", RELEASE, build) / "baton"


def install(name: str) -> Path:
    if name == "released":
        return released()
    return program(name) if name in PROGRAMS else packages(name)


def main(names: list[str]) -> None:
    known = [*sorted(path.stem for path in PINS.glob("*.txt")), *PROGRAMS, "released"]
    groups = {"cluster": CLUSTER, "frameworks": FRAMEWORKS}
    names = [each for name in names for each in groups.get(name, [name])]
    for name in names or FOR_TESTS:
        if name not in known:
            sys.exit(f"nothing is named {name!r}; choose from {', '.join(known)}")
        try:
            print(install(name), flush=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(f"could not install {name}: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
