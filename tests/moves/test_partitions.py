"""Calendar partitions come and go during a move, and their shards are resharded."""

import pytest

from support.moves.tables import (
    MOVE,
    PREPARE,
    UNDO,
    interrupted,
    leftovers,
    pause_at_switch,
    phase,
    schema,
    shards,
)

MONTHS = """
    CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next(), n int) PARTITION BY RANGE (id);
    SELECT snowflake_partition('t', '1 month', 0, dry_run => false, since => now() - interval '70 days');
    INSERT INTO t VALUES (snowflake_floor(now() - interval '70 days'), 1), (DEFAULT, 2), (DEFAULT, 3)"""
UPKEEP = "SELECT snowflake_partition('t', '1 month', 2, keep => {}, dry_run => false)"
LATER = "INSERT INTO t VALUES (snowflake_floor(now() + interval '40 days'), 4)"
WIDEN = "snowflake_widen('t', 'n'"
PLACES = "SELECT tableoid::regclass::text, * FROM t ORDER BY id"


@pytest.mark.slow
@pytest.mark.parametrize("keep", ["NULL", "'1 day'"])
def test_a_widening_follows_the_upkeep(db, alice, keep):
    alice.run(MONTHS)
    interrupted(alice, 1, WIDEN)
    alice.run(f"{UPKEEP.format(keep)}; {LATER}")
    assert not [notice for notice in alice.notices if "is not" in notice]
    rows, before = alice.rows(PLACES), schema(db)
    alice.run(f"CALL {WIDEN})")
    assert (alice.rows(PLACES), leftovers(db)) == (rows, [])
    assert len(rows) == (4 if keep == "NULL" else 3)
    assert schema(db) == {
        each.replace("n integer", "n bigint") for each in before if "snowflake_move" not in each
    }


@pytest.mark.parametrize(
    "target", ["", "PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF t2 DEFAULT"]
)
def test_a_partition_that_comes_with_rows_is_copied(alice, target):
    alice.run(f"{MONTHS}; CREATE TABLE t2 (LIKE t) {target}")
    alice.run(PREPARE)
    alice.run("""CREATE TABLE old (LIKE t); INSERT INTO old VALUES (5, 5);
                 ALTER TABLE t ATTACH PARTITION old FOR VALUES FROM (0) TO (9); INSERT INTO t VALUES (6, 6)""")
    alice.run(MOVE)
    assert alice.column("SELECT n FROM t ORDER BY n") == [1, 2, 3, 5, 6]


def test_the_upkeep_after_a_switch_leaves_the_way_back(db, alice):
    alice.run(MONTHS.replace(" t ", " t2 ").replace("'t'", "'t2'") + "; TRUNCATE t2")
    alice.run(
        "CREATE TABLE t (LIKE t2, PRIMARY KEY (id)); INSERT INTO t VALUES (snowflake_floor(now()), 1)"
    )
    alice.run(MOVE)
    alice.run(f"{UPKEEP.format('NULL')}; {LATER}")
    # The old table could not follow that.
    alice.run(UPKEEP.format("'1 day'"))
    assert any("is not dropped" in notice for notice in alice.notices)
    alice.run(UNDO)
    assert (alice.column("SELECT n FROM t ORDER BY n"), leftovers(db)) == ([1, 4], [])


def test_a_partition_that_is_detached_without_a_twin_stops_the_move(alice):
    alice.run(f"{MONTHS}; CREATE TABLE t2 (LIKE t)")
    alice.run(PREPARE)
    oldest = alice.rows(PLACES)[0][0]
    alice.run(f"ALTER TABLE t DETACH PARTITION {oldest}")
    alice.fails("55000", f"Gone is partition public.{oldest}", MOVE)
    alice.run(UNDO)
    assert phase(alice) == []


SHARDED_MONTHS = """
    CREATE TABLE t (id bigint PRIMARY KEY DEFAULT gene_default(), k bigint NOT NULL, CHECK (gene_matches(id, k)),
                    state varchar(9) CHECK (state IN ('new', 'paid'))) PARTITION BY RANGE (id);
    CREATE INDEX ON t (k) WHERE state IN ('new', 'paid');
    ALTER TABLE t ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO bob;
    DO $$ BEGIN EXECUTE format('CREATE TABLE first PARTITION OF t FOR VALUES FROM (0) TO (%s)
                                PARTITION BY HASH (id gene_id_ops)',
                               snowflake_floor(date_trunc('month', now()) + '1 month', 'gene')); END $$;
    SELECT gene_partition('first', 2), snowflake_partition('t', '1 month', 1, dry_run => false);
    CREATE TABLE items (id bigint REFERENCES t);
    INSERT INTO t (k) SELECT generate_series(1, 30); INSERT INTO items SELECT id FROM t"""


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 4])
def test_one_call_reshards_every_month_and_later_ones_follow(db, alice, count):
    alice.run(SHARDED_MONTHS)
    alice.run(f"CALL gene_reshard('t', {count})")
    alice.run(UPKEEP.format("NULL"))
    assert [len(shards(db, month)) for month in shards(db, "t")] == [count] * 3
    assert db.rows("SELECT count(*), count(DISTINCT tableoid) FROM t") == [(30, count)]
    assert (
        db.column(
            "SELECT relid FROM pg_partition_tree('t') JOIN pg_class ON oid = relid WHERE NOT relrowsecurity"
        )
        == []
    )
    # Before 18, VALIDATE doesn't mark a key's copies for the referenced partitions.
    invalid = "SELECT conname FROM pg_constraint WHERE NOT convalidated AND conparentid = 0"
    assert db.column(invalid) == leftovers(db) == []


def test_the_obstacle_of_any_month_is_named_before_the_first_is_resharded(db, alice):
    alice.run(f"{SHARDED_MONTHS}; CREATE VIEW v AS TABLE first_1")
    before = schema(db)
    alice.fails(
        "0A000", "view public.v, which depends on public.first_1", "CALL gene_reshard('t', 4)"
    )
    assert schema(db) == before


def divided_shards(count, parts=("old", "new")):
    """Shards with partitions of their own, of which the first has a setting that the others lack."""
    bounds = ["FOR VALUES FROM (0) TO (9) WITH (fillfactor = 70)", "DEFAULT"]
    yield """CREATE TABLE t (id bigint PRIMARY KEY, n int) PARTITION BY HASH (id gene_key_ops);
             CREATE TABLE items (id bigint REFERENCES t)"""
    for n in range(count):
        yield f"""CREATE TABLE t_{n} PARTITION OF t FOR VALUES WITH (MODULUS {count}, REMAINDER {n})
                      PARTITION BY RANGE (id);
                  CREATE INDEX ON t_{n} (n); GRANT SELECT ON t_{n} TO bob"""
        for part, bound in zip(parts, bounds, strict=True):
            yield f"CREATE TABLE t_{n}_{part} PARTITION OF t_{n} {bound}"
    yield "INSERT INTO t SELECT g, g FROM generate_series(1, 30) AS g; INSERT INTO items SELECT id FROM t"


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 4])
def test_new_shards_get_the_partitions_of_the_old(db, alice, count):
    alice.run(";".join(divided_shards(count)))
    alice.run("UPDATE t SET n = 0 WHERE id IN (1, 2, 30)")
    wanted = schema(db), alice.rows(PLACES)
    alice.run(";".join(["DROP TABLE t, items", *divided_shards(2)]))
    interrupted(alice, 5, f"gene_reshard('t', {count}")
    alice.run("UPDATE t SET n = 0 WHERE id IN (1, 2, 30)")
    alice.run(f"CALL gene_reshard('t', {count})")
    assert (schema(db), alice.rows(PLACES)) == wanted
    assert leftovers(db) == []


def test_a_partition_whose_name_is_too_long_to_carry_over_gets_a_number(alice):
    alice.run(";".join(divided_shards(2, ["x" * 50 + "1", "x" * 50 + "2"])))
    alice.run("CALL gene_split('t_1')")
    assert shards(alice, "t_3") == {"t_3_part1": (0, 9), "t_3_part2": ()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("difference", "problem"),
    [
        (
            "CREATE TABLE x PARTITION OF t_1 FOR VALUES FROM (50) TO (60)",
            "partitioned like public.x",
        ),
        ("ALTER TABLE t_1_new ADD CHECK (n > 0)", "public.t_1_new has CHECK"),
    ],
)
def test_shards_that_are_divided_differently_can_only_be_split(db, alice, difference, problem):
    alice.run(";".join([*divided_shards(2), difference]))
    before = schema(db)
    alice.fails("0A000", problem, "CALL gene_reshard('t', 3)")
    assert schema(db) == before
    alice.run("CALL gene_reshard('t', 4)")
    assert db.rows("SELECT count(*), count(DISTINCT tableoid) FROM t") == [(30, 8)]


def test_shards_that_end_at_maxvalue_can_go_on_to_months(alice):
    alice.run("""CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next()) PARTITION BY RANGE (id);
                 CREATE TABLE rest PARTITION OF t FOR VALUES FROM (0) TO (MAXVALUE);
                 CREATE TABLE items (id bigint REFERENCES t);
                 INSERT INTO t DEFAULT VALUES; INSERT INTO items TABLE t""")
    hints = []
    alice.connection.add_notice_handler(lambda notice: hints.append(notice.message_hint))
    alice.run(UPKEEP.format("NULL"))
    assert "snowflake_move()" in hints[0]
    end = alice.value("SELECT snowflake_floor(date_trunc('month', now()) + '1 month')")
    alice.run(f"""CREATE TABLE t2 (LIKE t) PARTITION BY RANGE (id);
                  CREATE TABLE t2_rest PARTITION OF t2 FOR VALUES FROM (0) TO ({end})""")
    alice.run(MOVE)
    alice.run("CALL snowflake_move_finish('t')")
    alice.run(UPKEEP.format("NULL"))
    assert len(shards(alice, "t")) == 3


@pytest.mark.parametrize("end", ["DROP TABLE late", "TRUNCATE late"])
def test_the_rows_of_a_partition_that_comes_and_goes_after_the_comparison_stay_gone(db, alice, end):
    alice.run("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE t2 (LIKE t);
                 CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (9); INSERT INTO t VALUES (1)""")
    with pause_at_switch(db, alice, MOVE) as blocker:
        blocker.run(f"""SET ROLE alice; CREATE TABLE late PARTITION OF t FOR VALUES FROM (9) TO (99);
                        INSERT INTO t VALUES (50); {end}""")
    assert alice.column("TABLE t") == [1]


def test_a_widened_gene_key_keeps_its_shards(alice):
    alice.run("""CREATE TABLE t (id int PRIMARY KEY) PARTITION BY HASH (id gene_key_int4_ops);
                 SELECT gene_partition('t', 3); INSERT INTO t SELECT generate_series(-5, 5)""")
    rows = alice.rows(PLACES)
    alice.run("CALL snowflake_widen('t', 'id')")
    assert alice.rows(PLACES) == rows
    alice.run("INSERT INTO t VALUES (1e12)")
