"""Where shared memory comes from, and a server that has none to spare."""

import pytest

from support.helpers import Session, c_library, concurrently, rises
from support.servers import restarted

FREE = "SELECT size FROM pg_shmem_allocations WHERE name IS NULL"
OURS = "SELECT name, size FROM pg_shmem_allocations WHERE name LIKE 'snowflake%' ORDER BY 1"
PRELOADED_OR_NOT = pytest.mark.parametrize("preload", [None, "snowflake_ext"])


def just_started(box, preload):
    server = box.server({"shared_preload_libraries": preload, "autovacuum": "off"})
    return restarted(server)


def fill_the_lock_table(session):
    query = "SELECT pg_advisory_lock(n) FROM generate_series(1, 1000000) AS n"
    session.fails("53200", "out of shared memory", query)


def assert_one_generator(server):
    made = concurrently(4, lambda _: Session(server).column("SELECT snowflake_next_many(5000)"))
    assert all(map(rises, made)) and len(set().union(*made)) == 20_000
    assert server.value("SELECT ids_issued FROM snowflake_status, comb_uuid()") == 20_000


def test_a_preloaded_library_reserves_its_memory_at_the_start(box):
    server = just_started(box, "snowflake_ext")
    header, generator, (name, size) = reserved = server.execute(OURS)
    assert header == ("snowflake_ext", 400)
    assert generator[0] == "snowflake_ext generator" and 40_000 < generator[1] < 65_536
    assert name == "snowflake_ext ledger" and 650_000 < size < 700_000
    server.kill_backend()
    free, segments = server.value(FREE), set(server.data.glob("pg_dynshmem/*"))
    assert_one_generator(server)
    assert server.execute(OURS) == reserved
    assert (server.value(FREE), set(server.data.glob("pg_dynshmem/*"))) == (free, segments)


def test_otherwise_only_the_header_is_in_the_main_segment(box):
    server = just_started(box, None)
    free = server.value(FREE)
    assert_one_generator(server)
    assert server.execute(OURS) == [("snowflake_ext", 400)]
    assert 400 <= free - server.value(FREE) < 4096


@PRELOADED_OR_NOT
@pytest.mark.parametrize("to_the_last_byte", [False, True])
def test_ids_work_after_the_lock_table_was_filled(box, preload, to_the_last_byte):
    server = just_started(box, preload)
    # The second round finds whatever the first left on disk.
    for _ in range(2):
        with Session(server) as session:
            fill_the_lock_table(session)
            session.run("SELECT pg_advisory_unlock_all()")
            if to_the_last_byte:
                session.run(f"LOAD '{c_library(box, 'take_spare_memory')}'")
        assert server.value(FREE) < (128 if to_the_last_byte else 16384)
        assert_one_generator(server)
        server.kill_backend()


@PRELOADED_OR_NOT
def test_ids_work_while_the_lock_table_is_full(box, preload):
    server = just_started(box, preload)
    hog, session = Session(server), Session(server)
    fill_the_lock_table(hog)
    assert session.value("SELECT snowflake_next() < snowflake_next()")


@pytest.mark.parametrize(
    "kind", [{"dynamic_shared_memory_type": "posix"}, {"min_dynamic_shared_memory": "8MB"}]
)
def test_other_kinds_of_dynamic_shared_memory(box, kind):
    server = box.server(kind | {"shared_preload_libraries": None})
    assert_one_generator(server)
    server.stop()
