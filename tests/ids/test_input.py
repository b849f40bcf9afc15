"""Arguments as people type them. The spellings themselves are tried in arith/tests/."""

import re

import pytest

from support.helpers import Session, settings

ID = 1541815603606036480


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("snowflake_decode('1ASD 13XH 1F800')", ID),
        ("snowflake_serial_id('SO-20220629-000740105-17A000', '8 hours')", ID),
        ("snowflake_decode(lpad('2pee3ocUrQ', 11, '0'), 'base62')", 38352658567418872),
        (f"machine_id FROM snowflake_parse({ID}, 'time=41 datacenter=5 worker=5 sequence=12')", 26),
        (f"worker_id FROM snowflake_parse({ID}, 'timestamp=41 node=10 sequence=12')", 378),
        (f"snowflake_time({ID}, 'hutool')::text", "2022-06-28 16:07:40.105+00"),
        ("snowflake_time(0, 'js epoch=2021/01/01 tick=1sec')::text", "2021-01-01 00:00:00+00"),
        ("created_at::date::text FROM snowflake_guess(7204436857747984384) WHERE layout = 'clickhouse'",
         "2024-06-06"),
        ("snowflake_time(100 << 24, 'sonyflake2')::text", "2025-01-01 00:00:01+00"),
    ],
)  # fmt: skip
def test_it_is_read_as_meant(db, query, expected):
    assert db.value(f"SELECT {query}") == expected
    assert db.notices == []


def test_a_short_code_is_refused_with_the_way_to_pad_it(db):
    query = "SELECT snowflake_decode('2pee3ocUrQ', 'base62')"
    db.fails("22P02", r"Expected 11 digits, found 10.*lpad\(code, 11, '0'\)", query)


@pytest.mark.parametrize(
    ("call", "warning"),
    [
        ("snowflake_serial_id('2022062900074010517A000', '-300')", "utc_offset is -5 minutes, not -3 hours"),
        ("snowflake_time(n, 'js epoch=202101')",
         "epoch 202101 is read as Unix milliseconds, 1970-01-01 00:03:22.101 UTC"),
    ],
)  # fmt: skip
def test_what_a_slip_made_is_decoded_with_one_warning(db, call, warning):
    assert db.value(f"SELECT count({call}) FROM generate_series(1, 50) AS n") == 50
    assert db.notices == [warning]


@pytest.mark.parametrize(
    ("offset", "meant"),
    [
        ("+0900", "+09:00"),
        ("-0300", "-03:00"),
        ("+0530", "+05:30"),
        ("480", "+08:00"),
        ("8", "+08:00"),
    ],
)
def test_a_slip_in_an_offset_makes_no_serial_number(db, offset, meant):
    for call in (
        f"snowflake_serial('SO', '{offset}')",
        f"snowflake_serial_of({ID}, 'SO', '{offset}')",
    ):
        db.fails("22023", re.escape(f"Write '{meant}'"), f"SELECT {call}")


def test_a_serial_number_that_was_made_with_a_slip_gives_its_id(db):
    assert db.value("SELECT snowflake_serial_id('SO2022062816224010517A000', '+0900')") == ID


@pytest.mark.parametrize(
    ("epoch", "meant"),
    [("202101", "2021-01-01"), ("210315", "2021-03-15"), ("202101020800", "2021-01-02T08:00:00")],
)
def test_an_epoch_that_looks_like_a_date_cannot_be_set(db, epoch, meant):
    db.run("LOAD 'snowflake_ext'")
    setting = f"ALTER SYSTEM SET snowflake_ext.layout = 'js epoch={epoch}'"
    try:
        db.fails("22023", f"epoch={meant} ", setting)
    finally:
        db.run("ALTER SYSTEM RESET snowflake_ext.layout")


def test_a_server_that_has_such_an_epoch_is_told_how_to_keep_its_ids_rising(box):
    server = box.server(settings(layout="twitter epoch=1970-01-01T00:03:22.101"))
    session = Session(server)
    before = session.value("SELECT snowflake_next()")
    time = session.value(f"SELECT snowflake_time({before})")

    session.run("BEGIN")
    server.reload(settings(layout="twitter epoch=202101"))
    assert session.value(f"SELECT snowflake_time({before})") == time
    session.run("COMMIT")
    session.fails("22023", "epoch=2021-01-01 ", "SELECT snowflake_next()")
    assert "epoch 202101" in session.value("SELECT problem FROM snowflake_status")

    remedy = session.value("SELECT remedy FROM snowflake_internal.health")
    (same,) = re.findall(r"epoch=1970\S+", remedy)
    server.reload(settings(layout=f"twitter {same}"))
    assert session.value("SELECT snowflake_next()") > before
    assert session.value(f"SELECT snowflake_time({before})") == time
