"""What a move costs, and what it costs the application."""

import contextlib
import itertools
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from psycopg.errors import Diagnostic

from tools.bench.measure import SETTINGS, paired, seconds
from tools.bench.render import table
from tools.sandbox import Connection, Sandbox, Server
from tools.system import wait_until

SIZES = [1_000_000, 10_000_000]

SCHEMA = """
    CREATE TABLE orders (id serial, user_id integer NOT NULL, amount integer, note text);
    INSERT INTO orders (user_id, amount, note)
    SELECT g % 10000, 0, md5(g::text) FROM generate_series(1, {rows}) AS g;
    ALTER TABLE orders ADD PRIMARY KEY (id);
    CREATE INDEX ON orders (user_id);
    CREATE TABLE items (order_id integer PRIMARY KEY REFERENCES orders);
    INSERT INTO items SELECT generate_series(1, {rows}, 10);
    CREATE VIEW large_orders AS SELECT * FROM orders WHERE amount > 1000;
    CREATE MATERIALIZED VIEW sample AS SELECT id, user_id FROM orders WHERE id % 10 = 0;
    CREATE UNIQUE INDEX ON sample (id);
    CREATE PUBLICATION orders FOR TABLE orders;
    CREATE TABLE wide (LIKE orders INCLUDING INDEXES);
    ALTER TABLE wide ALTER id TYPE bigint"""
# The subscriber starts without the old rows, whose copying is no part of a move.
SUBSCRIPTION = (
    "CREATE SUBSCRIPTION orders CONNECTION '{}' PUBLICATION orders WITH (copy_data = false)"
)
COPY = "CREATE TABLE orders (id bigint PRIMARY KEY, user_id integer, amount integer, note text)"
NEW_ROWS = "SELECT count(*) FROM orders WHERE id > {}"
WRITES = [
    "INSERT INTO orders (user_id, amount, note) VALUES (1, 0, 'new')",
    "UPDATE orders SET amount = amount + 1 WHERE id = {key}",
]


@dataclass
class Delays:
    """A client's longest write, and its longest wait for a lock."""

    write_ms: float = 0
    lock_ms: float = 0


def write_seconds(server: Server, rows: int, count: int) -> float:
    """The time of a transaction from two clients, each an insert or an update."""
    scripts: list[object] = []
    for n, write in enumerate(WRITES):
        script = server.home / f"write{n}.sql"
        script.write_text(f"\\set key random(1, {rows})\n{write.format(key=':key')};\n")
        scripts += ["--file", script]
    output = server.client("pgbench", "-n", "-M", "prepared", "-c", 2, "-t", count, *scripts)
    return 1 / float(re.findall(r"tps = ([\d.]+)", output)[0])


@contextlib.contextmanager
def timed_writes(server: Server, rows: int) -> Iterator[Delays]:
    """Runs one client, which rests for a millisecond between writes."""
    delays = Delays()
    stop = threading.Event()

    def listen(notice: Diagnostic) -> None:
        for ms in re.findall(r"acquired .* after ([\d.]+) ms", notice.message_primary or ""):
            delays.lock_ms = max(delays.lock_ms, float(ms))

    def write() -> None:
        with server.connect() as connection:
            connection.add_notice_handler(listen)
            connection.execute("""SET log_lock_waits = on; SET deadlock_timeout = 1;
                                  SET client_min_messages = log""")
            for turn in itertools.takewhile(lambda _: not stop.wait(0.001), itertools.count()):
                query = WRITES[turn % 2].format(key=1 + turn * 7919 % rows)
                delays.write_ms = max(delays.write_ms, 1000 * seconds(connection, query))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            yield delays
        finally:
            stop.set()
        writer.result()


def private_mb(pid: int) -> float:
    """The memory of a process, without what it shares."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def wal_position(connection: Connection) -> float:
    return float(connection.execute("SELECT pg_current_wal_insert_lsn() - '0/0'").fetchall()[0][0])


def trigger_rates(
    server: Server, connection: Connection, rows: int, commit: str
) -> tuple[float, float]:
    """The rates of writers with each form of the trigger, to that without one. Needs a move
    that has switched, and leaves its tables out of step."""

    def write(mirrors: bool | None) -> float:
        connection.execute(f"""
            ALTER TABLE orders {"DISABLE" if mirrors is None else "ENABLE"} TRIGGER snowflake_move;
            SELECT snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, {bool(mirrors)}))
            FROM snowflake_internal.known_moves('pg_catalog') AS m""")
        return write_seconds(server, rows, 500 if commit == "on" else 2500)

    server.reload({"synchronous_commit": commit})
    connection.execute("CHECKPOINT")
    without, logged, mirrored = (partial(write, form) for form in (None, False, True))
    return paired(without, logged, rounds=41), paired(without, mirrored, rounds=11)


def costs(sandbox: Sandbox, rows: int) -> dict[str, str]:
    server = sandbox.server(SETTINGS | {"synchronous_commit": "off", "wal_level": "logical"})
    subscriber = sandbox.server({"log_min_messages": "fatal"})
    with server.connect() as connection:
        connection.execute(SCHEMA.format(rows=rows))
        connection.execute("VACUUM ANALYZE orders")
        subscriber.execute(COPY)
        subscriber.execute(SUBSCRIPTION.format(server.dsn()))
        with timed_writes(server, rows) as during_insert:
            start = wal_position(connection)
            insert = seconds(connection, "INSERT INTO wide TABLE orders")
            insert_wal = wal_position(connection) - start
        connection.execute("TRUNCATE wide")
        connection.execute("CHECKPOINT")

    with server.connect() as connection:
        told: dict[str, float] = {}
        memory: list[float] = []

        def listen(notice: Diagnostic) -> None:
            phase = re.findall(r": (\w+)", notice.message_primary or "")[0]
            told.setdefault(phase, time.perf_counter())
            memory.append(private_mb(pid))

        pid = connection.info.backend_pid
        connection.add_notice_handler(listen)
        with timed_writes(server, rows) as during_move:
            start = wal_position(connection)
            whole = seconds(connection, "CALL snowflake_move('orders', 'wide')")
            wal = wal_position(connection) - start
        written = server.value(NEW_ROWS.format(rows))
        wait_until(
            lambda: subscriber.value(NEW_ROWS.format(rows)) == written, "all have arrived", 600
        )
        subscriber.execute("DROP SUBSCRIPTION orders")
        subscriber.remove()
        logged, mirrored = trigger_rates(server, connection, rows, "on")
        logged_async, mirrored_async = trigger_rates(server, connection, rows, "off")
    server.remove()
    copy = told["catching"] - told["copying"]
    return {
        "Longest wait of a write for a lock, in ms": f"{during_move.lock_ms:.0f}",
        "Longest write, with the disk's stalls": f"{during_move.write_ms:.0f}",
        "the same during the plain `INSERT`": f"{during_insert.write_ms:.0f}",
        "Writers' rate while changes are logged, to no move": f"{logged:.2f}",
        "the same with `synchronous_commit` off": f"{logged_async:.2f}",
        "Writers' rate while changes are mirrored": f"{mirrored:.2f}",
        "that with `synchronous_commit` off": f"{mirrored_async:.2f}",
        "Time of the copy, to the plain `INSERT`": f"{copy / insert:.2f}",
        "the same for the whole move": f"{whole / insert:.2f}",
        "WAL of the whole move, to the plain `INSERT`": f"{wal / insert_wal:.2f}",
        "Seconds for the whole move": f"{whole:.1f}",
        "Private memory of the moving session, in MB": f"{max(memory):.0f}",
    }


def report(sandbox: Sandbox) -> str:
    columns = [costs(sandbox, size) for size in SIZES]
    rows = [(what, *(column[what] for column in columns)) for what in columns[0]]
    return table(["Rows", *(f"{size:,}" for size in SIZES)], rows)
