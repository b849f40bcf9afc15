"""A subscriber to the table that is being resharded, and to the one that must equal it.

It applies whole transactions, so there too the two must be equal in every snapshot. A promoted
server has no slot, so each primary gets a new subscriber.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg

from tools.chaos.mover import DATABASE, DIFFERENCES
from tools.sandbox import Server
from tools.system import wait_until

PUBLICATION = "CREATE PUBLICATION shop FOR TABLE orders, ledger WITH (publish_via_partition_root)"
TABLES = """CREATE TABLE ledger (id bigint PRIMARY KEY, n integer);
            CREATE TABLE orders (LIKE ledger INCLUDING ALL)"""
IS_COPIED = "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"
ROWS = "TABLE orders ORDER BY id"
# A primary that shuts down keeps asking the subscriber, until that has flushed what it got.
SETTINGS: dict[str, object] = {"wal_retrieve_retry_interval": "100ms", "wal_writer_delay": "20ms"}


class Follower:
    def __init__(self, primary: Callable[[], Server]) -> None:
        self._primary = primary
        self._done = threading.Event()
        self._slots = (f"shop_{n}" for n in itertools.count())
        self._publisher: Server | None = None
        self._subscriber = self._new_subscriber()
        self.subscribers = self.comparisons = self.differences = 0
        primary().execute(PUBLICATION, DATABASE)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Goes on during the block, which must end with the primary down. Then it catches up."""
        with ThreadPoolExecutor(1) as pool:
            client = pool.submit(self._keep_comparing)
            try:
                yield
            finally:
                self._done.set()
        client.result()
        primary = self._primary().start()

        def has_caught_up() -> bool:
            # The last step of a table's copy waits for something to be sent.
            primary.execute("SELECT pg_logical_emit_message(true, '', '')", DATABASE)
            is_compared = self._compare()
            return is_compared and self._subscriber.execute(ROWS) == primary.execute(ROWS, DATABASE)

        wait_until(has_caught_up, "the subscriber has the primary's rows")
        primary.kill()

    def _keep_comparing(self) -> None:
        while not self._done.wait(0.1):
            self._compare()

    def _compare(self) -> bool:
        """Tells whether there was a subscriber with both tables to compare."""
        if (primary := self._primary()) is not self._publisher and not self._subscribe(primary):
            return False
        if not self._subscriber.value(IS_COPIED):
            return False
        self.differences += self._subscriber.value(DIFFERENCES)
        self.comparisons += 1
        return True

    def _subscribe(self, primary: Server) -> bool:
        if self._publisher:
            # A change that comes twice stops the subscriber before the tables can differ.
            self.differences += self._subscriber.log().count("duplicate key")
            self._subscriber.remove()
            self._publisher, self._subscriber = None, self._new_subscriber()
        # An attempt that a fault cuts short may leave its slot behind.
        source = f"CONNECTION '{primary.dsn(DATABASE)}' PUBLICATION shop"
        try:
            self._subscriber.execute(f"CREATE SUBSCRIPTION {next(self._slots)} {source}")
        except (psycopg.OperationalError, psycopg.InternalError):
            return False
        self._publisher = primary
        self.subscribers += 1
        return True

    def _new_subscriber(self) -> Server:
        server = self._primary().sandbox.blank(SETTINGS).start()
        server.execute(TABLES)
        return server
