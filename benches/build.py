"""A cold debug build of this checkout's last commit, beside one of the release.

It needs no binary, so it also runs alone: python3 benches/build.py
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import HERE
from report import Report

RELEASE = "134512d"


def children_cpu() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def cold_build(commit: str) -> tuple[float, float]:
    """Seconds on the clock and of CPU, with the crates downloaded and nothing compiled."""
    with tempfile.TemporaryDirectory(prefix="baton-build-") as temporary:
        source = Path(temporary)
        archive = subprocess.run(["git", "archive", commit], check=True, stdout=subprocess.PIPE, cwd=HERE.parent)
        subprocess.run(["tar", "--extract"], input=archive.stdout, check=True, cwd=source)
        # A shared build folder or a compiler cache would make the build warm.
        folders = dict.fromkeys(("CARGO_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"), str(source / "target"))
        env = os.environ | folders | {"RUSTC_WRAPPER": ""}
        subprocess.run(["cargo", "fetch", "--locked", "--quiet"], check=True, cwd=source, env=env)
        start, cpu = time.monotonic(), children_cpu()
        subprocess.run(["cargo", "build", "--frozen", "--quiet"], check=True, cwd=source, env=env)
        return time.monotonic() - start, children_cpu() - cpu


def main() -> int:
    report, times = Report(), {}
    report.begin("build", "`cargo build` from nothing")
    for commit in (RELEASE, "HEAD"):
        times[commit] = seconds, cpu = cold_build(commit)
        report.figure(f"{commit}, seconds", [seconds], f"{cpu:.0f} s of CPU")
    report.at_most(f"HEAD / {RELEASE}, on the clock", [times["HEAD"][0] / times[RELEASE][0]], 1.25)
    report.figure(f"HEAD / {RELEASE}, in CPU", [times["HEAD"][1] / times[RELEASE][1]])
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
