"""snowflake_fleet() over postgres_fdw. tests/citus/test_nodes.py has it over Citus."""

from datetime import timedelta

import pytest

from support.helpers import Session, add_database, link, settings

HERE = "(this server)"
OVERLAP = "its worker IDs overlap with those of "


@pytest.fixture
def coordinator(box):
    return Session(box.server(settings(worker_id=0, worker_count=2)))


def problems(session, *names):
    return dict(
        session.rows("SELECT server, problem FROM snowflake_fleet(%s::name[])", list(names))
    )


def test_a_server_on_its_own(db):
    assert db.another("alice").rows("SELECT * FROM snowflake_fleet()") == [
        (HERE, 1, 1, "twitter", timedelta(0), None)
    ]
    db.fails("42704", 'no postgres_fdw server "nowhere"', "SELECT snowflake_fleet('{nowhere}')")
    db.fails("22004", "nulls", "SELECT snowflake_fleet('{NULL}')")


def test_the_default_is_the_servers_that_hold_gene_partitions(box, coordinator):
    # Another name for the same bits is no difference.
    east = box.server(settings(worker_id=2, worker_count=3, layout="time=41 worker=10 sequence=12"))
    west = box.blank(settings(worker_id=5), clock=True)
    west.set_clock(-7200)
    west.start().execute("CREATE SCHEMA own; CREATE EXTENSION snowflake_ext SCHEMA own")
    for name, server in [("east", east), ("it's west", west), ("unrelated", east)]:
        link(coordinator, name, server)
    coordinator.run("""
        CREATE TABLE t (id bigint) PARTITION BY HASH (id gene_id_ops);
        SELECT gene_partition('t', 4, '{east,"it''s west"}');
        CREATE FOREIGN TABLE other () SERVER unrelated""")
    rows = coordinator.rows("SELECT * FROM snowflake_fleet()")
    assert [(*row[:3], round(row[4] / timedelta(hours=1)), row[5]) for row in rows] == [
        (HERE, 0, 2, 0, None),
        ("east", 2, 3, 0, None),
        ("it's west", 5, 1, -2, None),
    ]
    assert coordinator.value("SELECT count(*) FROM pg_foreign_table") == 5


def test_overlaps_and_differences_are_problems(box, coordinator):
    a = link(coordinator, "a", box.server(settings(worker_id=1, worker_count=3)))
    b = link(
        coordinator, "b", box.server(settings(worker_id=3, layout="pgedge", gene_worker_bits=5))
    )
    assert problems(coordinator, "b", "a", "b") == {
        HERE: f"{OVERLAP}a",
        "a": f"{OVERLAP}{HERE}, b",
        "b": f"{OVERLAP}a; its layout differs from that of this server; "
        "its gene_worker_bits differs from that of this server",
    }
    a.reload(settings(worker_id=4))
    b.reload(settings(worker_id=-1, layout=None, gene_worker_bits=None))
    coordinator = coordinator.another()
    assert problems(coordinator, "a", "b") == {HERE: None, "a": None, "b": "worker ID is not set"}


def test_a_standby_or_a_second_database_is_no_rival_but_a_copy_is(coordinator):
    server = coordinator.server
    add_database(server, "second")
    server.execute("SELECT snowflake_next()")
    link(coordinator, "second", server, "second")
    link(coordinator, "standby", server.standby().start())
    assert set(problems(coordinator, "second", "standby").values()) == {None}
    link(coordinator, "copy", server.backup().start())
    found = problems(coordinator, "copy")
    assert found[HERE] == f"{OVERLAP}copy"
    assert found["copy"].startswith("this server is a copy of ")


def test_a_server_that_cannot_be_asked_is_a_row_and_not_an_error(box, coordinator):
    up = link(coordinator, "up", box.server(settings(worker_id=2)))
    link(coordinator, "down", box.blank())
    link(coordinator, "bare", up, "template1")
    coordinator.run("CREATE ROLE alice LOGIN; GRANT USAGE ON FOREIGN SERVER down TO alice; BEGIN")
    found = problems(coordinator, "up", "down", "bare")
    coordinator.run("COMMIT")
    assert (found[HERE], found["up"]) == (None, None)
    assert (
        found["bare"]
        == "could not be asked: snowflake_ext 0.2.0 or later is not installed in its database"
    )
    assert found["down"].startswith('could not be asked: could not connect to server "down": ')

    alice = coordinator.another("alice")
    assert "permission denied for foreign server up" in problems(alice, "up")["up"]
    coordinator.run("GRANT USAGE ON FOREIGN SERVER up TO alice")
    assert problems(alice, "up")["up"] is None
    alice.run("SET default_transaction_read_only = on")
    assert "read-only transaction" in problems(alice, "up")["up"]


def test_a_server_that_does_not_answer_can_be_given_up_on(box, coordinator):
    slow = Session(link(coordinator, "slow", box.server(settings(worker_id=2))))
    slow.run("BEGIN; LOCK snowflake_internal.health")
    coordinator.run("SET statement_timeout = '200 ms'")
    coordinator.fails("57014", "timeout", "SELECT snowflake_fleet('{slow}')")
    slow.run("COMMIT")
    assert problems(coordinator.another(), "slow")["slow"] is None


def test_a_server_on_an_earlier_release(old_box, release, coordinator):
    link(coordinator, "old", old_box.server(settings(worker_id=1)))
    too_old = "could not be asked: snowflake_ext 0.2.0 or later is not installed in its database"
    expected = too_old if release.version == "0.1.0" else f"{OVERLAP}{HERE}"
    assert problems(coordinator, "old")["old"] == expected
