"""Polls that would miss rows: those that are refused, and those that must be run again."""

import pytest

from support.helpers import held_up
from support.horizons import GENE, PLAIN
from support.upgrading import from_release, recreate_as
from tools import builds

# Ways to compare the ID of a table `t` with a horizon `h`.
POLLS = [
    "SELECT id FROM {t} WHERE id > 0 AND id < {h}() ORDER BY id",
    "SELECT id FROM {t} WHERE id BETWEEN 1 AND {h}() - 1",
    "SELECT max(id) FROM {t} WHERE {h}() > id",
    "SELECT id FROM {t} WHERE (0, id) < (0, {h}())",
    "SELECT id FROM {t} WHERE id < (SELECT {h}())",
    "SELECT id FROM {t} WHERE id < ALL (ARRAY[{h}()])",
    "SELECT id FROM {t} WHERE id < ALL (SELECT {h}())",
    "SELECT id FROM {t} WHERE id < ANY (SELECT {h}())",
    "SELECT id FROM {t}, (VALUES (0), ({h}())) AS v (bound) WHERE id < bound",
    "SELECT id FROM {t}, ROWS FROM (pi(), {h}()) AS f (pi, bound) WHERE id < bound",
    "SELECT id FROM {t}, {h}() AS bound WHERE id < bound",
    "SELECT id FROM {h}() AS b, LATERAL (SELECT id FROM {t} WHERE id < b LIMIT 9) AS batch",
    "WITH b AS MATERIALIZED (SELECT {h}() AS bound) SELECT id FROM {t} JOIN b ON id < bound",
    "WITH r AS MATERIALIZED (SELECT id FROM {t}) SELECT id FROM r WHERE id < {h}()",
    "SELECT id FROM (SELECT id FROM {t} ORDER BY id LIMIT 9) AS batch WHERE id < {h}()",
    "SELECT id FROM (SELECT 1::bigint AS id WHERE false UNION SELECT id FROM {t} LIMIT 9) AS u "
    "WHERE id < {h}()",
    "SELECT id FROM (SELECT id FROM {t} UNION ALL SELECT oid::bigint FROM pg_am WHERE false) AS u "
    "WHERE id < {h}()",
    "SELECT id FROM {t}_view WHERE id < {h}()",
    "SELECT id FROM {t} WHERE id < {h}_inlined()",
    "SELECT id FROM {t} WHERE id < {h}_stable()",
    "SELECT id FROM {t} WHERE id < {h}_volatile()",
]


def wrap(db, *tables):
    for table in tables:
        db.run(f"CREATE VIEW {table}_view WITH (security_barrier) AS SELECT id FROM {table}")
    for h in ("snowflake_horizon", "gene_horizon"):
        db.run(f"""
            CREATE FUNCTION {h}_inlined() RETURNS bigint STABLE RETURN {h}();
            CREATE FUNCTION {h}_stable() RETURNS bigint STABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN {h.upper()} (); END';
            CREATE FUNCTION {h}_volatile() RETURNS bigint SET work_mem = '1MB' RETURN {h}_stable()
        """)


def test_a_poll_with_the_horizon_of_the_other_kind_is_refused(db):
    db.run(PLAIN.table)
    wrap(db, "events")
    db.run(f"PREPARE poll AS {PLAIN.poll}; EXECUTE poll")
    for kind, other in [(PLAIN, GENE), (GENE, PLAIN)]:
        db.run(f"TRUNCATE events; ALTER TABLE events ALTER id SET DEFAULT {kind.next}")
        row = kind.insert(db)
        for poll in POLLS:
            right, wrong = (poll.format(t="events", h=k.horizon[:-2]) for k in (kind, other))
            assert db.column(right) == [row], right
            db.fails("42804", rf'"id" of "events".*Use {kind.horizon[:-2]}', wrong)
    db.fails("42804", "", "EXECUTE poll")
    for poll in POLLS[:-1]:
        with db.another() as new:
            new.fails("42804", "", poll.format(t="events", h="snowflake_horizon"))


def test_each_way_to_declare_gene_ids_counts(db):
    db.run("""
        CREATE DOMAIN gene_id AS bigint DEFAULT gene_next(snowflake_next());
        CREATE TABLE by_domain (id gene_id);
        CREATE TABLE by_check (id bigint, k bigint, CHECK (id < 9 OR gene_matches(id, k)));
        CREATE TABLE by_trigger (id bigint, k bigint);
        CREATE TRIGGER a BEFORE INSERT ON by_trigger FOR EACH ROW EXECUTE FUNCTION gene_assign(id, k);
        CREATE TABLE by_key (id bigint) PARTITION BY HASH (id gene_id_ops);
        CREATE TABLE by_child (id bigint);
        CREATE TABLE child (id bigint DEFAULT gene_next(7)) INHERITS (by_child)
    """)
    for table in ("by_domain", "by_check", "by_trigger", "by_key", "by_child"):
        db.fails("42804", "takes gene IDs", f"SELECT FROM {table} WHERE id < snowflake_horizon()")


def test_what_is_safe_is_not_refused(db):
    db.run(f"""
        {GENE.table};
        CREATE TABLE notes (id bigint DEFAULT snowflake_next(), event bigint);
        CREATE TABLE undeclared (id bigint)
    """)
    event = GENE.insert(db)
    db.run(f"INSERT INTO notes (event) VALUES ({event}); INSERT INTO undeclared VALUES (1)")
    for query in [
        "notes JOIN events e ON e.id = event WHERE notes.id < snowflake_horizon() AND e.id > 0",
        "events WHERE id < least(snowflake_horizon(), gene_horizon())",
        "events WHERE id < snowflake_horizon() AND id < gene_horizon()",
        "events WHERE id < ALL (ARRAY[snowflake_horizon(), gene_horizon()])",
        "events, ROWS FROM (snowflake_horizon(), gene_horizon()) AS f (a, b) WHERE id < b",
        "undeclared WHERE id < snowflake_horizon()",
        "events WHERE id < gene_horizon() FOR UPDATE SKIP LOCKED",
        "events, notes WHERE events.id > 0 AND events.id < gene_horizon() "
        "FOR UPDATE OF notes SKIP LOCKED",
    ]:
        assert db.rows(f"SELECT 1 FROM {query}") == [(1,)], query


@pytest.mark.once
def test_only_the_code_of_a_function_names_a_horizon(db):
    db.run(GENE.table)
    row, poll = GENE.insert(db), "SELECT id FROM events WHERE id < bound()"
    define = "CREATE OR REPLACE FUNCTION bound() RETURNS bigint LANGUAGE plpgsql AS $f${}$f$".format
    for remark in [
        "-- it's not snowflake_horizon()\n",
        "/* /* nested */ snowflake_horizon() */",
        "PERFORM 'it''s not snowflake_horizon()', name'\\';",
        "PERFORM E'it''s \\' snowflake_horizon()';",
        "PERFORM $a$ $$ ' snowflake_horizon() $a$ AS a$b$;",
        'PERFORM 1 AS "\' snowflake_horizon()";',
    ]:
        db.run(define(f"BEGIN {remark} RETURN {row + 1}; END"))
        assert db.column(poll) == [row], remark
        db.run(define(f'BEGIN {remark} RETURN "snowflake_horizon"(/* none */); END'))
        db.fails("42804", "", poll)


def test_a_poll_that_skips_locked_rows_is_refused(db):
    db.run(PLAIN.table)
    db.fails("0A000", "SKIP LOCKED", f"{PLAIN.poll} FOR UPDATE SKIP LOCKED")
    batch = "SELECT id FROM events WHERE id > 0 LIMIT 9 FOR UPDATE SKIP LOCKED"
    db.fails("0A000", "SKIP LOCKED", f"SELECT FROM ({batch}) AS b WHERE id < snowflake_horizon()")


def test_a_poll_of_a_foreign_table_is_refused(db):
    # The server has no address, and no statement gets as far as connecting to it.
    db.run("""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (extensions 'snowflake_ext');
        CREATE TABLE events (id bigint DEFAULT snowflake_next()) PARTITION BY RANGE (id);
        CREATE FOREIGN TABLE remote PARTITION OF events FOR VALUES FROM (0) TO (100) SERVER far;
        CREATE TABLE near PARTITION OF events FOR VALUES FROM (100) TO (MAXVALUE)
    """)
    wrap(db, "events", "remote")
    row = PLAIN.insert(db)
    assert db.column("SELECT id FROM events WHERE id > 100 AND id < snowflake_horizon()") == [row]
    for table in ("events", "remote"):
        for poll in POLLS:
            query = poll.format(t=table, h="snowflake_horizon")
            db.fails("0A000", 'foreign table "remote"', f"EXPLAIN {query}")


PARTED = """
    CREATE TABLE events (id bigint DEFAULT snowflake_next(), part integer) PARTITION BY LIST (part);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1)
"""
INSERT = "INSERT INTO {} (part) VALUES ({}) RETURNING id".format


@pytest.mark.parametrize("is_rewritten", [True, False], ids=["rewrite", "vacuum"])
def test_a_snapshot_from_before_the_rewrite_of_a_partition(db, is_rewritten):
    db.run(f"{PARTED}; CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2)")
    rows = [db.value(INSERT("events", part)) for part in (1, 2)]
    reader, old = db.another(), db.another()
    reader.run(f"PREPARE poll AS {PLAIN.poll}; EXECUTE poll")
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
    if is_rewritten:
        db.run("BEGIN; ALTER TABLE events_1 SET UNLOGGED")
        held_up(reader.fails, "40001", '"events_1"', "EXECUTE poll", by=db)
        old.fails("40001", '"events_1"', PLAIN.poll)
    else:
        db.run("VACUUM FULL events_1")
        assert old.column(PLAIN.poll) == rows
    assert reader.column("EXECUTE poll") == rows


@pytest.mark.parametrize(
    ("table", "attach"),
    [
        (PARTED, "ALTER TABLE events ATTACH PARTITION {0} FOR VALUES IN ({1})"),
        (
            "CREATE TABLE events (id bigint DEFAULT snowflake_next(), part integer)",
            "ALTER TABLE {0} INHERIT events",
        ),
    ],
    ids=["partition", "child"],
)
def test_a_plan_from_before_a_table_was_attached(db, table, attach):
    db.run(table)
    reader, rows = db.another(), [db.value(INSERT("events", 1))]
    reader.run(f"PREPARE poll AS {PLAIN.poll}; BEGIN")
    for part, is_empty in [(2, False), (3, True), (4, False)]:
        # The second round takes no new lock, and so hears of no change.
        assert reader.column("EXECUTE poll") == reader.column("EXECUTE poll") == rows
        name = f"events_{part}"
        db.run(f"CREATE TABLE {name} (LIKE events INCLUDING ALL); {attach.format(name, part)}")
        if not is_empty:
            reader.run("SAVEPOINT s")
            rows += [db.value(INSERT(name, part)), db.value(INSERT("events", 1))]
            reader.fails("40001", f'"{name}"', "EXECUTE poll")
            reader.run("ROLLBACK TO s")
    assert reader.column("EXECUTE poll") == rows


@pytest.mark.once
@from_release("0.2.0")
def test_the_update_names_the_views_that_will_be_refused(db, release):
    recreate_as(db, builds.source_of(release), release.version)
    db.run(f"""
        {GENE.table};
        CREATE VIEW sound AS {GENE.poll};
        CREATE VIEW unsound AS {PLAIN.poll};
        ALTER EXTENSION snowflake_ext UPDATE
    """)
    (warning,) = (notice for notice in db.notices if "horizon" in notice)
    assert "view unsound may use a horizon" in warning
    db.fails("42804", "", "TABLE unsound")
