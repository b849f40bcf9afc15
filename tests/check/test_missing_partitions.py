"""snowflake_check() finds each table of IDs whose inserts have no partition, or soon will have none."""

import pytest

from support.calendars import add_partition, call, month
from support.checking import assert_finds, assert_well

SHARDS = "PARTITION BY HASH (id gene_id_ops); SELECT gene_partition('t', 4)"
BELOW = f"CREATE TABLE t PARTITION OF top DEFAULT {SHARDS}"
PARENT = "CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_next())"
SEVEN = "CREATE FUNCTION uuid_generate_v7() RETURNS uuid RETURN comb_uuid()"


@pytest.mark.parametrize(
    "table",
    [
        f"CREATE TABLE t (id bigint) {SHARDS}",
        f"CREATE TABLE t (id bigint NOT NULL, u int NOT NULL, CHECK (gene_matches(id, u))) {SHARDS}",
        "CREATE TABLE t (u int) PARTITION BY HASH (u gene_key_int4_ops); SELECT gene_partition('t', 4)",
        f"CREATE TABLE top (id bigint, day date) PARTITION BY RANGE (day); {BELOW}",
        f"CREATE TABLE top (id bigint, kind text) PARTITION BY LIST (kind); {BELOW}",
    ],
)  # fmt: skip
def test_a_gene_table_that_lacks_a_shard(db, table):
    db.run(table)
    assert_well(db)
    db.run("DROP TABLE t_2")
    assert_finds(db, ("error", "public.t", "no partition for some.*gene_partition"))
    db.run("SELECT gene_partition('t', 4)")
    assert_well(db)


def test_a_plain_hash_of_ids_that_lacks_a_remainder(db):
    db.run("""CREATE TABLE t (id bigint DEFAULT snowflake_next(), other uuid DEFAULT comb_uuid())
              PARTITION BY HASH (id);
              CREATE TABLE t_0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0)""")
    assert_finds(db, ("error", "public.t", "each remainder"))


@pytest.mark.parametrize(
    ("setup", "key", "floor"),
    [
        (PARENT, "id bigint REFERENCES orders", "snowflake_floor"),
        (f"{PARENT}; CREATE TABLE items (id bigint PRIMARY KEY REFERENCES orders)", "id bigint REFERENCES items",
         "snowflake_floor"),
        ("", "id bigint, own bigint, CHECK (gene_matches(own, gene_shard(id)))", "snowflake_floor"),
        (SEVEN, "id uuid DEFAULT uuid_generate_v7()", "comb_floor"),
        (SEVEN, "id uuid DEFAULT {newest}()", "comb_floor"),
        (f"{SEVEN}; CREATE TABLE users (id uuid PRIMARY KEY DEFAULT uuid_generate_v7())", "id uuid REFERENCES users",
         "comb_floor"),
    ],
)  # fmt: skip
def test_months_that_run_out_on_a_key_from_elsewhere(db, setup, key, floor):
    key = key.format(newest="uuidv7" if db.server.sandbox.major >= 18 else "uuid_generate_v7")
    db.run(f"{setup}; CREATE TABLE t ({key}) PARTITION BY RANGE (id)")
    add_partition(db, "old", "MINVALUE", f"{floor}(now() - interval '30 days')")
    assert_finds(db, ("error", "public.t", "no partition for the new IDs in column id"))
    add_partition(
        db, "last", f"{floor}(now() - interval '30 days')", f"{floor}(now() + interval '2 days')"
    )
    assert_finds(db, ("warning", "public.t", "from .* it has no partition"))
    db.run(call())
    assert_well(db)


@pytest.mark.parametrize("sql_type", ["bigint", "uuid"])
def test_calendar_partitions_whose_ids_come_from_the_application(server, session, sql_type):
    daily = call("1 day", "1, time_zone => 'Pacific/Auckland'")
    session.run(f"CREATE TABLE t (id {sql_type}) PARTITION BY RANGE (id); {daily}")
    assert_well(session)
    server.set_clock(3 * 24 * 3600)
    assert_finds(session, ("error", "public.t", "no partition for the new IDs"))
    # By now it is an archive.
    server.set_clock(12 * 24 * 3600)
    assert_well(session)


def test_ranges_of_other_numbers_are_left_alone(db):
    db.run("CREATE TABLE t (id bigint) PARTITION BY RANGE (id)")
    add_partition(db, "t_2025_01", 202501, 202502)
    add_partition(db, "t_9999_99", month(-1), month(0))
    assert_well(db)
