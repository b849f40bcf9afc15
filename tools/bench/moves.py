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

from tools.bench.measure import seconds
from tools.bench.planning import paired
from tools.sandbox import Connection, Server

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
    CREATE TABLE wide (LIKE orders INCLUDING INDEXES);
    ALTER TABLE wide ALTER id TYPE bigint"""
WRITES = [
    "INSERT INTO orders (user_id, amount, note) VALUES (1, 0, 'new')",
    "UPDATE orders SET amount = amount + 1 WHERE id = {key}",
]


@dataclass
class Delays:
    """A client's longest write, and its longest wait for a lock."""

    write_ms: float = 0
    lock_ms: float = 0


@dataclass
class Costs:
    insert_seconds: float
    copy_seconds: float
    move_seconds: float
    wal_to_insert: float
    # With each value of synchronous_commit, the writers' rates while logged and while mirrored.
    rates: dict[str, tuple[float, float]]
    during_move: Delays
    during_insert: Delays
    memory_mb: float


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


def costs(server: Server, rows: int) -> Costs:
    with server.connect() as connection:
        connection.execute(SCHEMA.format(rows=rows))
        connection.execute("VACUUM ANALYZE orders")
        with timed_writes(server, rows) as during_insert:
            start = wal_position(connection)
            insert = seconds(connection, "INSERT INTO wide TABLE orders")
            insert_wal = wal_position(connection) - start
        connection.execute("TRUNCATE wide")
        connection.execute("CHECKPOINT")

    with server.connect() as connection:
        told: dict[str, float] = {}
        memory: list[float] = []

        def listen(message: str) -> None:
            told.setdefault(re.findall(r": (\w+)", message)[0], time.perf_counter())
            memory.append(private_mb(pid))

        pid = connection.info.backend_pid
        connection.add_notice_handler(lambda notice: listen(notice.message_primary or ""))
        with timed_writes(server, rows) as during_move:
            start = wal_position(connection)
            whole = seconds(connection, "CALL snowflake_move('orders', 'wide')")
            wal = wal_position(connection) - start
        rates = {
            commit: trigger_rates(server, connection, rows, commit) for commit in ("on", "off")
        }
    copy = told["catching"] - told["copying"]
    return Costs(
        insert,
        copy,
        whole,
        wal / insert_wal,
        rates,
        during_move,
        during_insert,
        max(memory),
    )
