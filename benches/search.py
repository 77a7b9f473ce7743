#!/usr/bin/env python3
"""Times searches on SQLite at two sizes: benches/search.py BATON [SMALL LARGE]

It writes a journal in the first format, lets the gateway upgrade and index it, and times `GET /v1/delegations`.
Each search finds as many delegations at either size. It fails if one takes over three times as long at the larger.
"""

import http.client
import json
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

SCHEMA = Path(__file__).parent.parent / "src/journal/sqlite/format-1.sql"
KEY = "admin-0123456789abcdef"
RARE = 20
ROUNDS = 50
COMPLETED = 3
SEARCHES = [
    "",
    "agent=rare&state=STATE_COMPLETED",
    "query=needle",
    "query=the",
    "query=the+needle",
    "query=absent+the",
    "user=rare",
    "user=rare&query=the&agent=rare",
    "caller=rare&state=STATE_COMPLETED",
    "label=team=rare",
    "label=team=common&query=the",
    f"traceId={0:032x}",
    "query=the&until=MIDDLE",
]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    encoded = b""
    for tag, value in fields:
        if isinstance(value, int):
            encoded += varint(tag << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(tag << 3 | 2) + varint(len(data)) + data
    return encoded


def fill(file: Path, count: int, now: int) -> None:
    """One delegation a second, each with 40 words out of 20,000."""
    dice = random.Random(1)
    with closing(sqlite3.connect(file)) as db, db:
        db.executescript(f"PRAGMA application_id = {0x4241544E}; PRAGMA user_version = 1; {SCHEMA.read_text()}")
        for number in range(count):
            kind, second = "rare" if number % (count // RARE) == 0 else "common", now - count + number
            words = " ".join(f"w{int(20_000 ** dice.random())}" for _ in range(40))
            text = f"the {words} {'needle' if kind == 'rare' else ''}"
            name, when = str(uuid.UUID(int=dice.getrandbits(128))), message((1, second))
            delegation = message(
                *((1, name), (2, kind), (3, COMPLETED), (6, f"{number:032x}"), (7, when), (9, when)),
                *((15, message((2, text))), (19, kind), (20, message((1, "team"), (2, kind)))),
            )
            record = message((1, delegation), (2, kind))
            row = (name, second * 10**6, now * 10**6, "STATE_COMPLETED", kind, kind, record, record)
            db.execute("INSERT INTO delegations VALUES (NULL, ?, ?, ?, '', '', '', '', ?, ?, ?, ?, ?)", row)


def search(connection: http.client.HTTPConnection, query: str) -> tuple[float, int]:
    began = time.perf_counter()
    connection.request("GET", f"/v1/delegations?pageSize={RARE}&{query}", headers={"authorization": f"Bearer {KEY}"})
    response = connection.getresponse()
    body, took = response.read(), time.perf_counter() - began
    if response.status != 200:
        sys.exit(f"{query}: {body!r}")
    return took, len(json.loads(body).get("delegations", []))


def is_indexed(file: Path) -> bool:
    with closing(sqlite3.connect(file)) as db:
        has_table = db.execute("SELECT 1 FROM sqlite_schema WHERE name = 'unindexed'").fetchone()
        return bool(has_table) and not db.execute("SELECT 1 FROM unindexed").fetchone()


@contextmanager
def serving(baton: str, count: int, now: int) -> Iterator[http.client.HTTPConnection]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fill(folder / "journal.db", count, now)
        (folder / "baton.yaml").write_text(f"callers: {{ admin: {{ api_keys: [{KEY}], agents: ['*'], admin: true }} }}")
        addresses = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        command = [baton, "serve", "--config", str(folder / "baton.yaml"), "--state-dir", name, *addresses]
        with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as gateway:
            try:
                began = time.monotonic()
                while not is_indexed(folder / "journal.db"):
                    if gateway.poll() is not None or time.monotonic() > began + 600:
                        sys.exit(f"the gateway did not index the journal: {(folder / 'log').read_text()}")
                    time.sleep(0.5)
                size = (folder / "journal.db").stat().st_size >> 20
                print(f"{count} delegations: indexed in {time.monotonic() - began:.0f} s, {size} MiB")
                lines = map(json.loads, (folder / "log").read_text().splitlines())
                yield http.client.HTTPConnection(next(line["http"] for line in lines if "http" in line))
            finally:
                gateway.terminate()


def main() -> None:
    if len(sys.argv) not in (2, 4):
        sys.exit(__doc__)
    few, many = map(int, sys.argv[2:] or ["10000", "100000"])
    now, has_failed = int(time.time()), False
    middle = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - few // 2))
    with serving(sys.argv[1], few, now) as small, serving(sys.argv[1], many, now) as large:
        for query in SEARCHES:
            # In turns, so that other load on the machine weighs on both alike.
            turns = [[search(it, query.replace("MIDDLE", middle)) for it in (small, large)] for _ in range(ROUNDS)]
            before, after = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
            (_, found), (_, also_found) = turns[0]
            print(f"{query:<42} {found:>2} found {before * 1000:6.2f} ms {after * 1000:6.2f} ms  x{after / before:.1f}")
            has_failed |= after > 3 * before or found != also_found or (found == 0) != ("absent" in query)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
