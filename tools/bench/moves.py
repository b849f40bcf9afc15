"""What a move costs, and what it costs the application."""

import contextlib
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tools.bench.measure import seconds, take_turns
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
class Costs:
    insert_seconds: float
    copy_seconds: float
    move_seconds: float
    wal_to_insert: float
    logged_rate: float
    mirrored_rate: float
    longest_write_ms: float
    longest_idle_write_ms: float
    memory_mb: float


def write_rate(server: Server, rows: int) -> float:
    """Transactions a second from two clients, each an insert or an update."""
    scripts: list[object] = []
    for n, write in enumerate(WRITES):
        script = server.home / f"write{n}.sql"
        script.write_text(f"\\set key random(1, {rows})\n{write.format(key=':key')};\n")
        scripts += ["--file", script]
    output = server.client("pgbench", "-n", "-M", "prepared", "-c", 2, "-T", 1, *scripts)
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


@contextlib.contextmanager
def timed_writes(server: Server, rows: int) -> Iterator[list[float]]:
    """The milliseconds of each write of one client, which rests for one between them."""
    latencies: list[float] = []
    stop = threading.Event()

    def write() -> None:
        with server.connect() as connection:
            while not stop.wait(0.001):
                turn = len(latencies)
                query = WRITES[turn % 2].format(key=1 + turn * 7919 % rows)
                latencies.append(1000 * seconds(connection, query))

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield latencies
    finally:
        stop.set()
        writer.join()


def private_mb(pid: int) -> float:
    """The memory of a process, without what it shares."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def wal_position(connection: Connection) -> float:
    return float(connection.execute("SELECT pg_current_wal_insert_lsn() - '0/0'").fetchall()[0][0])


def trigger_rates(server: Server, connection: Connection, rows: int) -> tuple[float, float]:
    """The rates of writers with each form of the trigger, to that without one. Needs a move
    that has switched, and leaves its tables out of step."""

    def rate(mirrors: bool | None) -> float:
        connection.execute(f"""
            ALTER TABLE orders {"DISABLE" if mirrors is None else "ENABLE"} TRIGGER snowflake_move;
            SELECT snowflake_internal.as_owner(m, snowflake_internal.trigger_function(m, {bool(mirrors)}))
            FROM snowflake_internal.known_moves('pg_catalog') AS m""")
        return write_rate(server, rows)

    rates = take_turns({str(form): partial(rate, form) for form in (None, False, True)}, 5)
    return rates["False"] / rates["None"], rates["True"] / rates["None"]


def costs(server: Server, rows: int) -> Costs:
    with server.connect() as connection:
        connection.execute(SCHEMA.format(rows=rows))
        connection.execute("VACUUM ANALYZE orders")
        with timed_writes(server, rows) as idle:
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
        with timed_writes(server, rows) as latencies:
            start = wal_position(connection)
            whole = seconds(connection, "CALL snowflake_move('orders', 'wide')")
            wal = wal_position(connection) - start
        logged, mirrored = trigger_rates(server, connection, rows)
    copy = told["catching"] - told["copying"]
    return Costs(
        insert,
        copy,
        whole,
        wal / insert_wal,
        logged,
        mirrored,
        max(latencies),
        max(idle),
        max(memory),
    )
