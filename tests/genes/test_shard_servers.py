"""A coordinator reads each shard by its name, so that name must keep its genes."""

import pytest

from support.helpers import Session, add_database, link
from support.moves.tables import interrupted, leftovers, shards
from tools.system import wait_until

COLUMNS = "id bigint NOT NULL, user_id bigint NOT NULL, CHECK (gene_matches(id, user_id))"
TABLE = f"CREATE TABLE t ({COLUMNS}) PARTITION BY HASH (id gene_id_ops)"
KEYED = f"{TABLE}; ALTER TABLE t ADD PRIMARY KEY (id)"
COUNT = "SELECT count(*) FROM t"
MOVES = ["gene_split('t_0')", "gene_reshard('t', 4)", "gene_reshard('t', 3)"]


def coordinate(box, *databases):
    """A coordinator with two shards and 100 rows, and a session in each shard's database."""
    server = box.server()
    coordinator = Session(server)
    for name in databases:
        add_database(server, name)
        server.execute(f"{KEYED}; SELECT gene_partition('t', 2)", name)
        link(coordinator, name, server, name)
    coordinator.run(f"""{TABLE}; SELECT gene_partition('t', 2, '{{{",".join(databases)}}}');
                        INSERT INTO t SELECT gene_next(n), n FROM generate_series(0, 99) AS n""")
    return coordinator, *(Session(server, name) for name in databases)


def disconnect(coordinator):
    coordinator.run("SELECT postgres_fdw_disconnect_all()")
    others = "SELECT FROM pg_stat_activity WHERE application_name = 'postgres_fdw'"
    wait_until(lambda: not coordinator.rows(others), "the connections have ended")


def forget_writes(shard):
    """As if the coordinator had only read, or had written before the update."""
    shard.run("ALTER SEQUENCE snowflake_internal.coordinated RESTART")


def problems(coordinator):
    return coordinator.column("SELECT problem FROM snowflake_fleet() WHERE problem IS NOT NULL")


def test_a_move_is_refused_once_a_coordinator_has_written(box):
    coordinator, east = coordinate(box, "east")
    disconnect(coordinator)
    for move in MOVES:
        east.fails("55000", "coordinator.*have been used through postgres_fdw", f"CALL {move}")
    assert coordinator.value(COUNT) == 100


def test_a_write_through_the_parent_is_no_obstacle(box):
    coordinator, east = coordinate(box, "east")
    disconnect(coordinator)
    forget_writes(east)
    coordinator.run(f"""CREATE FOREIGN TABLE whole ({COLUMNS}) SERVER east OPTIONS (table_name 't');
                        INSERT INTO whole VALUES (gene_next(0), 0); DELETE FROM whole WHERE user_id = 1""")
    disconnect(coordinator)
    east.run("CALL gene_split('t_0')")
    assert coordinator.value("SELECT count(*) FROM whole") == 100


def test_a_move_is_refused_while_a_coordinator_is_connected(box):
    coordinator, east = coordinate(box, "east")
    forget_writes(east)
    for move in MOVES:
        east.fails("55000", "coordinator.*connected through postgres_fdw", f"CALL {move}")
    assert leftovers(east) == []

    disconnect(coordinator)
    interrupted(east, 1, "gene_split('t_0'")
    assert coordinator.value(COUNT) == 100
    east.fails("55000", "connected through postgres_fdw", "CALL gene_split('t_0')")
    east.run("CALL snowflake_move_undo('t_0')")
    assert coordinator.value(COUNT) == 100


def test_a_server_that_holds_only_its_share_is_known_without_a_connection(box):
    coordinator, east, west = coordinate(box, "east", "west")
    disconnect(coordinator)
    forget_writes(east)
    forget_writes(west)
    for move in MOVES:
        east.fails("55000", "t_0.*have never had a row", f"CALL {move}")
    west.fails("55000", "t_1.*have never had a row", "CALL gene_reshard('t', 4)")
    assert coordinator.value(COUNT) == 100

    # The way on, under which the coordinator sees all rows or fails.
    east.run("ALTER TABLE t_0 RENAME TO leaving")
    coordinator.run("ALTER FOREIGN TABLE t_0 OPTIONS (table_name 'leaving')")
    assert coordinator.value(COUNT) == 100
    east.run("CALL gene_split('leaving')")
    coordinator.fails("42P01", "leaving", COUNT)
    coordinator.run("""DROP FOREIGN TABLE t_0;
        CREATE FOREIGN TABLE t_0 PARTITION OF t FOR VALUES WITH (MODULUS 4, REMAINDER 0) SERVER east;
        CREATE FOREIGN TABLE t_2 PARTITION OF t FOR VALUES WITH (MODULUS 4, REMAINDER 2) SERVER east""")
    assert coordinator.value(COUNT) == 100
    assert problems(coordinator) == []


@pytest.mark.slow
@pytest.mark.parametrize("is_forced", [False, True])
def test_neither_a_few_rows_nor_the_shards_that_a_call_leaves_empty_are_a_sign(alice, is_forced):
    alice.run(f"{KEYED}; SELECT gene_partition('t', 1)")
    alice.run("INSERT INTO t SELECT gene_next(n), n FROM generate_series(0, 399, 8) AS n")
    if is_forced:
        alice.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
    alice.run("CALL gene_reshard('t', 2)")
    alice.fails("55000", "ALTER TABLE public.t_0 RENAME TO t_0_old", "CALL gene_split('t_0')")
    alice.run("ALTER TABLE t_0 RENAME TO t_0_old")
    alice.another().run("INSERT INTO t VALUES (gene_next(1), 1)")
    alice.run("CALL gene_reshard('t', 8)")
    assert len(shards(alice, "t")) == 8


@pytest.mark.once
def test_the_fleet_reports_shards_that_differ(box):
    coordinator, east, west = coordinate(box, "east", "west")
    assert problems(coordinator) == []
    east.run(f"DROP TABLE t; {TABLE}; SELECT gene_partition('t', 4)")
    west.run("ALTER TABLE t DROP CONSTRAINT t_check")
    assert problems(coordinator) == [
        "its shard public.t_0 has modulus 4 and remainder 0, but public.t_0 here has 2 and 0",
        "its shard public.t_1 lacks the CHECK with gene_matches that public.t_1 here relies on",
    ]
