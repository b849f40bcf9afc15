"""snowflake_check() on rows whose IDs are above the generator's."""

import re

import pytest

from support.checking import CHECK, assert_finds, assert_well
from support.helpers import HOUR, Session, gene_table, repeating, settings

LATER = "snowflake_floor(now() + '1 hour')"
TABLE = "CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next())"
AHEAD = ("error", "public.t.id", "may be made again")


def follow(session, hint):
    session.run(re.search(r"SELECT setval\(.*\)", hint)[0])


@pytest.mark.parametrize("call", ["snowflake_next()", "gene_next(7)"])
def test_a_table_restored_from_a_server_whose_clock_was_ahead(box, call):
    source, target = (
        box.server(settings(layout="js"), clock=True),
        box.server(settings(layout="js")),
    )
    for table, hours in [("t", 2), ("u", 1)][::-1]:
        source.set_clock(hours * HOUR)
        source.execute(f"CREATE TABLE {table} (id bigint PRIMARY KEY DEFAULT {call})")
        source.execute(f"INSERT INTO {table} SELECT FROM generate_series(1, 10)")
    target.psql(source.client("pg_dump", "--table=t", "--table=u"))
    session = Session(target)
    highest = session.value("SELECT max(id) FROM t")
    both = ("error", "public.t.id", f"highest is {highest},"), ("error", "public.u.id", "setval")
    for hint in assert_finds(session, *both):
        follow(session, hint)
    assert_well(session)
    assert session.value(f"SELECT {call}") > highest


def test_ids_out_of_the_marks_reach_get_another_hint(db):
    db.run(f"{TABLE}; INSERT INTO t VALUES (9223372036854775807)")
    (hint,) = assert_finds(db, AHEAD)
    assert "max_clock_drift" in hint and "setval" not in hint
    db.run("UPDATE t SET id = DEFAULT")
    assert_well(db)


def test_ids_under_the_mark_or_from_a_peer_are_not_ahead(server, session):
    session.run(f"{TABLE}; INSERT INTO t VALUES (-1), (1), (snowflake_floor(now() + '3 s'))")
    assert_well(session)
    server.set_clock(HOUR)
    session.run("INSERT INTO t DEFAULT VALUES")
    server.set_clock(0)
    assert_well(session)


@pytest.mark.slow
def test_concurrent_inserts_raise_no_alarm_when_only_the_mark_covers_them(server):
    session, writer = Session(server), Session(server)
    session.run(f"{TABLE} PARTITION BY HASH (id)")
    for n in range(200):  # so that rows arrive while the indexes are being read
        session.run(
            f"CREATE TABLE t{n} PARTITION OF t FOR VALUES WITH (MODULUS 200, REMAINDER {n})"
        )
    session.run("SELECT setval('snowflake_internal.dumped_mark', snowflake_floor(now() + '1 min'))")
    # Each row is above every earlier mark.
    leap = """SELECT setval('snowflake_internal.dumped_mark', mark + (1000::bigint << 22))
              FROM snowflake_status"""
    with repeating(lambda: (writer.run(leap), writer.run("INSERT INTO t DEFAULT VALUES"))):
        for _ in range(30):
            assert_well(session)
    assert session.value("SELECT count(*) FROM t") > 30


@pytest.mark.parametrize(
    ("definition", "is_id"),
    [
        ("CREATE TABLE t (id bigint DEFAULT gene_next(snowflake_next()), u int)", True),
        ("CREATE TABLE t (u int, id d2)", True),
        ("CREATE TABLE t (u int, id d2 DEFAULT 0)", False),
        ("CREATE TABLE t (u int, id bigint CHECK (gene_matches(id, u)))", True),
        ("CREATE TABLE t (u int, id d2 DEFAULT 0, CHECK (id < 9 OR gene_matches(id, u)))", True),
        ("CREATE TABLE t (u int, id bigint, CHECK (gene_matches(key => u, id => id)))", True),
        ("CREATE TABLE t (u bigint, id bigint, CHECK (gene_matches(u, id)))", False),
        ("CREATE TABLE t (u bigint, id bigint, CHECK (gene_matches(0, id)))", False),
        (
            """CREATE TABLE t (u int, id bigint); CREATE TRIGGER g BEFORE INSERT ON t
               FOR EACH ROW EXECUTE FUNCTION gene_assign('id', 'u')""",
            True,
        ),
        ("CREATE TABLE t (id bigserial, u int)", False),
        (
            """CREATE SCHEMA s; CREATE FUNCTION s.snowflake_next() RETURNS bigint RETURN 1;
               CREATE TABLE t (id bigint DEFAULT s.snowflake_next(), u int)""",
            False,
        ),
    ],
)
def test_which_columns_hold_ids(db, definition, is_id):
    db.run("CREATE DOMAIN d1 AS bigint DEFAULT snowflake_next(); CREATE DOMAIN d2 AS d1")
    db.run(f"{definition}; CREATE INDEX ON t (id); INSERT INTO t (id) VALUES ({LATER})")
    assert_finds(db, *[AHEAD] * is_id)


@pytest.mark.parametrize(
    ("index", "is_read"),
    [
        ("(id)", True),
        ("(id DESC)", True),
        ("(id NULLS FIRST)", True),
        ("(id DESC NULLS LAST, note) INCLUDE (u)", True),
        ("(u, id)", False),
        ("(id) WHERE u IS NULL", False),
        ("((id + 0))", False),
        ("USING hash (id)", False),
        ("USING brin (id)", False),
    ],
)
def test_which_indexes_are_read(db, index, is_read):
    db.run("CREATE TABLE t (gone int, note text, id bigint DEFAULT snowflake_next(), u int)")
    db.run(f"ALTER TABLE t DROP gone; CREATE INDEX ON t {index}")
    db.run("INSERT INTO t (id) VALUES (NULL), (DEFAULT)")
    assert_well(db)
    db.run(f"INSERT INTO t (note, id) SELECT 'x', {LATER} + n FROM generate_series(1, 999) AS n")
    highest = db.value("SELECT max(id) FROM t")
    assert_finds(db, *[("error", "public.t.id", f"highest is {highest},")] * is_read)


def test_an_invalid_index_is_passed_over_for_a_valid_one(db):
    db.run("CREATE TABLE t (id bigint DEFAULT snowflake_next())")
    db.run(f"INSERT INTO t VALUES ({LATER}), ({LATER})")
    db.fails("23505", "duplicated", "CREATE UNIQUE INDEX CONCURRENTLY ON t (id)")
    assert_well(db)
    db.run("CREATE INDEX ON t (id)")
    assert_finds(db, AHEAD)


def test_partitions_and_children_count_for_their_root(db):
    gene_table(db, "orders", "user_id", 4)
    db.run(f"""
        CREATE INDEX ON orders (order_id);
        INSERT INTO orders SELECT {LATER} + (u << 10), u FROM generate_series(0, 3) AS u;
        CREATE TABLE child (note text, id bigint PRIMARY KEY);
        {TABLE}; ALTER TABLE child INHERIT t;
        INSERT INTO child (id) VALUES ({LATER})""")
    highest = db.value("SELECT max(order_id) FROM orders")
    assert_finds(db, ("error", "public.orders.order_id", f"gene_mark', {highest}"), AHEAD)


def test_dead_and_uncommitted_rows_do_not_count(db):
    db.run(f"{TABLE} WITH (autovacuum_enabled = off, fillfactor = 10)")
    other = db.another()
    other.run(f"BEGIN; INSERT INTO t VALUES ({LATER})")
    assert_well(db)
    other.run("COMMIT; BEGIN; DELETE FROM t")
    assert_finds(db, AHEAD)
    other.run("COMMIT")
    assert_well(db)

    other.run(f"BEGIN; INSERT INTO t SELECT {LATER} + generate_series(1, 20000); ROLLBACK")
    assert_finds(db, ("warning", "public.t.id", "many dead.*VACUUM public.t"))
    db.run("VACUUM t")
    assert_well(db)


def test_only_the_end_of_an_index_is_read(db):
    db.run(f"{TABLE}; INSERT INTO t SELECT FROM generate_series(1, 100000)")
    blocks = """SELECT pg_stat_get_xact_blocks_fetched('t'::regclass),
                       pg_stat_get_xact_blocks_fetched('t_pkey'::regclass)"""

    def read_by_a_check():
        fresh = db.another()
        fresh.run(f"BEGIN; {CHECK}")
        return fresh.rows(blocks)[0]

    assert read_by_a_check() == (0, 3)
    db.run(f"INSERT INTO t SELECT {LATER} + generate_series(1, 10000)")
    assert read_by_a_check() == (1, 3)


@pytest.mark.parametrize(
    ("grant", "is_seen"),
    [
        ("GRANT INSERT, UPDATE, SELECT (u) ON t, part TO alice", False),
        ("GRANT SELECT ON t TO alice", True),
        ("GRANT SELECT (id) ON t TO alice", True),
        ("GRANT SELECT (id) ON part TO alice", True),
        ("GRANT SELECT ON t TO alice; ALTER TABLE t ENABLE ROW LEVEL SECURITY", False),
        ("GRANT SELECT ON part TO alice; ALTER TABLE part ENABLE ROW LEVEL SECURITY", False),
        ("ALTER TABLE t OWNER TO alice, ENABLE ROW LEVEL SECURITY", True),
        (
            "ALTER TABLE t OWNER TO alice, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            False,
        ),
        ("GRANT SELECT ON part TO alice; CREATE SCHEMA s; ALTER TABLE part SET SCHEMA s", False),
    ],
)
def test_a_role_learns_only_of_ids_that_it_could_select(db, grant, is_seen):
    db.run(f"""
        CREATE TABLE t (id bigint DEFAULT snowflake_next(), u int) PARTITION BY LIST (u);
        CREATE TABLE part (u int, id bigint);
        CREATE INDEX by_id ON part (id);
        ALTER TABLE t ATTACH PARTITION part DEFAULT;
        INSERT INTO t VALUES ({LATER})""")
    index = db.value("SELECT 'by_id'::regclass::oid")
    db.run(grant)
    for row_security in ["on", "off"]:
        alice = db.another("alice", options=f"-c row_security={row_security}")
        assert_finds(alice, *[AHEAD] * is_seen)
        directly = f"SELECT highest IS NOT NULL FROM snowflake_internal.highest_above({index}, 0)"
        assert alice.value(directly) == is_seen
