"""What the horizon costs writers and readers."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tools.bench import measure
from tools.bench.measure import Ratios, loop, paired, seconds
from tools.bench.render import ratio_table
from tools.sandbox import Connection, Sandbox, Server

CONNECTIONS = 200
SETTINGS = measure.SETTINGS | {"max_connections": CONNECTIONS + 20, "synchronous_commit": "off"}

HORIZON, CONSTANT = "snowflake_horizon()", str(2**63 - 1)
POLL = "id FROM events WHERE id > {} AND id < {} ORDER BY id LIMIT 1000".format


@contextlib.contextmanager
def polling(connection: Connection, bound: str) -> Iterator[None]:
    """Follows the table by cursor from inside the server, until the block ends."""
    program = f"""
        DO $$ DECLARE last bigint := (SELECT max(id) FROM events); BEGIN LOOP
            last := coalesce((SELECT max(id) FROM (SELECT {POLL("last", bound)}) AS batch), last);
            COMMIT;
        END LOOP; END $$"""
    has_started = threading.Event()
    connection.add_notice_handler(handler := lambda _: has_started.set())
    with ThreadPoolExecutor(1) as pool:
        poller = pool.submit(connection.execute, program.replace("BEGIN", "BEGIN RAISE INFO '';"))
        try:
            if not has_started.wait(60) or poller.done():
                poller.result(0)
            yield
        finally:
            connection.cancel_safe()
    connection.remove_notice_handler(handler)


def inserts(server: Server) -> Ratios:
    with server.connect() as writer, server.connect() as reader:
        # The writer is a client that waits for each answer, and the poller never pauses.
        def beside(bound: str) -> float:
            with polling(reader, bound):
                return from_client(writer, "INSERT INTO events DEFAULT VALUES", 1000)

        ratio = paired(lambda: beside(HORIZON), lambda: beside(CONSTANT))
    return [("one-row inserts beside a poller, with the horizon to without", ratio)]


def from_client(connection: Connection, query: str, times: int) -> float:
    return sum(seconds(connection, query) for _ in range(times))


def polls(server: Server) -> Ratios:
    rows = []
    with contextlib.ExitStack() as stack:
        reader, *others = (stack.enter_context(server.connect()) for _ in range(1 + CONNECTIONS))
        reader.prepare_threshold = 0
        last = server.value("SELECT max(id) FROM events")
        queries = [POLL(last, bound) for bound in (HORIZON, CONSTANT)]
        outside = [partial(from_client, reader, f"SELECT {query}", 200) for query in queries]
        inside = [loop(reader, f"PERFORM {query}; COMMIT", 2000) for query in queries]
        for state, statement in [("idle", "SELECT"), ("in flight", "BEGIN; SELECT")]:
            for other in others:
                other.execute(f"{statement} snowflake_next()")
            title = f"empty poll with the horizon to without, {CONNECTIONS} writers {state}"
            rows.append((title, paired(*outside)))
            rows.append(("the same inside the server", paired(*inside)))
    return rows


def report(sandbox: Sandbox) -> str:
    server = sandbox.server(SETTINGS)
    server.psql("""
        CREATE TABLE events (id bigint PRIMARY KEY DEFAULT snowflake_next());
        INSERT INTO events SELECT FROM generate_series(1, 100000);
        VACUUM ANALYZE events;
    """)
    return ratio_table([*inserts(server), *polls(server)])
