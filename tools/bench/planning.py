"""What the planner's hooks save, and what they cost."""

from functools import partial

from tools.bench.measure import Ratios, loop, paired, per_second
from tools.sandbox import Server


def defaults(server: Server) -> Ratios:
    options = "-c synchronous_commit=off"
    rows = ["(u) VALUES ({key})", "VALUES (gene_next({key}), {key})"]

    def from_client(mode: str, row: str) -> float:
        script = f"\\set key random(1, 1000000)\nINSERT INTO filled {row.format(key=':key')}"
        return 1 / per_second(server, script, 1, mode, options, times=3000)

    with server.connect(options=options) as connection:
        connection.execute("""
            CREATE TABLE filled (id bigint PRIMARY KEY DEFAULT gene_default(), u bigint NOT NULL,
                                 CHECK (gene_matches(id, u))) PARTITION BY HASH (id gene_id_ops);
            SELECT gene_partition('filled', 16)
        """)
        ratios = []
        for way, mode, insert, key in [
            ("prepared", "prepared", "INSERT INTO filled {}", "n"),
            ("planned each time", "extended", "EXECUTE 'INSERT INTO filled {}' USING n", "$1"),
        ]:
            outside = [partial(from_client, mode, row) for row in rows]
            body = f"{insert}; COMMIT"
            inside = [loop(connection, body.format(row.format(key=key)), 500) for row in rows]
            title = f"insert through `gene_default()` to `gene_next`, {way}"
            ratios.append((title, paired(*outside)))
            ratios.append(("the same inside the server", paired(*inside)))
        return ratios


def nested_loops(server: Server) -> Ratios:
    """Needs `measure.lookups` to have run."""
    server.psql("""
        CREATE TABLE orders_by_user (LIKE orders) PARTITION BY HASH (user_id gene_key_ops);
        SELECT gene_partition('orders_by_user', 128);
        INSERT INTO orders_by_user TABLE orders;
        CREATE INDEX ON orders_by_user (user_id);
        CREATE INDEX ON orders_by_user (order_id);
        CREATE TABLE users AS SELECT user_id, user_id || '@example.com' AS email FROM orders;
        CREATE UNIQUE INDEX ON users (email);
        VACUUM ANALYZE orders_by_user, users;
    """)
    join = "PERFORM * FROM users JOIN {} USING (user_id) WHERE email = n || '@example.com'".format
    with server.connect() as on, server.connect(options="-c snowflake_ext.gene_routing=off") as off:
        rows = []
        for way, mode in [("planned each time", "custom"), ("prepared", "generic")]:
            for connection in (on, off):
                connection.execute(f"SET plan_cache_mode = force_{mode}_plan")
            by_other = loop(on, join("orders"), 10)
            ratio = paired(by_other, loop(on, join("orders_by_user"), 10))
            rows.append((f"join on the other key to the partition key, {way}", ratio))
        ratio = paired(loop(off, join("orders"), 10), by_other)
        return [*rows, ("that prepared join with `gene_routing` off to on", ratio)]


def other_tables(server: Server) -> Ratios:
    server.psql("""
        CREATE TABLE unrelated (id bigint PRIMARY KEY, n integer) PARTITION BY HASH (id);
        SELECT format('CREATE TABLE unrelated_%s PARTITION OF unrelated
                       FOR VALUES WITH (MODULUS 8, REMAINDER %1$s)', generate_series(0, 7)) \\gexec
    """)
    body = """EXECUTE 'SELECT FROM unrelated_0 WHERE id = 1';
              EXECUTE 'SELECT FROM unrelated WHERE n = 1'"""
    with server.connect() as loaded, server.connect() as bare:
        loaded.execute("LOAD 'snowflake_ext'")
        ratio = paired(loop(loaded, body, 100), loop(bare, body, 100))
    return [("queries on other tables, with the library loaded to without", ratio)]


def time_ranges(server: Server) -> Ratios:
    start, end = "'2025-01-05 10:00Z'", "'2025-01-05 10:15Z'"
    by_hand = f"id >= snowflake_floor({start}) AND id < snowflake_floor({end})"
    forms = {
        "snowflake_time": ("timed", "snowflake_time(id)"),
        "snowflake_parse": ("timed, snowflake_parse(id)", "created_at"),
    }
    rows = []
    with server.connect() as on, server.connect(options="-c snowflake_ext.time_routing=off") as off:
        on.execute("CREATE UNLOGGED TABLE timed (id bigint PRIMARY KEY, n integer)")
        for first, last in [(1, 1_000_000), (1_000_001, 10_000_000)]:
            on.execute(f"""INSERT INTO timed SELECT snowflake_make(to_timestamp(1735689600 + n), 1, 0), n
                           FROM (SELECT generate_series({first}, {last})) AS series (n)""")
            on.execute("VACUUM ANALYZE timed")
            for name, (source, time) in forms.items():
                query = f"EXECUTE $q$ SELECT sum(n) FROM {source} WHERE {{}} $q$".format
                natural = query(f"{time} >= {start} AND {time} < {end}")
                ratio = paired(loop(on, natural, 10), loop(on, query(by_hand), 10))
                rows.append((f"range of `{name}` to one of IDs, {last:,} rows", ratio))
                if first == 1 and name == "snowflake_time":
                    ratio = paired(loop(off, natural, 1), loop(on, natural, 1), rounds=9)
                    rows.append(("that range with `time_routing` off to on", ratio))
        on.execute("DROP TABLE timed")
    return rows


def ratios(server: Server) -> Ratios:
    return [*defaults(server), *nested_loops(server), *time_ranges(server), *other_tables(server)]
