"""Two versions of the library in one running server."""

import psycopg
import pytest

from support.helpers import Session, gene_table, repeating, settings
from support.servers import restarted
from support.upgrading import UPDATE
from tools.system import wait_until

TABLE = "CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next(), n bigserial)"
INSERT = "INSERT INTO t SELECT FROM generate_series(1, 20) RETURNING id"
RESTART = "must be restarted to finish upgrading.*Restart PostgreSQL"


def test_replacing_the_old_library_under_load_asks_for_a_restart(old_box):
    server = old_box.server(settings(layout="pgedge"))
    old, made, refusals = Session(server), [], []
    old.run(f"{TABLE}; SELECT counter_create('c')")
    gene_table(old, "orders", "order_id", 4)
    old.run("SELECT snowflake_next()")

    def insert_in_a_new_session():
        try:
            made.extend(id for (id,) in server.execute(INSERT))
        except psycopg.errors.ObjectNotInPrerequisiteState as error:
            refusals.append(error.diag.message_primary)

    with repeating(lambda: made.extend(old.column(INSERT)), insert_in_a_new_session):
        wait_until(lambda: len(made) > 500, "inserts are running")
        old_box.install()
        wait_until(lambda: len(refusals) > 10, "new sessions have the new library")
        new = Session(server)
        for call in ["snowflake_next()", "gene_next(1)", "comb_uuid()", "snowflake_reset_clock()"]:
            new.fails("55000", RESTART, f"SELECT {call}")
        assert "Append" not in new.plan("SELECT * FROM orders WHERE user_id = 6")
        assert new.rows("SELECT gene_key_shard(6, 4), counter_next('c')") == [(2, 1)]
        for query in ["TABLE snowflake_status", "SELECT snowflake_time(1)"]:
            new.fails("55000", RESTART, query)
        new.run("CREATE TABLE other (); ALTER TABLE other ADD n integer")
        # The refusal must leave the session able to take an interrupt.
        new.fails("57014", "timeout", "SET statement_timeout = 10; SELECT pg_sleep(30)")
        count = len(made)
        wait_until(lambda: len(made) > count, "the old session goes on")

    made += Session(restarted(server)).column(INSERT)
    assert len(set(made)) == len(made) == server.value("SELECT count(*) FROM t")
    assert max(made) == made[-1]


def test_an_old_library_that_comes_second_starts_no_generator(old_box, release):
    server = old_box.server()
    old = Session(restarted(server))
    old.run("SELECT gene_shard(1)")
    old_box.install()
    first = server.value("SELECT snowflake_next()")
    refusal = ("XX000", "entry size is wrong") if release.version == "0.1.0" else ("55000", RESTART)
    old.fails(*refusal, "SELECT snowflake_next()")
    assert server.value("SELECT snowflake_next()") > first


@pytest.mark.once
@pytest.mark.parametrize("preload", [None, "snowflake_ext"])
def test_the_update_refuses_to_run_on_the_old_library(old_box, release, preload):
    server = old_box.server({"shared_preload_libraries": preload})
    session = Session(server)
    session.run("SELECT snowflake_next()")
    old_box.install()
    if preload:
        session = Session(server)
    session.fails("55000", f"library of snowflake_ext {release.version}, and needs that of", UPDATE)
    assert session.value("SELECT snowflake_next()") > 0
