"""Random statements give the same rows with gene_routing on, off, and without partitions."""

from collections import Counter

import psycopg
import pytest

from support.random_queries import TYPES, Queries

BY_ID, BY_USER = "HASH (order_id gene_id_ops)", "HASH (user_id gene_key_ops)"
BY_AGE = "RANGE (order_id)"
OLD, LATER = 4, 1 << 30

# For each table: the key in its CHECK, whether that exempts old rows, and its partitioning.
TABLES = {
    "by_id": ("user_id", False, BY_ID),
    "by_key": ("user_id", False, BY_USER),
    "by_hashed_id": ("gene_hash(user_id)", False, BY_ID),
    "by_text_id": ("gene_hash(tenant)", False, BY_ID),
    "by_uuid": ("gene_hash(token)", False, "HASH (gene_hash(token) gene_key_int4_ops)"),
    "by_parent": ("gene_shard(user_id)", False, "HASH (user_id gene_id_ops)"),
    "exempt_by_key": ("user_id", True, BY_USER),
    "exempt_by_id": ("user_id", True, BY_ID),
    "aged": ("user_id", True, BY_AGE),
    "aged_unlike": ("gene_hash(tenant)", True, BY_AGE),
    "nullable": ("user_id", False, BY_ID),
    "unproven": ("user_id", False, BY_ID),
    "secured": ("user_id", False, BY_USER),
}

# Under a range, the partitioning of the old rows and of two periods.
LEVELS = {"aged": [None, BY_ID, BY_ID], "aged_unlike": [BY_ID, BY_ID, BY_USER]}

USERS = """(SELECT u::bigint AS user_id, ('é' || u)::varchar AS tenant, md5(u::text)::uuid AS token
            FROM unnest('{0,1,2,3,5,3072,4097}'::int[]) AS u) AS users"""


def create(db, name, is_partitioned, shards):
    key, exempts, by = TABLES[name]
    check = f"{f'order_id < {OLD} OR ' * exempts}gene_matches(order_id, {key})"
    db.run(f"""CREATE TABLE {name} (order_id bigint NOT NULL DEFAULT gene_default(), user_id bigint NOT NULL,
                   tenant varchar NOT NULL, token uuid NOT NULL, x int, CONSTRAINT c CHECK ({check}))
               {f"PARTITION BY {by}" * is_partitioned}""")
    bounds = ["MINVALUE", OLD, LATER, "MAXVALUE"]
    for n, level in enumerate(LEVELS.get(name, []) * is_partitioned):
        db.run(f"""CREATE TABLE {name}_{n} PARTITION OF {name} FOR VALUES FROM ({bounds[n]}) TO ({bounds[n + 1]})
                   {f"PARTITION BY {level}; SELECT gene_partition('{name}_{n}', {n + 2})" * bool(level)}""")
    if is_partitioned and by != BY_AGE:
        db.run(f"SELECT gene_partition('{name}', {shards})")


def fill(db, name):
    key, exempts, _ = TABLES[name]
    db.run(f"""INSERT INTO {name}
               SELECT CASE n WHEN 2 THEN user_id % {OLD} ELSE ({key} & 4095) << 10 | n * {LATER} END,
                      users.*, nullif(user_id % 4 + n, 2)
               FROM {USERS}, generate_series(0, {1 + exempts}) AS n;
               CREATE INDEX ON {name} (user_id); CREATE INDEX ON {name} (order_id);
               CREATE INDEX ON {name} (tenant); CREATE INDEX ON {name} (token)""")


@pytest.fixture
def tables(db):
    for schema in ["public", "flat"]:
        db.run(f"CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path = {schema}, public")
        for n, name in enumerate(TABLES):
            create(db, name, schema == "public", 4 - n % 2)
        if schema == "public":
            db.run("""
                -- One partition with its columns in another order, and partitions of its own.
                DROP TABLE by_id_1;
                CREATE TABLE turned (x int, gone int, token uuid NOT NULL, tenant varchar NOT NULL,
                    user_id bigint NOT NULL, order_id bigint NOT NULL,
                    CONSTRAINT c CHECK (gene_matches(order_id, user_id))) PARTITION BY HASH (user_id gene_key_ops);
                ALTER TABLE turned DROP gone;
                SELECT gene_partition('turned', 3);
                ALTER TABLE by_id ATTACH PARTITION turned FOR VALUES WITH (MODULUS 4, REMAINDER 1)
            """)
        for name in TABLES:
            fill(db, name)
        db.run(f"""
            ALTER TABLE nullable ALTER order_id DROP NOT NULL, ALTER user_id DROP NOT NULL;
            INSERT INTO nullable SELECT nullif(1024, user_id + 1023), nullif(user_id, 2), tenant, token
            FROM {USERS} WHERE user_id IN (1, 2);
            ALTER TABLE unproven DROP CONSTRAINT c;
            INSERT INTO unproven SELECT 2048, users.*, 1 FROM {USERS};
            ALTER TABLE unproven ADD CHECK (gene_matches(order_id, user_id)) NOT VALID;
            ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
            CREATE POLICY some_orders ON secured USING (order_id IN (1024, {LATER + 1024}, 2048, 5120));
            CREATE POLICY more ON secured FOR SELECT USING (order_id = 3072);
            GRANT USAGE ON SCHEMA {schema} TO alice; GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO alice;
            ANALYZE {", ".join(TABLES)}
        """)
    return db


def outcome(session, execute, shown):
    try:
        rows = session.rows(execute)
        return Counter(session.rows(shown) if shown else rows)
    except (
        psycopg.IntegrityError,
        psycopg.DataError,
        psycopg.errors.CardinalityViolation,
    ) as error:
        return error.sqlstate


@pytest.mark.parametrize("seed", [1, 2])
def test_routing_never_changes_a_result(tables, seed, request):
    every_row = " UNION ALL ".join(f"TABLE {name}" for name in TABLES)
    constants = {
        name: tables.column(
            f"SELECT DISTINCT {name} FROM ({every_row}) t WHERE {name} IS NOT NULL ORDER BY 1"
        )
        for name in TYPES
    }
    queries = Queries(seed, list(TABLES), list(TABLES)[:-1], constants)
    options = [
        "snowflake_ext.gene_routing=on",
        "snowflake_ext.gene_routing=off",
        "search_path=flat,public",
    ]
    sessions = [tables.another("alice", options=f"-c jit=off -c {option}") for option in options]
    differing_plans = inserts = 0
    for n in range(request.config.getoption("statements") // 2):
        statement, shown = queries.statement()
        prepare, execute = queries.prepared(statement)
        # Without the other joins, the planner takes nested loops over indexes.
        others = queries.pick("on", "off")
        settings = f"""SET LOCAL plan_cache_mode = force_{queries.pick("generic", "custom")}_plan;
                       SET LOCAL enable_partitionwise_join = {queries.pick("on", "off")};
                       SET LOCAL enable_hashjoin = {others}; SET LOCAL enable_mergejoin = {others};
                       SET LOCAL enable_seqscan = {others};"""
        # An index scan works its values out beforehand, and which plan has one is PostgreSQL's affair.
        can_fail = ".x = 99" in statement
        settings += (
            "SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off;" * can_fail
        )
        results, plans = [], []
        for session in sessions:
            session.run(f"BEGIN; {settings} DEALLOCATE ALL; {prepare}")
            plans.append(n < 100 and not can_fail and session.plan(execute))
            results.append(outcome(session, execute, shown))
            session.run("ROLLBACK")
        assert all(each == results[0] for each in results), f"{settings}\n{prepare};\n{execute}"
        differing_plans += plans[0] != plans[1]
        inserts += shown is not None and isinstance(results[0], Counter)
    assert differing_plans > 8 and inserts > 20
