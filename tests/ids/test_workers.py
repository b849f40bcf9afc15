"""Worker IDs under one configuration, and the health of standbys."""

import pytest

from support.helpers import DECADE, Session, settings
from support.servers import crashed, promoted, restarted_frozen

BOTH = (
    "SELECT snowflake_next() >> 12 & 1023, gene_next(7) >> 6 & 15, worker_id FROM snowflake_status"
)
STANDBY = "cannot generate IDs on a standby"


def metrics(server):
    return dict(server.execute("TABLE snowflake_metrics"))


def test_each_promotion_takes_the_next_worker_id_and_a_restart_keeps_it(box):
    server = box.server(settings(worker_id=4, worker_count=3))
    for worker in (4, 5, 6):
        assert server.execute(BOTH) == [(worker,) * 3]
        session = Session(crashed(server))
        assert session.rows(BOTH) == [(worker,) * 3]
        assert session.notices == []
        old, server = server, promoted(server)
        old.stop()
    assert server.execute(BOTH) == [(4,) * 3]
    assert server.value("SELECT copied_from FROM snowflake_status") is None


def test_two_standbys_that_are_promoted_apart_have_only_the_margin(box):
    """The manual's limit: each takes the timeline that the other has."""
    primary = box.server(settings(worker_count=3))
    primary.execute(BOTH)
    assert promoted(primary).execute(BOTH) == promoted(primary).execute(BOTH) == [(2, 2, 2)]


def test_without_a_count_every_release_keeps_the_worker_id(any_box):
    server = any_box.server(settings(worker_id=9))
    assert server.execute(BOTH) == promoted(server).execute(BOTH) == [(9, 9, 9)]


def test_a_range_that_does_not_fit_fails_on_the_first_day(box):
    server = box.server(settings(worker_id=14, worker_count=3))
    session = Session(server)
    assert session.value("SELECT snowflake_next()") >> 12 & 1023 == 14
    session.fails(
        "22023", "take 14 to 16, but .*gene_worker_bits allows 0 to 15", "SELECT gene_next(1)"
    )
    server.reload(settings(worker_count=2**31 - 1))
    Session(server).fails(
        "22023", "14 to 2147483660, but .*layout allows", "SELECT snowflake_next()"
    )
    server.reload(settings(worker_count=2))
    assert server.execute(BOTH) == [(14,) * 3]


def test_a_count_that_was_refused_is_not_taken_for_one(box):
    server = box.blank(settings(worker_count=0) | {"shared_preload_libraries": None}).start()
    server.execute("CREATE EXTENSION snowflake_ext")
    Session(server).fails("55000", "worker_count is not known", "SELECT snowflake_next()")


def test_a_standby_tells_what_would_stop_it_once_promoted(box):
    primary = box.server(settings(worker_id=14, worker_count=2), clock=True)
    primary.value("SELECT snowflake_next()")
    standby = primary.standby().start()
    status = "SELECT in_recovery, worker_id, problem, problem_if_promoted FROM snowflake_status"
    assert primary.execute(status) == [(False, 14, None, None)]
    assert standby.execute(status) == [(True, 14, STANDBY, None)]
    assert (metrics(standby)["healthy"], metrics(standby)["in_recovery"]) == (1, 1)

    def assert_foretold(pattern):
        assert pattern in standby.value("SELECT problem_if_promoted FROM snowflake_status")
        assert metrics(standby)["healthy"] == 0

    standby.reload(settings(worker_id=-1))
    assert_foretold("worker ID is not set")
    assert metrics(standby)["worker_id"] == -1

    # Gene IDs matter from when the database has some.
    standby.reload(settings(worker_id=15))
    assert metrics(standby)["healthy"] == 1
    primary.value("SELECT gene_next(1)")
    standby.catch_up_with(primary)
    assert_foretold("gene_worker_bits allows")

    standby.stop()
    standby.settings |= settings(worker_id=14)
    standby.set_clock(-DECADE)
    standby.start()
    assert_foretold("further behind the last ID")
    standby.promote()
    Session(standby).fails("55000", "further behind the last ID", "SELECT snowflake_next()")


def test_the_metrics_are_the_status_as_numbers(server):
    restarted_frozen(server, now := 1_900_000_000)
    server.execute("SELECT gene_next(1) FROM snowflake_next_many(5)")
    server.freeze_clock(now - 60)
    server.execute("CREATE ROLE watcher LOGIN")
    assert dict(Session(server, user="watcher").rows("TABLE snowflake_metrics")) == {
        "healthy": 1,
        "in_recovery": 0,
        "copied": 0,
        "worker_id": 1,
        "worker_count": 1,
        "expires_in_seconds": pytest.approx((1288834974657 + 2**41) / 1000 - now + 60, abs=1e-3),
        "clock_lead_seconds": pytest.approx(60, abs=0.01),
        "gene_clock_lead_seconds": pytest.approx(60, abs=0.01),
        "ignored_clock_jump_seconds": 0,
        "clock_steps_back": 1,
        "ids_issued": 10,
        "waits": 0,
        "oldest_in_flight_seconds": 0,
        "narrow_key_used_ratio": 0,
    }
