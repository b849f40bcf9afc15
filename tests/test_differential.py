"""Random queries must give the same rows with gene_routing on and off."""

import random
from collections import Counter

import pytest
from helpers import gene_table

TABLES = ["by_id", "by_key", "nullable", "unproven", "secured", "plain"]
USERS = [0, 1, 2, 3, 5, 4097, -1]


@pytest.fixture
def tables(db):
    for name, by, shards in [("by_id", "order_id", 4), ("by_key", "user_id", 3),
                             ("nullable", "order_id", 4), ("secured", "user_id", 4)]:  # fmt: skip
        gene_table(db, name, by, shards, "x int")
    gene_table(db, "unproven", "order_id", 4, "x int", check="")
    db.run(f"""
        -- One partition with its columns in another order, and partitions of its own.
        DROP TABLE by_id_1;
        CREATE TABLE turned (x int, gone int, user_id bigint NOT NULL, order_id bigint NOT NULL,
            CONSTRAINT by_id_check CHECK (gene_matches(order_id, user_id))) PARTITION BY LIST (x);
        ALTER TABLE turned DROP gone;
        CREATE TABLE turned_one PARTITION OF turned FOR VALUES IN (1);
        CREATE TABLE turned_rest PARTITION OF turned DEFAULT;
        ALTER TABLE by_id ATTACH PARTITION turned FOR VALUES WITH (MODULUS 4, REMAINDER 1);

        CREATE TABLE plain AS
        SELECT (u & 4095)::bigint << 10 | n AS order_id, u::bigint AS user_id, nullif(u % 4 + n, 2) AS x
        FROM unnest(ARRAY{USERS}) AS u, generate_series(0, 1) AS n;
        {"".join(f"INSERT INTO {table} TABLE plain;" for table in TABLES[:-1])}

        ALTER TABLE nullable ALTER order_id DROP NOT NULL, ALTER user_id DROP NOT NULL;
        INSERT INTO nullable VALUES (NULL, 1, 1), (1024, NULL, 2), (NULL, NULL, 3);
        INSERT INTO unproven VALUES (2048, 1, 1), (0, 3, 3);
        ALTER TABLE unproven ADD CHECK (gene_matches(order_id, user_id)) NOT VALID;
        INSERT INTO plain VALUES (NULL, NULL, NULL), (3072, 1, 5);
        ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_orders ON secured USING (order_id IN (1024, 1025, 2048, 5121));
        CREATE POLICY more ON secured FOR SELECT USING (order_id = 3072);
        GRANT ALL ON ALL TABLES IN SCHEMA public TO alice;
        ANALYZE
    """)
    return db


class Queries:
    """Writes queries with the parameters $1 (a user) and $2 (an order)."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.aliases = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def constant(self, column):
        user = self.random.choice(USERS)
        return user if column != "order_id" else (user & 4095) << 10 | self.pick(0, 1)

    def value(self, column):
        fixed = self.constant(column)
        parameter = "$2" if column == "order_id" else "$1"
        return self.pick(*[f"({fixed})"] * 4, f"({fixed})::bigint", parameter, parameter,
                         f"(SELECT {fixed})", "NULL", f"({fixed})::numeric")  # fmt: skip

    def condition(self, scope, depth=2):
        name = self.pick("order_id", "user_id", "order_id", "user_id", "x")
        column, other = (f"{self.pick(*scope)}.{name}" for _ in range(2))
        value = self.value(name)
        simple = [
            *[f"{column} = {value}", f"{value} = {column}"] * 2,
            *[f"{column} = {other}"] * 2,
            f"{column} = {self.pick(*scope)}.x",
            f"{column} {self.pick('IN', 'IN', 'NOT IN')} ({value}, {self.value(name)})",
            f"{column} = {self.pick('ANY', 'ALL')} ({self.pick('ARRAY[]::int[]', f'ARRAY[{value}::int]')})",
            f"{column} {self.pick('<>', '>=', 'IS NOT DISTINCT FROM')} {value}",
            f"{column} IS NULL",
            f"coalesce({column}, 1) = {value}",
        ]
        if depth == 0 or self.random.random() < 0.5:
            return self.pick(*simple)

        def inner():
            return self.condition(scope, depth - 1)

        def subquery(select):
            source, aliases = self.source(0, [])
            where = self.condition(aliases * 2 + scope, depth - 1)
            return f"(SELECT {aliases[0]}.{select} FROM {source} WHERE {where})"

        return self.pick(
            *[lambda: f"({inner()} AND {inner()})"] * 3,
            *[lambda: f"({inner()} OR {inner()})"] * 2,
            lambda: f"NOT ({inner()})",
            lambda: f"({inner()}) IS NOT TRUE",
            lambda: f"{self.pick('', 'NOT ')}EXISTS {subquery('x')}",
            lambda: f"{column} {self.pick('IN', 'NOT IN')} {subquery(name)}",
        )

    def source(self, depth, lateral):
        """A FROM item, and the aliases in it."""
        if depth and self.random.random() < 0.7:
            left, lefts = self.source(depth - 1, lateral)
            kind = self.pick("", "", "LEFT", "LEFT", "RIGHT", "FULL")
            right, rights = self.source(depth - 1, lefts if kind in ("", "LEFT") else [])
            name = self.pick("order_id", "user_id")
            on = f"{self.pick(*lefts)}.{name} = {self.pick(*rights)}.{name}"
            if self.random.random() < 0.6:
                on += f" AND {self.condition(lefts + rights, 0)}"
            return f"({left} {kind} JOIN {right} ON {on})", lefts + rights
        self.aliases += 1
        alias, table = f"a{self.aliases}", self.pick("by_id", "by_key", *TABLES)
        if self.random.random() < 0.25:
            where = self.condition(["s", "s", *lateral], 0)
            rest = self.pick("", "", "OFFSET 0", "UNION ALL TABLE by_key")
            table = f"{'LATERAL' * bool(lateral)} (SELECT * FROM {table} s WHERE {where} {rest})"
        return f"{table} {alias}", [alias]

    def query(self):
        source, aliases = self.source(self.pick(0, 1, 1, 2), [])
        table = self.pick("by_id", "by_key", "secured", "nullable")
        where, write_where = self.condition(aliases), self.condition(["w", "w", *aliases])
        return self.pick(
            *[f"SELECT * FROM {source} WHERE {where}"] * 5,
            f"SELECT * FROM {source}",
            f"UPDATE {table} w SET x = 9 FROM {source} WHERE {write_where} RETURNING w.*",
            f"DELETE FROM {table} w USING {source} WHERE {write_where} RETURNING w.*",
        )


@pytest.mark.parametrize("seed", [1, 2])
def test_routing_never_changes_a_result(tables, seed):
    queries, differing_plans = Queries(seed), 0
    sessions = [
        tables.another("alice", options=f"-c snowflake_ext.gene_routing={routing}")
        for routing in ("on", "off")
    ]
    for _ in range(600):
        query = queries.query()
        execute = f"EXECUTE q({queries.constant('user_id')}, {queries.constant('order_id')})"
        mode = queries.pick("force_generic_plan", "force_custom_plan")
        partitionwise = queries.pick("on", "off")
        results, plans = [], []
        for session in sessions:
            session.run(f"""BEGIN; SET LOCAL plan_cache_mode = {mode};
                            SET LOCAL enable_partitionwise_join = {partitionwise};
                            DEALLOCATE ALL; PREPARE q (int, bigint) AS {query}""")
            plans.append(session.plan(execute))
            results.append(Counter(session.rows(execute)))
            session.run("ROLLBACK")
        assert results[0] == results[1], f"{query}\n{execute} with {mode}"
        differing_plans += plans[0] != plans[1]
    assert differing_plans > 60
