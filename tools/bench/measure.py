"""The measurements. Each returns the median of several rounds, in which its cases take turns."""

import re
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial

from tools.sandbox import Connection, Server

Figures = dict[str, float]
Ratios = list[tuple[str, float]]
Case = Callable[[], float]

SETTINGS: dict[str, object] = {
    "fsync": "on",
    "wal_writer_delay": None,
    "shared_buffers": "1GB",
    "max_wal_size": "4GB",
    "min_wal_size": "1GB",
    "autovacuum": "off",
    "max_parallel_workers_per_gather": 0,
    "snowflake.node": 1,
}

OURS = "snowflake_next()"
MANY = "snowflake_next_many(n)"
NEXTVAL = "nextval('s')"
SHARD = "gene_shard(g, 16)"
SHARD_IN_SQL = "((g >> 10) & 4095) % 16"
COUNTER = "counter_next('c')"
CROWDED = "counter_next('c'), 10,000 counters"
KETAMA = "ketama_node(key, 100 nodes)"
MD5 = "md5(key)"
SEAL = "snowflake_seal(g, key, 'ord')"
UNSEAL = "snowflake_unseal(text, key, 'ord')"

USUAL = "usual_id()"
# In the manner of the function that is passed around: a query for each of the count and the clock.
CREATE_USUAL = """
    CREATE SEQUENCE usual;
    CREATE FUNCTION usual_id() RETURNS bigint LANGUAGE plpgsql AS $$
    DECLARE
        count bigint;
        ms bigint;
    BEGIN
        SELECT nextval('usual') % 4096 INTO count;
        SELECT floor(extract(epoch FROM clock_timestamp()) * 1000) INTO ms;
        RETURN (ms - 1288834974657) << 22 | 4096 | count;
    END $$"""

IN_A_SCAN = "SELECT count({call}) FROM (SELECT generate_series(1::bigint, {rows}) AS g) AS s"
AS_A_SET = "SELECT count(g) FROM (SELECT {call} AS g) AS s"
ALONE = """DO $$ DECLARE b bool;
           BEGIN FOR g IN 1..{rows} LOOP b := {call} IS NULL; COMMIT; END LOOP; END $$"""


def take_turns(cases: Mapping[str, Case], rounds: int) -> Figures:
    results = [{name: case() for name, case in cases.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in cases}


def paired(first: Case, second: Case, *, rounds: int = 101) -> float:
    """The time of `first` to that of `second`, in many short turns so that drift cancels out."""
    return statistics.median(first() / second() for _ in range(rounds))


def seconds(connection: Connection, query: str) -> float:
    start = time.perf_counter()
    connection.execute(query)
    return time.perf_counter() - start


def loop(connection: Connection, body: str, times: int) -> Case:
    """Times a loop inside the server."""
    program = f"DO $$ BEGIN FOR n IN 1..{times} LOOP {body}; END LOOP; END $$"
    return partial(seconds, connection, program)


def net_ns(
    connection: Connection, call: str, rows: int, baseline: str = "g", query: str = IN_A_SCAN
) -> float:
    """What `call` adds to each row of `query`."""
    with_call = seconds(connection, query.format(call=call, rows=rows))
    return (with_call - seconds(connection, query.format(call=baseline, rows=rows))) / rows * 1e9


def calls(server: Server, peers: dict[str, str]) -> Figures:
    """Nanoseconds per call. A million IDs fit within max_lead, so none of ours waits."""
    server.execute("CREATE DATABASE crowded")
    with server.connect() as one, server.connect("crowded") as many:
        many.execute("CREATE EXTENSION snowflake_ext")
        for batch in range(10):
            many.execute(f"SELECT counter_create('c{batch}.' || i) FROM generate_series(1, 1000) i")
        for connection in (one, many):
            connection.execute("SELECT counter_create('c', segment => 100000)")

        fast = [OURS, NEXTVAL, *peers.values(), "gene_next(g)", COUNTER, "comb_uuid()"]
        slow = [USUAL, "gen_random_uuid()", *(["uuidv7()"] if server.sandbox.major >= 18 else [])]
        slow += ["snowflake_encode(snowflake_next())", "snowflake_serial()"]
        nodes = "'{" + ",".join(f"10.0.0.{n}:11211" for n in range(100)) + "}'"
        sealed = "snowflake_seal(g, sha256(''), 'ord')"
        unsealed = f"snowflake_unseal({sealed}, sha256(''), 'ord')"
        series = "generate_series(1::bigint, 1000000)"
        cases = {
            **{call: partial(net_ns, one, call, 1_000_000) for call in fast},
            **{call: partial(net_ns, one, call, 200_000) for call in slow},
            MANY: partial(net_ns, one, "snowflake_next_many(1000000)", 1_000_000, series, AS_A_SET),
            CROWDED: partial(net_ns, many, COUNTER, 1_000_000),
            "clock_timestamp()": partial(net_ns, one, "clock_timestamp()", 1_000_000),
            SHARD: partial(net_ns, one, SHARD, 5_000_000),
            SHARD_IN_SQL: partial(net_ns, one, SHARD_IN_SQL, 5_000_000),
            KETAMA: partial(net_ns, one, f"ketama_node(g::text, {nodes})", 500_000, "g::text"),
            SEAL: partial(net_ns, one, sealed, 500_000),
            UNSEAL: partial(net_ns, one, unsealed, 500_000, sealed),
            MD5: partial(net_ns, one, "md5(g::text)", 500_000, "g::text"),
        }
        return take_turns(cases, 15)


def first_calls(server: Server, peers: dict[str, str]) -> Figures:
    """Nanoseconds for a call that is alone in its transaction. Needs `calls` to have run."""
    with server.connect(options="-c synchronous_commit=off") as connection:
        net = partial(net_ns, connection, rows=100_000, baseline="pg_backend_pid()", query=ALONE)
        alone = [OURS, NEXTVAL, *peers.values(), "gene_next(g)", COUNTER, "comb_uuid()", USUAL]
        return take_turns({call: partial(net, call) for call in alone}, 15)


def leases(server: Server) -> Figures:
    """Nanoseconds per lease, by its count. With a segment of 1, each is one durable write."""
    with server.connect() as connection:
        connection.execute("SELECT counter_create('leases', segment => 1)")
        lease = "counter_lease('leases', {})".format
        return take_turns(
            {n: partial(net_ns, connection, lease(n), 300) for n in ("10", "1000000000")}, 9
        )


def per_second(
    server: Server, script: str, clients: int, mode: str, options: str, times: int | None = None
) -> float:
    """The rate of `pgbench`, which runs the script so many `times`, or else for a second."""
    length = ["-t", times] if times else ["-T", 1]
    arguments = ["-n", "-M", mode, *length, "-c", clients, "-j", min(clients, 2), "-f", "-"]
    database = f"dbname=postgres options='{options}'"
    output = server.client("pgbench", *arguments, database, input=f"{script};\n")
    return float(re.findall(r"tps = ([0-9.]+)", output)[0])


def key_tables(server: Server, peers: dict[str, str]) -> dict[str, str]:
    """Makes an empty table for each kind of key, and returns their names by their default."""
    types = dict.fromkeys([NEXTVAL, OURS, *peers.values(), USUAL], "bigint")
    types |= dict.fromkeys(["comb_uuid()", "gen_random_uuid()"], "uuid")
    if server.sandbox.major >= 18:
        types["uuidv7()"] = "uuid"
    tables = {default: f"keyed_{n}" for n, default in enumerate(types)}
    for default, table in tables.items():
        server.execute(f"CREATE TABLE {table} (id {types[default]} PRIMARY KEY DEFAULT {default})")
    return tables


def inserts(server: Server, tables: dict[str, str], clients: int, rounds: int = 5) -> Figures:
    """One-row transactions per second, without waiting for their commits to be flushed."""

    def insert(table: str) -> float:
        server.execute(f"TRUNCATE {table}")
        script = f"INSERT INTO {table} DEFAULT VALUES"
        return per_second(server, script, clients, "prepared", "-c synchronous_commit=off")

    return take_turns({key: partial(insert, table) for key, table in tables.items()}, rounds)


def index_bytes(server: Server) -> Figures:
    """Bytes of primary key index per row, after inserting 300,000 rows."""
    rows = 300_000
    keys = dict.fromkeys([NEXTVAL, OURS, "gene_next(g)", COUNTER], "bigint")
    keys |= dict.fromkeys(["comb_uuid()", "gen_random_uuid()"], "uuid")
    keys |= dict.fromkeys(["snowflake_encode(snowflake_next())", "snowflake_serial()"], "text")
    sizes = {}
    for call, key_type in keys.items():
        server.execute(f"CREATE TABLE sized (id {key_type} PRIMARY KEY)")
        server.execute(f"INSERT INTO sized SELECT {call} FROM generate_series(1, {rows}) g")
        sizes[call] = server.value("SELECT pg_indexes_size('sized')") / rows
        server.execute("DROP TABLE sized")
    return sizes


def lookups(server: Server) -> tuple[Figures, Figures]:
    """Lookups per second in 128 partitions by order ID: planned each time, and prepared."""
    server.psql("""
        CREATE TABLE orders (order_id bigint PRIMARY KEY, user_id bigint NOT NULL,
                             CHECK (gene_matches(order_id, user_id)))
        PARTITION BY HASH (order_id gene_id_ops);
        SELECT gene_partition('orders', 128);
        INSERT INTO orders SELECT u << 10, u FROM generate_series(1::bigint, 500000) AS u;
        CREATE INDEX ON orders (user_id);
        VACUUM ANALYZE orders;
    """)
    script = "\\set u random(1, 500000)\n\\set o :u << 10\nSELECT * FROM orders WHERE {}".format
    unrouted = "-c snowflake_ext.gene_routing=off"
    ways = {
        "by the partition key": ("order_id = :o", ""),
        "by the other key": ("user_id = :u", ""),
        "by the other key, `gene_routing` off": ("user_id = :u", unrouted),
    }

    def rates(mode: str) -> Figures:
        cases = {
            way: partial(per_second, server, script(condition), 1, mode, options)
            for way, (condition, options) in ways.items()
        }
        return take_turns(cases, 9)

    return rates("extended"), rates("prepared")


def add_hash_partitions(connection: Connection, table: str, count: int) -> None:
    """As `gene_partition` does, for any operator class."""
    for n in range(count):
        bounds = f"FOR VALUES WITH (MODULUS {count}, REMAINDER {n})"
        connection.execute(f"CREATE TABLE {table}_{n} PARTITION OF {table} {bounds}")


def hashing(server: Server) -> Figures:
    """Seconds for a hash join and a hash aggregate on the key, by its operator class."""
    cases = {}
    with server.connect() as connection:
        connection.execute(
            "SET enable_mergejoin = off; SET enable_sort = off; SET work_mem = '1GB'"
        )
        for opclass in ("int8_ops", "gene_id_ops"):
            table = f"by_{opclass}"
            connection.execute(f"CREATE TABLE {table} (id bigint) PARTITION BY HASH (id {opclass})")
            add_hash_partitions(connection, table, 8)
            connection.execute(f"INSERT INTO {table} SELECT order_id FROM orders ORDER BY 1")
            connection.execute(f"VACUUM ANALYZE {table}")
            query = f"SELECT count(*) FROM (SELECT FROM {table} JOIN {table} b USING (id) GROUP BY id) g"
            cases[opclass] = partial(seconds, connection, query)
        return take_turns(cases, 7)


def foreign_keys(server: Server) -> float:
    """The time of inserts that refer to a gene table, to that of stock hash partitions."""
    cases = []
    with server.connect(options="-c synchronous_commit=off") as connection:
        for opclass in ("gene_id_ops", "int8_ops"):
            table = f"referenced_{opclass}"
            connection.execute(f"""
                CREATE TABLE {table} (LIKE orders INCLUDING CONSTRAINTS, PRIMARY KEY (order_id))
                PARTITION BY HASH (order_id {opclass})""")
            add_hash_partitions(connection, table, 16)
            connection.execute(f"""INSERT INTO {table} TABLE orders; ANALYZE {table};
                                   CREATE TABLE {table}_items (id bigint REFERENCES {table})""")
            cases.append(
                loop(connection, f"INSERT INTO {table}_items VALUES (n << 10); COMMIT", 500)
            )
        return paired(*cases)


def duplicates(server: Server) -> Figures:
    """Seconds for snowflake_duplicates(), by the number of rows, with 4 MB of work_mem."""
    cases = {}
    with server.connect() as connection:
        for rows in (300_000, 3_000_000):
            ids = f"SELECT hashint8extended(g, 0) AS id FROM generate_series(1, {rows}) g"
            connection.execute(f"CREATE TABLE audited_{rows} AS {ids}")
            connection.execute(f"VACUUM ANALYZE audited_{rows}")
            query = f"SELECT * FROM snowflake_duplicates('{{audited_{rows}}}', 'id')"
            cases[f"{rows:,}"] = partial(seconds, connection, query)
        return take_turns(cases, 5)
