"""Builds Baton and its peers, runs them against the same agent and load, and gives each target's verdict.

It exits with 1 if a target is missed, and with 2 if an answer is not exact or a part of the run fails.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from bench import DOORS, HERE, PROGRAMS, Bench, output
from processes import Failed
from report import Report
from scenarios import DEFAULT, SCENARIOS

# Two sockets for each of 5,000 streams, and some to spare.
DESCRIPTORS = 16384


def some_of(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"nothing is named {unknown[0]!r}; choose from {','.join(known)}")
        return names

    return parse


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    default = [scenario.__name__ for scenario in DEFAULT]
    scenarios = f"{', '.join(SCENARIOS)} (default: up to {default[-1]})"
    parser.add_argument("scenarios", nargs="*", default=default, metavar="SCENARIO", help=scenarios)
    for flag, known in (("--doors", DOORS), ("--contenders", PROGRAMS)):
        parser.add_argument(flag, type=some_of(known), default=list(known), metavar="A,B", help=f"of {','.join(known)}")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="runs of each measurement (default: 3)")
    parser.add_argument("--cpus", type=int, default=1, metavar="N", help="CPUs for the gateway (default: 1)")
    parser.add_argument("--soak-seconds", type=float, default=600, metavar="S", help="(default: 600)")
    parser.add_argument("--soak-rate", type=float, default=1, metavar="R", help="times the usual load (default: 1)")
    parser.add_argument("--rig", type=Path, metavar="FOLDER", help="use the rig's binaries in it, and build none")
    parser.add_argument("--baton", type=Path, metavar="PATH", help="measure this binary, and build none")
    args = parser.parse_args()
    if unknown := [name for name in args.scenarios if name not in SCENARIOS]:
        parser.error(f"no scenario is named {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    if sys.platform != "linux":
        parser.error("the benchmark reads /proc, so it needs Linux")
    if args.rounds < 1 or args.soak_seconds <= 0 or args.soak_rate <= 0:
        parser.error("--rounds, --soak-seconds and --soak-rate must be above 0")
    if not 1 <= args.cpus <= len(os.sched_getaffinity(0)):
        parser.error(f"--cpus must be from 1 to {len(os.sched_getaffinity(0))}")
    return args


def built(package: Path) -> Path:
    """The folder of the package's release binaries."""
    build = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    messages = map(json.loads, output(*build, "--manifest-path", package / "Cargo.toml").splitlines())
    return next(Path(message["executable"]).parent for message in messages if message.get("executable"))


def prepare(args: argparse.Namespace) -> Bench:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < DESCRIPTORS:
        raise Failed(f"the limit on open files is {most}; raise it to {DESCRIPTORS} with `ulimit -n`")
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, most))
    cpus = sorted(os.sched_getaffinity(0))
    bench = Bench(
        baton=args.baton.resolve() if args.baton else built(HERE.parent) / "baton",
        rig=args.rig.resolve() if args.rig else built(HERE / "rig"),
        gateway_cpus=cpus[: args.cpus],
        other_cpus=cpus[args.cpus :] or cpus,
        rounds=args.rounds,
        doors=args.doors,
        programs=args.contenders,
        soak_seconds=args.soak_seconds,
        soak_rate=args.soak_rate,
    )
    os.sched_setaffinity(0, bench.other_cpus)
    return bench


def main() -> int:
    args, report = arguments(), Report()
    # As an exception, so that the contenders are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        bench, start = prepare(args), time.monotonic()
    except (Failed, OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"The gateway runs on CPUs {bench.gateway_cpus}, and the agent and the load on {bench.other_cpus}.")
    print(f"Figures are the median (lowest to highest) of {bench.rounds} rounds.")
    for name in args.scenarios:
        began = time.monotonic()
        report.begin(name, str(SCENARIOS[name].__doc__))
        with report.attempt("the scenario"):
            SCENARIOS[name](bench, report)
        print(f"  ({time.monotonic() - began:.0f} s)", flush=True)
    print(f"\nIt took {time.monotonic() - start:.0f} s.")
    print("\n".join(f"Failed: {error}" for error in report.errors) or "Every answer was exact.")
    print("\n".join(f"Missed: {target}" for target in report.missed) or "Every target that was measured is met.")
    return 2 if report.errors else 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
