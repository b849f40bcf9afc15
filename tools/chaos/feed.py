"""Writers that commit late, and readers that follow them by cursor from one fault to the next.

They have a database to themselves, since the other clients never commit and would hold its
horizon back for ever.
"""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from tools.chaos.history import Reading
from tools.chaos.outages import through_outages
from tools.sandbox import Connection, Server

DATABASE = "feed"
# For each table, its IDs and its horizon.
TABLES = {
    "plain": ("snowflake_next()", "snowflake_horizon()"),
    "gene": ("gene_next((random() * 4095)::bigint)", "gene_horizon()"),
}
WRITERS = [*TABLES] * 2


@dataclass
class Reader:
    table: str
    # Whether it lets time pass between taking its snapshot and asking for the horizon.
    is_slow: bool
    # What it has read in each era. IDs rise only within one, so each has its own cursor.
    read: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))

    def poll(self, connection: Connection, era: int) -> int:
        """Reads on from the cursor, and tells how many rows it got."""
        read = self.read[era]
        if self.is_slow:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
            time.sleep(0.02)
        query = f"""SELECT id FROM {self.table} WHERE era = %s AND id > %s
                    AND id < {TABLES[self.table][1]} ORDER BY id LIMIT 1000"""
        rows = connection.execute(query, [era, read[-1] if read else 0]).fetchall()
        read.extend(id for (id,) in rows)
        if self.is_slow:
            connection.execute("COMMIT")
        return len(rows)


class Feed:
    def __init__(
        self, seed: int, primary: Callable[[], tuple[Server, int]], is_hushed: Callable[[], bool]
    ) -> None:
        """`primary` gives the server and its era. While `is_hushed`, no transaction ends."""
        self._seed, self._primary, self._is_hushed = seed, primary, is_hushed
        self._done = threading.Event()
        self._readers = [Reader(table, is_slow) for table in TABLES for is_slow in (False, True)]
        self._turns = [0] * (len(WRITERS) + len(self._readers))
        self._clients: list[Future[None]] = []
        # How many prepared transactions outlived a fault.
        self.recovered = 0

        server, _ = primary()
        server.execute(f"CREATE DATABASE {DATABASE}")
        server.execute("CREATE EXTENSION snowflake_ext", DATABASE)
        for table, (default, _) in TABLES.items():
            columns = f"era integer, id bigint DEFAULT {default}, PRIMARY KEY (era, id)"
            server.execute(f"CREATE TABLE {table} ({columns})", DATABASE)

    def start(self) -> None:
        pool = ThreadPoolExecutor(len(self._turns))
        for n in range(len(self._turns)):
            session = partial(self._session, n, random.Random(f"{self._seed}/feed/{n}"))
            self._clients.append(pool.submit(through_outages, session, self._done))
        pool.shutdown(wait=False)

    def stop(self) -> None:
        self._done.set()

    def turns_from_now(self) -> Callable[[], bool]:
        """A test of whether each client has begun and ended a turn since this call."""
        goals = [turns + 2 for turns in self._turns]

        def have_been_taken() -> bool:
            for client in self._clients:
                if client.done():
                    client.result()
            return all(turns >= goal for turns, goal in zip(self._turns, goals, strict=True))

        return have_been_taken

    def finish(self) -> list[Reading]:
        """Lets the readers catch up, and returns what each should have read and what it did."""
        self.stop()
        for client in self._clients:
            client.result()
        server, last_era = self._primary()
        # A restart brings the horizon past gene IDs that are ahead of the clock.
        server.stop()
        readings = []
        with server.start().connect(DATABASE) as connection:
            for reader in self._readers:
                for era in range(last_era + 1):
                    read_live = len(reader.read[era])
                    while reader.poll(connection, era):
                        pass
                    stored = connection.execute(f"SELECT id FROM {reader.table} WHERE era = {era}")
                    readings.append(Reading({id for (id,) in stored}, reader.read[era], read_live))
        return readings

    def _session(self, n: int, dice: random.Random) -> None:
        server, era = self._primary()
        with closing(server.connect(DATABASE)) as connection:
            left = connection.execute(f"SELECT FROM pg_prepared_xacts WHERE gid = '{n}'")
            if left.rowcount:
                # Meanwhile the other writers go on, and the readers must not.
                self._linger(0.1)
                connection.execute(f"COMMIT PREPARED '{n}'")
                self.recovered += 1
            while not self._done.wait(0.005) and self._primary()[0] is server:
                if n < len(WRITERS):
                    self._write(connection, n, era, dice)
                else:
                    self._readers[n - len(WRITERS)].poll(connection, era)
                self._turns[n] += 1

    def _write(self, connection: Connection, n: int, era: int, dice: random.Random) -> None:
        rows = f"SELECT {era} FROM generate_series(1, {dice.randint(1, 20)})"
        connection.execute(f"BEGIN; INSERT INTO {WRITERS[n]} {rows}")
        ending = dice.choice(["COMMIT", "COMMIT", "ROLLBACK", *[f"COMMIT PREPARED '{n}'"] * 3])
        if "PREPARED" in ending:
            connection.execute(f"PREPARE TRANSACTION '{n}'")
        self._linger(dice.uniform(0, 0.02))
        connection.execute(ending)

    def _linger(self, seconds: float) -> None:
        time.sleep(seconds)
        while self._is_hushed() and not self._done.wait(0.01):
            pass
