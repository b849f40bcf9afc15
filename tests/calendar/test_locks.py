"""snowflake_partition() while the application runs."""

import pytest

from support.calendars import add_partition, bounds, call, month
from support.helpers import (
    Session,
    concurrently,
    event_trigger,
    held_up,
    in_background,
    repeating,
    steady_traffic,
    wait_until_blocked,
)
from tools.system import wait_until

CREATE = call()
CREATE_AND_DROP = call(more="keep => '0'")
INSERT = "INSERT INTO t DEFAULT VALUES"


@pytest.fixture
def keeper(alice):
    """A session of alice, who owns t. It has an old partition and one for this month."""
    alice.run("SET statement_timeout = '1min'")
    alice.run("""CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next(), u bigint, v bigint)
                 PARTITION BY RANGE (id)""")
    add_partition(alice, "old", month(-1), month(0))
    add_partition(alice, "present", month(0), month(1))
    return alice


def add_neighbors(db, keeper):
    """A DEFAULT partition and foreign keys both ways. Alice may only reference `vetted`."""
    db.run("CREATE TABLE vetted (id bigint PRIMARY KEY); GRANT REFERENCES ON vetted TO alice")
    keeper.run("""
        CREATE TABLE rest PARTITION OF t DEFAULT;
        CREATE TABLE users (id bigint PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE all_users PARTITION OF users DEFAULT;
        ALTER TABLE t ADD FOREIGN KEY (u) REFERENCES users, ADD FOREIGN KEY (v) REFERENCES vetted;
        CREATE TABLE notes (about bigint REFERENCES t)""")


def test_making_partitions_holds_up_no_reader_or_writer(db, keeper):
    db.run(f"SET lock_timeout = '10s'; BEGIN; TABLE t; {INSERT}")
    keeper.run(f"SET lock_timeout = '10s'; BEGIN; {CREATE}")
    db.run(f"COMMIT; TABLE t; {INSERT}")
    assert keeper.value("SHOW lock_timeout") == "10s" and len(bounds(keeper)) == 5


def test_a_call_with_nothing_to_do_keeps_no_lock(db, keeper):
    add_neighbors(db, keeper)
    keeper.run(
        f"INSERT INTO t VALUES ({month(-1)}), ({month(1)}); INSERT INTO notes VALUES ({month(-1)})"
    )
    assert keeper.column(f"BEGIN; {call(more='1, keep => $$0$$')}") == [] != keeper.notices
    db.run("BEGIN; LOCK t, notes, users NOWAIT")


@pytest.mark.parametrize("statement", [CREATE, CREATE_AND_DROP], ids=["create", "drop"])
@pytest.mark.parametrize("links", ["both", "outgoing"])
def test_every_strong_lock_is_taken_before_the_work(db, keeper, statement, links):
    """A lock that was taken later could be waited for after the application has looked for a deadlock."""
    add_neighbors(db, keeper)
    db.run("GRANT ALL ON vetted TO alice" + "; DROP TABLE notes" * (links == "outgoing"))
    tables = db.column(
        "SELECT oid FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p')"
    )
    db.run(f"""
        CREATE VIEW held AS
        SELECT relation, max(array_position('{{ShareUpdateExclusiveLock, ShareLock, ShareRowExclusiveLock,
                                               ExclusiveLock, AccessExclusiveLock}}', mode)) AS strength
        FROM pg_locks WHERE pid = {keeper.pid} AND relation = ANY (ARRAY{tables}) GROUP BY 1;
        CREATE TABLE at_first AS TABLE held; GRANT ALL ON held, at_first TO alice""")
    note = "INSERT INTO at_first SELECT * FROM held WHERE NOT EXISTS (TABLE at_first)"
    event_trigger(db, "note", "ddl_command_start", note)
    keeper.run(f"BEGIN; {statement}")
    at_first, at_last = (
        keeper.rows(f"SELECT * FROM {view} WHERE strength IS NOT NULL ORDER BY 1")
        for view in ("at_first", "held")
    )
    assert at_first == at_last != []


@pytest.mark.parametrize(
    "first",
    [
        "TABLE rest",
        "TABLE old",
        "DELETE FROM notes",
        "DELETE FROM all_users",
        "DELETE FROM vetted",
        INSERT,
    ],
)
@pytest.mark.slow
def test_the_application_never_loses_a_deadlock(db, keeper, first):
    add_neighbors(db, keeper)
    db.run(f"BEGIN; {first}")
    held_up(keeper.run, CREATE_AND_DROP, by=db, until=f"{INSERT}; LOCK t IN SHARE MODE; COMMIT")
    assert keeper.notices == [] and "old" not in bounds(db) and len(bounds(db)) == 5


@pytest.mark.once
def test_a_long_reader_puts_off_only_the_drop_and_nobody_queues_behind_it(db, keeper):
    db.run("BEGIN; TABLE t")
    writer = db.another(options="-c lock_timeout=10s")
    hasty = db.another(options="-c deadlock_timeout=100ms -c statement_timeout=1min")
    with repeating(lambda: writer.run(INSERT)):
        hasty.run(CREATE_AND_DROP)
    assert (
        hasty.notices == ['partition "old" of public.t is not dropped'] and len(bounds(hasty)) == 5
    )
    keeper.run(f"SET lock_timeout = '200ms'; {call(more='4, keep => $$0$$')}")
    assert keeper.notices == hasty.notices and len(bounds(keeper)) == 6


@pytest.mark.parametrize("table", ["notes", "vetted"])
@pytest.mark.slow
def test_the_callers_timeouts_end_the_wait(db, keeper, table):
    add_neighbors(db, keeper)
    db.run(f"BEGIN; DELETE FROM {table}")
    keeper.run("SET lock_timeout = '200ms'")
    keeper.fails("55P03", f"within lock_timeout.*{table}", CREATE_AND_DROP)
    keeper.run("RESET lock_timeout; SET statement_timeout = '200ms'")
    keeper.fails("57014", "statement timeout", CREATE)


@pytest.mark.once
def test_it_gives_way_if_the_callers_earlier_lock_is_in_the_way(db, keeper):
    add_neighbors(db, keeper)
    keeper.run("BEGIN; LOCK users")
    with in_background(db.run, "DELETE FROM notes; TABLE users") as work:
        wait_until_blocked(db, by=keeper)
        keeper.fails("40P01", "took earlier", CREATE)
        work.result(60)


def test_a_writer_does_not_fail_when_its_row_gets_a_partition(db, keeper):
    keeper.run("DROP TABLE present; CREATE TABLE rest PARTITION OF t DEFAULT")
    keeper.run(f"BEGIN; {CREATE}")
    partition = held_up(db.value, f"{INSERT} RETURNING tableoid::regclass::text", by=keeper)
    assert partition.startswith("t_")


@pytest.mark.parametrize(
    ("meanwhile", "left"),
    [
        (CREATE_AND_DROP, 0),
        ("ALTER TABLE old RENAME TO older; CREATE TABLE old ()", 7),
        (f"INSERT INTO t VALUES ({month(-1)}); CREATE TABLE notes AS SELECT id FROM t; "
         "ALTER TABLE notes ADD FOREIGN KEY (id) REFERENCES t", 6),
    ],
    ids=["the same call", "a new name", "a foreign key"],
)  # fmt: skip
@pytest.mark.once
def test_the_plan_covers_what_changed_during_the_wait(db, keeper, meanwhile, left):
    db.run("BEGIN; SET LOCAL ROLE alice; LOCK t IN SHARE MODE")
    statements = held_up(keeper.column, CREATE_AND_DROP, by=db, until=f"{meanwhile}; COMMIT")
    assert len(statements) == left and "DROP TABLE public.old;" not in statements


@pytest.mark.slow
def test_calls_at_once_under_steady_traffic(db, keeper):
    add_neighbors(db, keeper)
    note = f"WITH new AS ({INSERT} RETURNING id) INSERT INTO notes TABLE new"
    keepers = [db.another("alice") for _ in range(3)]
    with steady_traffic(db, f"DELETE FROM users; {INSERT}", note):
        results = concurrently(3, lambda n: keepers[n].column(CREATE))
    assert sorted(map(len, results)) == [0, 0, 6]


@pytest.mark.slow
@pytest.mark.once
def test_autovacuum_yields(box):
    session = Session(box.server({"autovacuum_naptime": 1, "deadlock_timeout": "200ms"}))
    session.run("CREATE TABLE t (id bigint, filler char(500) DEFAULT '') PARTITION BY RANGE (id)")
    slowly = "WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)"
    add_partition(session, "old", month(-1), month(0), slowly)
    session.run(f"INSERT INTO t SELECT {month(-1)} FROM generate_series(1, 20000)")
    vacuuming = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'autovacuum:%old%'"
    wait_until(lambda: session.value(vacuuming), "autovacuum has started")
    session.run(CREATE_AND_DROP)
    assert "old" not in bounds(session) and "canceling autovacuum task" in session.server.log()
