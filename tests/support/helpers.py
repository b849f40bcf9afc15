"""What the tests share."""

import contextlib
import itertools
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tools import staging
from tools.system import REPOSITORY, wait_until

HOUR = 3600
DECADE = 10 * 365 * 24 * HOUR

# For each form of key: the type of a column k, the key in a CHECK, and a value from a number n.
KEY_FORMS = [
    ("bigint", "k", "n"),
    ("smallint", "k", "-n"),
    ("bigint", "gene_shard(k)", "n << 10"),
    ("bigint", "gene_hash(k)", "n * 4096"),
    ("text", "gene_hash(k)", "'é' || n"),
    ("varchar(20)", "gene_hash(value => k)", "'shop ' || n"),
    ("uuid", "gene_hash(k)", "md5(n::text)::uuid"),
]


class Session:
    """A connection that stays open, and keeps the warnings that it is sent."""

    def __init__(self, server, database="postgres", user="postgres", **options):
        self.server, self.database = server, database
        self.connection = server.connect(database, user, **options)
        self.pid = self.connection.info.backend_pid
        self.notices = []
        self.connection.add_notice_handler(lambda n: self.notices.append(n.message_primary))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # A thread that is still waiting for a result would go on to read the freed connection,
        # and take the results of the next one to be opened.
        if self.connection.lock.acquire(blocking=False):
            self.connection.close()
            self.connection.lock.release()

    def __del__(self):
        with contextlib.suppress(AttributeError):
            self.connection.close()

    def another(self, user="postgres", **options):
        return Session(self.server, self.database, user, **options)

    def rows(self, query, *parameters):
        """The rows of the last statement in `query`."""
        cursor = self.connection.execute(query, parameters or None)
        while cursor.nextset():
            pass
        return cursor.fetchall() if cursor.description else []

    run = rows

    def column(self, query, *parameters):
        return [row[0] for row in self.rows(query, *parameters)]

    def value(self, query, *parameters):
        (value,) = self.column(query, *parameters)
        return value

    def fails(self, sqlstate, pattern, query, *parameters):
        """Asserts an error whose message, detail or hint matches `pattern`, and returns it."""
        with pytest.raises(psycopg.Error) as caught:
            self.rows(query, *parameters)
        assert caught.value.sqlstate == sqlstate, caught.value
        assert re.search(pattern, str(caught.value), re.DOTALL), caught.value
        return caught.value

    def copy(self, target, text):
        with self.connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            copy.write(text)

    def plan(self, query):
        return "\n".join(self.column(f"EXPLAIN (COSTS OFF) {query}"))

    def wait_until_waiting(self, kind):
        """Returns the event once pg_stat_activity shows this session in that type of wait."""
        query = f"""SELECT wait_event FROM pg_stat_activity
                    WHERE pid = {self.pid} AND wait_event_type = '{kind}'"""
        seen = []
        wait_until(lambda: seen.extend(self.server.execute(query)) or seen, f"a {kind} wait")
        return seen[0][0]


def wait_until_blocked(session, by):
    query = f"SELECT {by.pid} = ANY (pg_blocking_pids({session.pid}))"
    with session.another() as observer:
        wait_until(lambda: observer.value(query), "the session waits for the other")


def held_up(method, *arguments, by, until="COMMIT"):
    """The result of a session's method, which must wait for the session `by` to run `until`."""
    with in_background(method, *arguments) as call:
        wait_until_blocked(method.__self__, by)
        by.run(until)
        return call.result(60)


def assert_no_crash(server):
    log = server.log() if (server.home / "log").exists() else ""
    signs = r"panicked|PANIC:|TRAP:|terminated by signal (6|7|11)|leak:|not closed"
    found = re.search(signs, log)
    assert not found, log[max(found.start() - 500, 0) : found.end() + 3000]


def remove_servers(sandbox, keep=None):
    servers = [server for server in sandbox.servers if server is not keep]
    try:
        for server in servers:
            assert_no_crash(server)
    finally:
        for server in servers:
            server.remove()


def add_database(server, name, options=""):
    """Creates a database that has the extension."""
    server.execute(f"CREATE DATABASE {name} {options}")
    server.execute("CREATE EXTENSION snowflake_ext", name)


def link(session, name, server, database="postgres"):
    """Makes a database a foreign server of the session's, and returns `server`."""
    session.run(f"""
        CREATE EXTENSION IF NOT EXISTS postgres_fdw;
        CREATE SERVER "{name}" FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{server.home}', dbname '{database}');
        CREATE USER MAPPING FOR PUBLIC SERVER "{name}"
            OPTIONS (user 'postgres', password_required 'false')""")
    return server


def skip_without_module(sandbox, name):
    modules = staging.staged_directory(sandbox.pg_config, "--pkglibdir", sandbox.stage)
    if not (modules / f"{name}.so").exists():
        pytest.skip(f"{name} is not installed")


def c_library(sandbox, name):
    return sandbox.compile(REPOSITORY / f"tests/support/c/{name}.c")


def settings(**values):
    return {f"snowflake_ext.{name}": value for name, value in values.items()}


def admit(session, *roles):
    """Lets the roles create counters and make claims."""
    session.run(f"GRANT CREATE ON SCHEMA snowflake_counter TO {', '.join(roles)}")


def rises(values):
    return all(a < b for a, b in itertools.pairwise(values))


def seconds_ahead(twitter_id):
    """How far the time in a plain or gene ID is ahead of the real clock."""
    return ((twitter_id >> 22) + 1288834974657) / 1000 - time.time()


def concurrently(count, work):
    """The results of work(0) to work(count - 1), run at once."""
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


@contextlib.contextmanager
def in_background(work, *arguments):
    """A future for work(*arguments)."""
    pool = ThreadPoolExecutor(1)
    try:
        yield pool.submit(work, *arguments)
    finally:
        pool.shutdown(wait=False)


@contextlib.contextmanager
def repeating(*jobs):
    """Runs each job over and over in a thread of its own, and passes on any failure.

    Yields a function that tells whether all jobs are still running.
    """
    stop = threading.Event()

    def repeat(job):
        while not stop.is_set():
            job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        futures = [pool.submit(repeat, job) for job in jobs]
        try:
            yield lambda: not any(future.done() for future in futures)
        finally:
            stop.set()
        for future in futures:
            future.result()


@contextlib.contextmanager
def steady_traffic(db, *transactions):
    """Repeats each in a session of its own, from some time before the block until its end."""
    done = []

    def client(transaction):
        session = db.another()
        return lambda: done.append(session.run(transaction))

    with repeating(*map(client, transactions)):
        wait_until(lambda: len(done) > 50, "the application runs")
        yield


def gene_table(
    session, name, by, shards, columns="", check="CHECK (gene_matches(order_id, user_id))"
):
    """An orders table, partitioned by order_id or by user_id."""
    opclass = {"order_id": "gene_id_ops", "user_id": "gene_key_ops"}[by]
    parts = ["order_id bigint NOT NULL", "user_id bigint NOT NULL", columns, check]
    session.run(f"""
        CREATE TABLE {name} ({", ".join(filter(None, parts))}) PARTITION BY HASH ({by} {opclass});
        SELECT gene_partition('{name}', {shards})
    """)


def event_trigger(session, name, event, body):
    """Creates it, and a function of the same name that runs these statements."""
    session.run(f"""CREATE FUNCTION {name}() RETURNS event_trigger LANGUAGE plpgsql
                    AS $$ BEGIN {body}; END $$;
                    CREATE EVENT TRIGGER {name} ON {event} EXECUTE FUNCTION {name}()""")


def assert_matches_file(lines, path, request):
    text = "\n".join(lines).rstrip() + "\n"
    if request.config.getoption("accept"):
        path.write_text(text)
    assert text == path.read_text()


def psql_output(session, script):
    """What psql prints for a script that may fail, with each error's SQLSTATE."""
    psql = [session.server.sandbox.bindir / "psql", "-X", "-a", "-q", "-v", "VERBOSITY=verbose"]
    output = subprocess.run(
        psql,
        input=script.read_text(),
        env=session.server.client_environment(session.database) | {"PGCLIENTENCODING": "UTF8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    ).stdout
    # Verbose errors also show a line of source.
    return [line.rstrip() for line in output.splitlines() if not line.startswith("LOCATION:")]
