"""The planner's memory grows no faster than the partitions and the condition do."""

import pytest

from support.helpers import link

BETWEEN = "snowflake_time(id) BETWEEN to_timestamp(1.7e9 + {0}) AND to_timestamp(1.7e9 + {0} + 0.5)".format


def planning_bytes(session, query):
    """A statement is planned in that context. This one's subquery is never run."""
    measure = f"""SELECT used_bytes FROM pg_backend_memory_contexts
                  WHERE name = 'MessageContext' AND (random() < 2 OR ({query}) > 0)"""
    session.run(measure)
    return session.value(measure)


def nested(depth, leaf):
    condition = leaf(0)
    for n in range(1, depth):
        condition = f"({leaf(n)} {'AND' if n % 2 else 'OR'} {condition})"
    return condition


def ored(count, leaf):
    return " OR ".join(map(leaf, range(count)))


@pytest.fixture
def db(db):
    link(db, "far", db.server, db.database)
    db.run("""CREATE TABLE flat (id bigint PRIMARY KEY, user_id bigint NOT NULL, CHECK (gene_matches(id, user_id)));
              CREATE FOREIGN TABLE far (id bigint) SERVER far OPTIONS (table_name 'flat');
              CREATE TABLE genes (LIKE flat INCLUDING ALL) PARTITION BY HASH (id gene_id_ops);
              SELECT gene_partition('genes', 4)""")
    return db


@pytest.mark.parametrize("table", ["flat", "genes", "far"])
@pytest.mark.parametrize(("shape", "size"), [(nested, 20), (ored, 150)])
def test_ten_times_the_condition(db, table, shape, size):
    leaves = [BETWEEN, *["user_id = length(current_user) + {}".format] * (table == "genes")]
    for leaf in leaves:
        small, large = (
            planning_bytes(db, f"SELECT count(*) FROM {table} WHERE {shape(n, leaf)}")
            for n in (size, 10 * size)
        )
        assert large < 15 * small


@pytest.mark.parametrize("condition", [BETWEEN(0), "user_id = length(current_user)"])
@pytest.mark.slow
def test_ten_times_the_foreign_shards(db, condition):
    def with_shards(n):
        db.run(f"""CREATE TABLE t{n} (LIKE flat INCLUDING CONSTRAINTS) PARTITION BY HASH (id gene_id_ops);
                   SELECT gene_partition('t{n}', {n}, '{{far}}')""")
        return planning_bytes(db, f"SELECT count(*) FROM t{n} WHERE {condition}")

    assert with_shards(1500) < 15 * with_shards(150)
