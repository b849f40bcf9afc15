"""Clients that never commit, and faults chosen by a seed."""

import random
import struct
import threading
import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from tools.chaos.feed import DATABASE as FEED
from tools.chaos.feed import WRITERS, Feed
from tools.chaos.history import Batch, Reading
from tools.chaos.outages import through_outages
from tools.sandbox import Connection, Sandbox, Server
from tools.system import wait_until

DECADE = 10 * 365 * 86400
OFFSETS = [0, 0, 0.5, -0.003, -0.5, -2, -5, -30, -3600]
# The seconds between a client's calls. This few keep the processors busy.
PAUSE = 0.002

SETTINGS: dict[str, object] = {
    "max_prepared_transactions": len(WRITERS),
    # PostgreSQL times these by the wall clock.
    "wal_sender_timeout": 0,
    "wal_receiver_timeout": 0,
}


def ids(query: str, connection: Connection, size: int) -> Sequence[int]:
    """Fetches the IDs as one string of bytes, which keeps Python out of the way."""
    packed = f"SELECT string_agg(int8send(id), '') FROM ({query}) AS made (id)"
    data = connection.execute(packed, [size], binary=True).fetchall()[0][0]
    return array("q", struct.unpack(f">{len(data) // 8}q", data))


def lease(connection: Connection, size: int) -> Sequence[int]:
    leased = connection.execute("SELECT counter_lease('chaos', %s)", [size]).fetchall()[0][0]
    return range(leased.lower, leased.upper)


Fetch = Callable[[Connection, int], Sequence[int]]
PLAIN = partial(ids, "SELECT snowflake_next_many(%s)")
GENE = partial(ids, "SELECT gene_next(7) FROM generate_series(1, %s)")

QUIET = "quiet"


@dataclass(frozen=True)
class Client:
    series: str
    fetch: Fetch
    # The most that it asks for at once.
    most: int
    database: str = "postgres"

    def is_steady(self) -> bool:
        """Whether it goes on under a steady load. A bulk load could outrun the clock, and a
        counter's flushes would take each early mark along."""
        return self.series != "counter" and self.most < 10


CLIENTS = [
    Client("plain", PLAIN, 20_000),
    Client("plain", PLAIN, 20_000),
    Client("plain", PLAIN, 3),
    Client("plain", PLAIN, 20_000, QUIET),
    Client("gene", GENE, 200),
    Client("gene", GENE, 3),
    Client("gene", GENE, 200, QUIET),
    Client("counter", lease, 300),
    Client("counter", lease, 3),
]


def wait_for_an_early_mark(connection: Connection) -> None:
    """Returns once the mark has risen while the one before it still covered every ID."""

    def status(column: str) -> int:
        return int(connection.execute(f"SELECT {column} FROM snowflake_status").fetchall()[0][0])

    mark = status("mark")

    def has_risen_early() -> bool:
        nonlocal mark
        before, mark = mark, status("mark")
        return status("last_id") <= before < mark

    wait_until(has_risen_early, "a mark is raised early")


@dataclass(frozen=True)
class Primary:
    server: Server
    timeline: int = 1
    # How often WAL was lost on the way to it. Counters promise nothing across such a loss, so
    # each starts a new series for them.
    losses: int = 0


class Campaign:
    """One primary at a time, whose marks and failover margin must keep IDs rising."""

    def __init__(
        self, sandbox: Sandbox, seed: int, settings: dict[str, object] | None = None
    ) -> None:
        self.seed = seed
        self.random = random.Random(seed)
        self.history: list[Batch] = []
        self.readings: list[Reading] = []
        self.faults: Counter[str] = Counter()
        self.ids = 0
        self.early_marks = 0
        self._is_steady = False
        # A database whose clients are resting.
        self._resting: str | None = None
        self._lock = threading.Lock()
        self._done = threading.Event()
        # What the servers' clocks are set around, in seconds from the real one.
        self._true_offset = 0.0
        # The highest ID that clients have received on each timeline.
        self._highest: Counter[int] = Counter()
        server = sandbox.server(SETTINGS | (settings or {}), clock=True)
        server.execute(f"CREATE DATABASE {QUIET} TEMPLATE postgres", "template1")
        server.execute("SELECT counter_create('chaos')")
        self._wild_jump = DECADE
        if server.value("SHOW debug_assertions") == "on":
            # PostgreSQL's checkpointer fails an assertion if the clock goes back by 25 days.
            self._wild_jump = 20 * 86400
            server.reload({"snowflake_ext.max_clock_drift": "10d"})
        self._primary = Primary(server)
        # An old primary that still serves clients. They are a second set of CLIENTS.
        self._deposed: Primary | None = None
        self._answers = [0] * 2 * len(CLIENTS)
        # Its commits would take each early mark along.
        self.feed = Feed(seed, self._server_and_era, is_hushed=lambda: self._is_steady)

    def menu(self) -> list[Callable[[Server], None]]:
        """The faults of one round."""
        menu = [self.move_clock] * 3 + [self.kill_server, self.kill_backend, self.restart] * 2
        return [
            *menu,
            self.swap_databases,
            self.change_worker,
            self.promote_in_sync,
            self.promote_with_loss,
        ]

    def era(self, primary: Primary) -> int:
        """IDs must rise across all servers with the same era."""
        return 0

    def run(self, faults: int, ids: int, pause: float = PAUSE) -> None:
        """Goes on until there have been this many faults and IDs."""
        menu, self._pause = self.menu(), pause
        with ThreadPoolExecutor(len(self._answers)) as pool:
            self._clients = [pool.submit(self._client, n) for n in range(len(self._answers))]
            try:
                self.feed.start()
                while self.faults.total() < faults:
                    for fault in self.random.sample(menu, len(menu)):
                        self._let_clients_work(ids * self.faults.total() // faults)
                        fault(self._primary.server)
                        self.faults[fault.__name__] += 1
                self._let_clients_work(ids)
                self._done.set()
                self.readings = self.feed.finish()
            finally:
                self.feed.stop()
                self._done.set()
                self._primary.server.kill()

    def _server_and_era(self) -> tuple[Server, int]:
        primary = self._primary
        return primary.server, self.era(primary)

    def _primary_of(self, client: int) -> Primary | None:
        return self._primary if client < len(CLIENTS) else self._deposed

    def _is_resting(self, client: int) -> bool:
        return CLIENTS[client % len(CLIENTS)].database == self._resting

    def _client(self, n: int) -> None:
        sizes = random.Random(f"{self.seed}/{n}")
        through_outages(partial(self._fetch, n, sizes), self._done)

    def _fetch(self, n: int, sizes: random.Random) -> None:
        if not (primary := self._primary_of(n)):
            return
        client = CLIENTS[n % len(CLIENTS)]
        series = client.series
        name = f"{series} {primary.losses}" if series == "counter" else series
        with closing(primary.server.connect(client.database)) as connection:
            connection.execute("BEGIN")
            while not self._done.wait(self._pause) and self._primary_of(n) is primary:
                if (self._is_steady and not client.is_steady()) or self._is_resting(n):
                    continue
                asked = time.monotonic()
                values = client.fetch(connection, sizes.randint(1, client.most))
                era = 0 if series == "counter" else self.era(primary)
                with self._lock:
                    answered, place = time.monotonic(), (client.database, primary.timeline)
                    self.history.append(Batch(name, asked, answered, values, era, *place))
                    self._answers[n] += 1
                    if series != "counter":
                        self.ids += len(values)
                        self._highest[primary.timeline] = max(
                            self._highest[primary.timeline], values[-1]
                        )

    def _let_clients_work(self, ids: int = 0) -> None:
        """Returns once there are `ids` IDs, and each client has asked and been answered anew."""
        working = [n for n in range(len(self._answers)) if self._primary_of(n)]
        goals = {n: self._answers[n] + 2 for n in working if not self._is_resting(n)}
        has_feed_worked = self.feed.turns_from_now()

        def have_worked() -> bool:
            for client in self._clients:
                if client.done():
                    client.result()
            are_answered = all(self._answers[n] >= goals[n] for n in goals)
            is_fed = has_feed_worked() or self._resting is not None
            return is_fed and are_answered and self.ids >= ids

        wait_until(have_worked, "every client is served", 300)
        time.sleep(self.random.uniform(0, 0.1))

    @contextmanager
    def _sometimes_steady(self, server: Server) -> Iterator[None]:
        """Half of the time, has the fault strike a server that is raising its marks early.

        That takes a light load, and a clock that has caught up with the IDs. Other faults leave
        them far ahead of it, where a mark is raised only when an ID needs it.
        """
        if self.random.random() < 0.5:
            self._is_steady = True
            newest = "SELECT snowflake_time(greatest(mark, gene_mark)) FROM snowflake_status"
            server.set_clock(server.value(newest).timestamp() - time.time())
            with closing(server.connect()) as connection:
                for _ in range(self.random.randint(1, 5)):
                    wait_for_an_early_mark(connection)
                    self.early_marks += 1
            time.sleep(self.random.uniform(0, 0.25))
        yield
        self._is_steady = False

    # The faults. No server is started with a wild clock: it would have no way to know.

    def move_clock(self, server: Server) -> None:
        self._set_clock(server, [*OFFSETS, self._wild_jump, self._wild_jump])

    def kill_server(self, server: Server) -> None:
        with self._sometimes_steady(server):
            server.kill()
        self._start(server)

    def restart(self, server: Server) -> None:
        server.stop()
        self._start(server)

    def kill_backend(self, server: Server) -> None:
        with self._sometimes_steady(server):
            self._set_clock(server)
            server.kill_backend()

    def swap_databases(self, server: Server) -> None:
        """One database falls behind the others. After a crash it goes first, with the clock behind."""
        self._resting = QUIET
        self._set_clock_past(server, server.value("SELECT snowflake_next()"), 3)
        self._let_clients_work()
        server.execute(f"ALTER DATABASE {FEED} ALLOW_CONNECTIONS false")
        server.kill()
        self._resting = "postgres"
        server.set_clock(self._true_offset - 5)
        server.start()
        self._let_clients_work()
        server.execute(f"ALTER DATABASE {FEED} ALLOW_CONNECTIONS true")
        self._resting = None

    def change_worker(self, server: Server) -> None:
        server.reload({"snowflake_ext.worker_id": self.random.randrange(16)})

    def promote_in_sync(self, server: Server) -> None:
        standby = self._new_standby(server)
        # By its name, since a subscriber must not answer for it.
        server.reload({"synchronous_standby_names": "walreceiver"})
        self._let_clients_work()
        standby.catch_up_with(server)
        self._fail_over(server, standby, has_lost_wal=False)

    def promote_with_loss(self, server: Server) -> None:
        self._fail_over(server, self._lagging_standby(server), has_lost_wal=True)

    def _set_clock(self, server: Server, offsets: Sequence[float] = OFFSETS) -> None:
        server.set_clock(self._true_offset + self.random.choice(offsets))

    def _set_clock_past(self, server: Server, id: int, seconds: float) -> None:
        """Lets time pass until it is this long after the time in `id`."""
        made_at = server.value(f"SELECT snowflake_time({id})").timestamp()
        self._true_offset = max(self._true_offset, made_at + seconds - time.time())
        server.set_clock(self._true_offset)

    def _start(self, server: Server) -> Server:
        self._set_clock(server)
        return server.start()

    def _new_standby(self, server: Server) -> Server:
        return self._start(server.standby())

    def _lagging_standby(self, server: Server) -> Server:
        standby = self._new_standby(server)
        standby.catch_up_with(server)
        standby.disconnect()
        time.sleep(self.random.uniform(0.5, 2))
        return standby

    def _fail_over(self, old: Server, new: Server, has_lost_wal: bool) -> None:
        self._let_clients_work()
        with self._sometimes_steady(old):
            old.kill()
        self._promote(new, has_lost_wal)
        old.remove()

    def _promote(self, new: Server, has_lost_wal: bool) -> None:
        new.promote()
        self._primary = Primary(
            new, self._primary.timeline + 1, self._primary.losses + has_lost_wal
        )
