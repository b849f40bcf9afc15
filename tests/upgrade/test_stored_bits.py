"""The bits of marks and counters on disk, which every later release must read."""

import calendar
import struct

import pytest

from support.helpers import Session
from support.servers import crashed, restarted_frozen

NOW = calendar.timegm((2030, 1, 1, 0, 0, 0))
ROW = "SELECT last_value, log_cnt, is_called FROM {}"


def test_a_mark_is_an_id_and_a_stamp(any_box):
    server = any_box.server(clock=True)
    restarted_frozen(server, NOW).execute("SELECT snowflake_next(), gene_next(7)")
    names = ["mark", "dumped_mark", "gene_mark", "dumped_gene_mark"]
    rows = {server.execute(ROW.format(f"snowflake_internal.{name}"))[0] for name in names}
    ((bound, stamp, is_called),) = rows
    # The highest ID of the millisecond that is one second ahead.
    assert (bound, is_called) == (2535964389278744575, True)
    # The sign bit, 16 bits of timeline, and 47 that tell one start of the server from another.
    assert stamp >> 47 == -(2**16) + 1

    restarted_frozen(server, NOW + 5).execute("SELECT snowflake_next()")
    ((_, later, _),) = server.execute(ROW.format("snowflake_internal.mark"))
    assert later != stamp and later >> 47 == stamp >> 47


def test_a_marks_row_ends_with_its_writers_clock_and_the_bound_again(box):
    server = box.server(clock=True)
    restarted_frozen(server, NOW).execute("SELECT snowflake_next()")
    file = server.data / server.value("SELECT pg_relation_filepath('snowflake_internal.mark')")

    def stored():
        """The row's length, and its last two words, which lie before the page's magic number."""
        server.execute("CHECKPOINT")
        page = file.read_bytes()
        (pointer,) = struct.unpack_from("I", page, 24)
        return pointer >> 17, *struct.unpack("qq", page[-24:-8])

    assert stored() == (64, NOW * 1000, 2535964389278744575)
    # They outlast setval, after which the bound shows that they are not the row's own.
    server.execute("SELECT setval('snowflake_internal.mark', 5)")
    assert stored() == (64, NOW * 1000, 2535964389278744575)


def test_a_counter_is_its_last_value_and_its_credit(any_box):
    server = any_box.server({"autovacuum": "off"})
    session = Session(server)
    session.run("SELECT counter_create('c', 10, 100)")
    assert session.rows(ROW.format("snowflake_counter.c")) == [(10, 0, False)]
    before = session.value("SELECT pg_current_wal_insert_lsn() - '0/0'")
    session.run("SELECT counter_next('c'), counter_next('c', 4)")
    after = session.value("SELECT pg_current_wal_insert_lsn() - '0/0'")
    ((value, log_cnt, is_called),) = session.rows(ROW.format("snowflake_counter.c"))
    # The sign bit, the low 32 bits of the reserving record's LSN, and 31 bits of credit.
    assert (value, is_called, log_cnt < 0, log_cnt % 2**31) == (14, True, True, 95)
    assert before < (log_cnt >> 31) % 2**32 <= after
    assert crashed(server).execute(ROW.format("snowflake_counter.c")) == [(109, 0, True)]


@pytest.mark.parametrize(
    ("sequence", "call"),
    [
        ("snowflake_internal.dumped_mark", "snowflake_next()"),
        ("snowflake_counter.c", "counter_next('c')"),
    ],
)
@pytest.mark.parametrize(("offset", "garbage"), [(8184, b"\x18\x18"), (24, b"\xf8\xff")])
def test_a_damaged_page_is_not_written_to(box, sequence, call, offset, garbage):
    """The offsets are those of the magic number and of the pointer to the row."""
    server = box.server({"ignore_checksum_failure": "on"})
    server.execute("SELECT counter_create('c')")
    file = server.data / server.value(f"SELECT pg_relation_filepath('{sequence}')")
    server.stop()
    page = bytearray(file.read_bytes())
    page[offset : offset + 2] = garbage
    file.write_bytes(page)

    Session(server.start()).fails("XX001", "has a damaged page", f"SELECT {call}")
    server.stop()
    assert file.read_bytes() == page
