"""The latency of steady inserts on a server whose flushes are slow."""

import time
from pathlib import Path

from tools.bench.measure import NEXTVAL, OURS, key_tables, seconds
from tools.bench.render import table
from tools.sandbox import Connection, Sandbox

# What slow_disk.c adds to each flush.
FLUSH_MS = 50
STALL_MS = FLUSH_MS / 2
ROUNDS, SECONDS = 6, 5
SETTINGS: dict[str, object] = {
    "fsync": "on",
    "synchronous_commit": "off",
    "wal_writer_delay": None,
    "autovacuum": "off",
}


def steady_inserts(connection: Connection, into: str, duration: float) -> list[float]:
    """The milliseconds that each insert took, with a pause of one between them."""
    latencies, end = [], time.monotonic() + duration
    while time.monotonic() < end:
        latencies.append(1000 * seconds(connection, f"INSERT INTO {into} DEFAULT VALUES"))
        time.sleep(0.001)
    return latencies


def latencies(sandbox: Sandbox) -> dict[str, list[float]]:
    """The sorted milliseconds of all inserts, by the default of their key."""
    server = sandbox.blank(SETTINGS)
    server.environment["LD_PRELOAD"] = str(sandbox.compile(Path(__file__).with_suffix(".c")))
    server.start().execute("CREATE EXTENSION snowflake_ext; CREATE SEQUENCE s")
    tables = key_tables(server, {})
    results: dict[str, list[float]] = {NEXTVAL: [], OURS: []}
    with server.connect() as connection:
        flushed_commit = "SET LOCAL synchronous_commit = on; CREATE TABLE flushed ()"
        if 1000 * seconds(connection, flushed_commit) < FLUSH_MS:
            raise RuntimeError("this server's flushes could not be slowed")
        for _ in range(ROUNDS):
            for default, result in results.items():
                # The first ID after a pause does wait for its mark.
                steady_inserts(connection, tables[default], 0.5)
                result += steady_inserts(connection, tables[default], SECONDS)
    return {default: sorted(result) for default, result in results.items()}


def report(sandbox: Sandbox) -> str:
    rows = []
    for call, ms in latencies(sandbox).items():
        stalls = sum(each >= STALL_MS for each in ms)
        quantiles = [f"{ms[int(share * (len(ms) - 1))]:.2f}" for share in (0.5, 0.99, 0.9999, 1)]
        rows.append((f"`{call}`", f"{len(ms):,}", f"{stalls:,}", *quantiles))
    title = f"Steady inserts, {FLUSH_MS} ms a flush"
    return table([title, "Inserts", "Stalls", "Median ms", "99%", "99.99%", "Longest"], rows)
