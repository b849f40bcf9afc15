"""A smallint or integer key that is running out, whether or not the extension makes it."""

import re

import pytest

from support.checking import assert_finds, assert_well

END = 2**31 - 1
METRIC = "SELECT value FROM snowflake_metrics WHERE name = 'narrow_key_used_ratio'"


def follow(session, hint):
    session.run(re.search(r": (ALTER .*?)[.] ALTER TABLE rewrites", hint)[1])


@pytest.mark.parametrize(
    ("table", "end"),
    [
        ("CREATE TABLE t (id serial)", END),
        ("CREATE TABLE t (id smallserial)", 32767),
        ("CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY)", END),
        ("CREATE TABLE t (id serial); ALTER TABLE t ALTER id TYPE bigint", END),
        ("CREATE SEQUENCE t_id_seq; CREATE TABLE t (id integer DEFAULT nextval('t_id_seq'))", END),
        ("CREATE SEQUENCE t_id_seq CYCLE; CREATE DOMAIN d AS integer;"
         "CREATE TABLE t (id d DEFAULT nextval('t_id_seq'))", END),
        ("CREATE SEQUENCE t_id_seq MAXVALUE 99999; CREATE TABLE t (id int DEFAULT nextval('t_id_seq'))", 99999),
        ("CREATE TABLE t (id serial); CREATE VIEW v AS SELECT 1 AS id;"
         "ALTER VIEW v ALTER id SET DEFAULT nextval('t_id_seq')", END),
        ("CREATE TABLE t (id serial); ALTER SEQUENCE t_id_seq MAXVALUE 50000", 50000),
        ("CREATE TABLE t (id serial, n int) PARTITION BY LIST (n); CREATE TABLE t_all PARTITION OF t DEFAULT", END),
    ],
)  # fmt: skip
def test_a_key_46_short_of_its_end(db, table, end):
    db.run(f"{table}; SELECT setval('t_id_seq', {end // 2})")
    assert_well(db)
    assert db.value(METRIC) == pytest.approx(0.5, abs=0.001)

    db.run(f"SELECT setval('t_id_seq', {end - 46})")
    assert_finds(db, ("warning", "public.t.id", r"used 99[.]\d% of its values, and has 46 left"))
    db.run("INSERT INTO t SELECT FROM generate_series(1, 46)")
    (hint,) = assert_finds(db, ("error", "public.t.id", "used 100.0% .* has 0 left"))
    assert db.value(METRIC) == 1
    follow(db, hint)
    assert db.value("INSERT INTO t DEFAULT VALUES RETURNING id") == end + 1
    assert_well(db)


def test_a_sequence_that_falls_or_takes_steps(db):
    db.run(f"""CREATE SEQUENCE down AS integer INCREMENT -10 START -{END - 99};
               CREATE TABLE t (id int, low bigint DEFAULT nextval('down'));
               CREATE SEQUENCE owned START {END} OWNED BY t.id""")
    assert_finds(
        db,
        ("warning", "public.t.id", "has 1 left"),
        ("warning", "public.t.low", "has 11 left.*NO MINVALUE"),
    )


def test_a_narrow_column_that_refers_to_a_wide_key(db):
    db.run(f"""CREATE TABLE t (id bigserial PRIMARY KEY); SELECT setval('t_id_seq', {END - 5});
               CREATE TABLE child (t_id integer PRIMARY KEY REFERENCES t);
               CREATE TABLE below (id integer REFERENCES child)""")
    (hint,) = assert_finds(db, ("warning", "public.child.t_id", "has 5 left"))
    follow(db, hint)
    assert_finds(db, ("warning", "public.below.id", "has 5 left"))


def test_a_domains_default(db):
    db.run(
        f"CREATE SEQUENCE s START {END}; CREATE DOMAIN d AS int DEFAULT nextval('s'); CREATE TABLE t (id d)"
    )
    assert_finds(db, ("warning", "public.t.id", "has 1 left"))


def test_a_partition_key_has_another_way(db):
    db.run(f"CREATE TABLE t (id serial) PARTITION BY RANGE (id); SELECT setval('t_id_seq', {END})")
    assert_finds(db, ("error", "public.t.id", "partition key.*snowflake_move"))


def test_what_does_not_run_out(db):
    db.run(f"""CREATE SEQUENCE ring AS smallint CYCLE START 32767; CREATE SEQUENCE wide START {END};
               CREATE TABLE t (a smallint DEFAULT nextval('ring'), b integer DEFAULT nextval('wide') % 10);
               CREATE TABLE adopted (id serial); SELECT setval('adopted_id_seq', {END});
               SELECT snowflake_adopt('adopted', 'id', dry_run => false)""")
    assert_well(db)
    assert db.value(METRIC) == 0


def test_only_those_who_may_read_the_sequence_or_who_monitor_are_told(db, alice):
    db.run(f"CREATE TABLE t (id serial); SELECT setval('t_id_seq', {END})")
    assert_well(alice)
    assert db.value(f"SET ROLE pg_monitor; {METRIC}") == 1
    db.run("RESET ROLE; GRANT USAGE ON t_id_seq TO alice")
    assert_finds(alice, ("error", "public.t.id", "0 left"))

    db.run("BEGIN; DROP TABLE t")
    assert_finds(alice, ("warning", "public.t_id_seq", "has locked it"))
    db.run("ROLLBACK")
