"""A column changes from plain IDs to gene IDs, or back, while IDs lead the clock."""

import time

import pytest

from support.helpers import Session
from support.servers import crashed, promoted

# The gene IDs of this user have the very bits of worker 1's plain IDs.
DEFAULTS = {"plain": "snowflake_next()", "gene": "gene_next(4)"}


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new"), [("plain", "gene"), ("gene", "plain")])
@pytest.mark.parametrize("event", [None, crashed, promoted])
@pytest.mark.once
def test_the_new_ids_are_above_the_old(server, old, new, event):
    server.execute(f"CREATE TABLE t (id bigint PRIMARY KEY DEFAULT {DEFAULTS[old]})")
    server.execute(f"SELECT {DEFAULTS[new]}")
    # Further ahead than a promotion's margin goes.
    server.set_clock(60)
    server.execute("INSERT INTO t SELECT FROM generate_series(1, 5000)")
    server.set_clock(0)
    last = server.value("SELECT max(id) FROM t")
    server.execute(f"ALTER TABLE t ALTER id SET DEFAULT {DEFAULTS[new]}")
    server = event(server) if event else server
    assert server.value("INSERT INTO t DEFAULT VALUES RETURNING id") > last


def test_the_manuals_change_to_gene_ids_in_a_burst(server):
    server.freeze_clock(time.time() + 2)
    session = Session(server)
    session.run("""CREATE TABLE t (id bigint PRIMARY KEY DEFAULT snowflake_next(), user_id bigint);
                   INSERT INTO t (user_id) SELECT 4 FROM generate_series(1, 50000)""")
    first_new = session.value("SELECT max(id) + 1 FROM t")
    # In one message, so that the session has no reason to look at its marks again.
    session.run(f"""
        SELECT gene_next(4);
        ALTER TABLE t ALTER id SET DEFAULT gene_default(),
            ADD CHECK (id < {first_new} OR gene_matches(id, user_id)) NOT VALID;
        INSERT INTO t (user_id) SELECT 4 + n % 4 FROM generate_series(1, 5000) AS n""")
    assert session.value(f"SELECT count(*) FROM t WHERE id >= {first_new}") == 5000


def test_alter_table_needs_no_worker_id_and_leaves_no_mark(box):
    server = box.server({"snowflake_ext.worker_id": None})
    session = Session(server)
    session.run("CREATE TABLE t (); ALTER TABLE t ADD id bigint")
    assert session.rows("SELECT mark, gene_mark FROM snowflake_status") == [(None, None)]
    assert session.notices == []
