"""A table that is resharded over and over while it is written to, from one fault to the next.

Each write goes to a second table too, which is never moved. A promotion may lose a commit, but
loses it for both, so the two must be equal in every snapshot.
"""

import random
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from tools.chaos.outages import through_outages
from tools.sandbox import Connection, Server

DATABASE = "shop"
KEYS = 2000
# Two of these steps split each shard in turn, and two move the whole table.
SHARDS = [2, 4, 3, 6]

SCHEMA = f"""
    CREATE EXTENSION snowflake_ext;
    CREATE TABLE ledger (id bigint PRIMARY KEY, n integer);
    CREATE TABLE orders (LIKE ledger INCLUDING ALL) PARTITION BY HASH (id gene_key_ops);
    SELECT gene_partition('orders', {SHARDS[-1]});
    INSERT INTO ledger SELECT generate_series(1, {KEYS}), 0;
    INSERT INTO orders TABLE ledger"""
WRITES = [
    "INSERT INTO {table} AS t VALUES ({key}, 0) ON CONFLICT (id) DO UPDATE SET n = t.n + 1",
    "DELETE FROM {table} WHERE id = {key}",
    "DELETE FROM {table} WHERE id = {key} + 1; UPDATE {table} SET id = id + 1 WHERE id = {key}",
]
DIFFERENCES = """SELECT count(*) FROM orders FULL JOIN ledger USING (id)
                 WHERE orders.n IS DISTINCT FROM ledger.n"""


class Mover:
    def __init__(self, seed: int, primary: Callable[[], Server]) -> None:
        self._primary = primary
        self._dice = random.Random(f"{seed}/mover")
        self._done = threading.Event()
        self.calls = self.reshards = self.comparisons = self.differences = 0
        primary().execute(f"CREATE DATABASE {DATABASE}")
        primary().execute(SCHEMA, DATABASE)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Goes on during the block, and then brings the last move to its end."""
        with ThreadPoolExecutor(2) as pool:
            sessions = [partial(self._session, turn) for turn in (self._reshard, self._write)]
            clients = [pool.submit(through_outages, each, self._done) for each in sessions]
            try:
                yield
            finally:
                self._done.set()
                # PostgreSQL sleeps by the wall clock, so a call may be waiting for it to come back.
                self._primary().kill()
        for client in clients:
            client.result()
        with self._primary().start().connect(DATABASE) as connection:
            self._reshard(connection)
            self._write(connection)
        self._primary().kill()

    def _session(self, turn: Callable[[Connection], None]) -> None:
        server = self._primary()
        with closing(server.connect(DATABASE)) as connection:
            while not self._done.wait(0.03) and self._primary() is server:
                turn(connection)

    def _reshard(self, connection: Connection) -> None:
        self.calls += 1
        shards = SHARDS[self.reshards % len(SHARDS)]
        connection.execute(f"CALL gene_reshard('orders', {shards}, batch => 200, pause => '20 ms')")
        self.reshards += 1

    def _write(self, connection: Connection) -> None:
        write = self._dice.choices(WRITES, weights=[4, 1, 1])[0]
        key = self._dice.randrange(KEYS)
        connection.execute("; ".join(write.format(table=t, key=key) for t in ("orders", "ledger")))
        self.differences += connection.execute(DIFFERENCES).fetchall()[0][0]
        self.comparisons += 1
