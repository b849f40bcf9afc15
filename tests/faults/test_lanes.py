"""A promoted server never makes the IDs of the one that it followed."""

import time

import pytest

from support.helpers import HOUR, Session, settings
from support.servers import promoted, standby_of
from tools.system import hand_over, run

NEXT = "SELECT snowflake_next(), gene_next(7)"


def assert_apart(old, new, calls=("snowflake_next()", "gene_next(7)"), count=10_000, hours=2):
    """Both clocks stand still at one time, as a stand-in for bursts at the same moment."""
    later = time.time() + hours * HOUR
    for server in (old, new):
        # The margin after a promotion counts from the first ID.
        server.execute(f"SELECT {', '.join(calls)}")
        server.freeze_clock(later)
    for call in calls:
        sessions = [Session(old), Session(new)]
        first, second = (
            s.column(f"SELECT {call} FROM generate_series(1, {count})") for s in sessions
        )
        assert max(first[0], second[0]) < min(first[-1], second[-1]), "the two never met"
        assert set(first).isdisjoint(second)
        assert [session.notices for session in sessions] == [[], []]


def promoted_past_a_timeline(old):
    trial, new = (old.standby({"recovery_target_timeline": "current"}) for _ in range(2))
    trial.start().promote()
    # As if from an archive.
    run("cp", "--archive", trial.data / "pg_wal/00000002.history", new.data / "pg_wal")
    new.start().promote()
    assert (new.data / "pg_wal/00000003.history").exists()
    return new


def restored_without_history(old):
    """From timeline 3, as from an archive that was begun after the last promotion."""
    new = old.standby({"primary_conninfo": ""})
    for history in new.data.glob("pg_wal/*.history"):
        history.unlink()
    new.start().promote()
    assert (new.data / "pg_wal/00000004.history").read_text().split()[0] == "3"
    return new


@pytest.mark.parametrize("count", [None, 2])
def test_an_old_primary_that_keeps_running(box, count):
    old = box.server(settings(worker_count=count), clock=True)
    old.execute(NEXT)
    assert_apart(old, promoted(old))


@pytest.mark.slow
@pytest.mark.once
def test_each_preset_has_lanes(box):
    old = box.server(settings(worker_id=0, max_clock_drift=2**31 - 1), clock=True)
    new = promoted(old)
    # In the order of their IDs, which must rise.
    presets = """SELECT name, ids_per_second * extract(epoch FROM tick) FROM snowflake_layouts
                 WHERE expires_at > now() ORDER BY snowflake_floor(now(), name)"""
    presets = old.execute(presets)
    assert len(presets) >= 13
    for n, (name, per_tick) in enumerate(presets):
        for server in (old, new):
            server.set_clock(n * HOUR)
            server.reload(settings(layout=name))
        assert_apart(old, new, ["snowflake_next()"], int(per_tick) + 2, hours=n + 0.5)


def test_gene_ids_without_worker_bits_have_lanes_in_a_range_too(box):
    old = box.server(settings(worker_count=3, gene_worker_bits=0), clock=True)
    assert_apart(old, promoted(old), ["gene_next(7)"])


def test_lost_wal_and_a_clock_that_is_behind(server, next_id):
    server.value(next_id)
    standby = standby_of(server)
    standby.disconnect()
    # The primary goes on for longer than the margin, and fills each tick that it uses.
    server.freeze_clock(moment := time.time() + 60)
    many = f"{next_id} FROM generate_series(1, 10000)"
    lost = set(server.execute(many))
    server.kill()
    standby.set_clock(-HOUR)
    standby.promote()
    standby.value(next_id)
    standby.freeze_clock(moment)
    made = standby.execute(many)
    assert made[0] < max(lost) and lost.isdisjoint(made)


@pytest.mark.slow
@pytest.mark.parametrize("count", [None, 2])
def test_a_promotion_that_skips_a_timeline(box, count):
    old = box.server(settings(worker_count=count), clock=True)
    old.execute(NEXT)
    new = promoted_past_a_timeline(old)
    assert_apart(old, new)
    assert_apart(new, promoted(new), hours=3)


def test_a_standby_that_lacks_its_primarys_history(box):
    old = promoted(promoted(box.server(clock=True)))
    old.execute(NEXT)
    assert_apart(old, restored_without_history(old))


def test_it_is_refused_where_that_would_leave_it_in_its_primarys_lane(box):
    old = promoted_past_a_timeline(box.server(clock=True))
    old.execute(NEXT)
    new = restored_without_history(old)
    Session(new).fails("55000", "00000003.history was missing", NEXT)
    new.reload(settings(worker_id=2))
    assert_apart(old, new)


def test_a_primary_that_loses_its_own_history_does_not_change_lane(box):
    old = box.server(clock=True)
    new = promoted_past_a_timeline(old)
    new.execute(NEXT)
    history = new.data / "pg_wal/00000003.history"
    elsewhere = history.rename(new.home / "history")
    Session(new).fails("55000", "00000003.history is missing.*Copy that file", NEXT)
    assert "history is missing" in new.value("SELECT problem FROM snowflake_status")
    elsewhere.rename(history)
    assert_apart(old, new)
    history.unlink()
    new.execute(f"SELECT snowflake_accept_copy(); {NEXT}")
    new.execute(NEXT)


@pytest.mark.slow
def test_a_member_that_pg_rewind_gave_its_primarys_worker_id(box):
    first = box.server({"wal_log_hints": "on"}, clock=True)
    second = first.standby(settings(worker_id=2)).start()
    second.promote()
    for server in (first, second):
        server.execute(NEXT)
    first.stop()
    second.execute("CHECKPOINT")
    hand_over(first.home)
    box.run_as_owner("pg_rewind", "--no-sync", "-D", first.data, "--source-server", second.dsn())
    # The configuration is among the files that pg_rewind copies.
    assert "worker_id = '2'" in (first.data / "postgresql.conf").read_text()
    first.settings |= settings(worker_id=2) | {"primary_conninfo": second.dsn()}
    (first.data / "standby.signal").touch()
    first.start().catch_up_with(second)
    first.promote()
    assert_apart(second, first)


def test_the_ids_of_one_lane_still_give_every_gene(db):
    genes = "SELECT count(DISTINCT gene_key_shard(id)) FROM snowflake_next_many(100000) AS id"
    assert db.value(genes) == 4096
