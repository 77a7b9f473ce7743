"""Builds Baton and its peers, runs them against the same agent and load, and gives each target's verdict.

It exits with 1 if a target is missed, and with 2 if an answer is not exact or the run fails.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

from contenders import HERE, Bench
from processes import Failed
from report import Report
from scenarios import SCENARIOS

# Two sockets for each of 5,000 streams, and some to spare.
DESCRIPTORS = 16384


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"{', '.join(SCENARIOS)} (default: not soak)")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="runs of each measurement (default: 3)")
    parser.add_argument("--cpus", type=int, default=1, metavar="N", help="CPUs for the gateway (default: 1)")
    parser.add_argument("--soak-seconds", type=float, default=600, metavar="S", help="(default: 600)")
    parser.add_argument("--baton", type=Path, metavar="PATH", help="measure this binary, and build none")
    args = parser.parse_args()
    if unknown := [name for name in args.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario is named {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    if sys.platform != "linux":
        parser.error("the benchmark reads /proc, so it needs Linux")
    if args.rounds < 1 or args.soak_seconds <= 0:
        parser.error("--rounds and --soak-seconds must be above 0")
    if not 1 <= args.cpus <= len(os.sched_getaffinity(0)):
        parser.error(f"--cpus must be from 1 to {len(os.sched_getaffinity(0))}")
    return args


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=HERE).stdout.strip()


def built(package: Path) -> Path:
    """The folder of the package's release binaries."""
    build = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, output(*build, "--manifest-path", package / "Cargo.toml").splitlines())
    return next(Path(message["executable"]).parent for message in messages if message.get("executable"))


def installed(name: str) -> Path:
    return Path(output(sys.executable, HERE.parent / "scripts/install.py", name))


def prepare(args: argparse.Namespace) -> Bench:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < DESCRIPTORS:
        raise Failed(f"the limit on open files is {most}; raise it to {DESCRIPTORS} with `ulimit -n`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, most))
    cpus = sorted(os.sched_getaffinity(0))
    bench = Bench(
        baton=args.baton.resolve() if args.baton else built(HERE.parent) / "baton",
        rig=built(HERE / "rig"),
        python=installed("py-1.0") / "bin/python",
        nginx=installed("nginx"),
        gateway_cpus=cpus[: args.cpus],
        other_cpus=cpus[args.cpus :] or cpus,
        rounds=args.rounds,
        soak_seconds=args.soak_seconds,
    )
    os.sched_setaffinity(0, bench.other_cpus)
    return bench


def main() -> int:
    args, report = arguments(), Report()
    # As an exception, so that the contenders are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        bench, start = prepare(args), time.monotonic()
        print(f"The gateway runs on CPUs {bench.gateway_cpus}, and the agent and the load on {bench.other_cpus}.")
        print(f"Figures are the median (lowest to highest) of {bench.rounds} rounds.")
        for name in args.scenarios or [name for name in SCENARIOS if name != "soak"]:
            report.begin(name, str(SCENARIOS[name].__doc__))
            SCENARIOS[name](bench, report)
    except (Failed, OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"\nEvery answer was exact. It took {time.monotonic() - start:.0f} s.")
    print("\n".join(f"Missed: {target}" for target in report.missed) or "Every target is met.")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
