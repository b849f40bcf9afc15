"""Making IDs and UUIDs on a healthy server."""

import time
from collections import Counter
from datetime import timedelta

import pytest

from support.helpers import Session, concurrently, rises, settings
from support.pausing import process_status
from support.servers import restarted


def test_eight_clients_fill_two_tables_without_a_duplicate(db):
    db.run("CREATE TABLE a (id bigint PRIMARY KEY DEFAULT snowflake_next(), n int)")
    db.run("CREATE TABLE b (LIKE a INCLUDING ALL)")

    def insert(client):
        query = f"INSERT INTO {'ab'[client % 2]} (n) SELECT generate_series(1, 250) RETURNING id"
        with db.another() as session:
            return [id for _ in range(100) for id in session.column(query)]

    made = concurrently(8, insert)
    assert all(map(rises, made))
    assert len({id for ids in made for id in ids}) == 200_000
    assert db.value("SELECT count(*) FROM a JOIN b USING (id)") == 0


@pytest.mark.slow
@pytest.mark.once
def test_ten_seconds_at_the_ceiling_stay_unique_and_within_max_lead(box):
    server = box.server(settings(layout="js", max_lead="200ms"))
    deadline = time.monotonic() + 10
    query = """SELECT array_agg(id), max(snowflake_time(id) - clock_timestamp())
               FROM (SELECT snowflake_next_many(20000) AS id) AS made"""

    def burst(_):
        ids = []
        with Session(server) as session:
            while time.monotonic() < deadline:
                ((batch, lead),) = session.rows(query)
                assert lead <= timedelta(milliseconds=200)
                ids += batch
        return ids

    ids = [id for made in concurrently(3, burst) for id in made]
    assert len(set(ids)) == len(ids)
    assert max(ids) < 2**53
    assert max(Counter(id >> 12 for id in ids).values()) == 128
    assert server.value("SELECT waits FROM snowflake_status") > 0


def test_without_lead_no_id_is_ahead_of_the_clock_even_after_a_restart(box):
    server = box.server(settings(layout="js", max_lead=0))
    query = """SELECT bool_and(snowflake_time(id) <= clock_timestamp())
               FROM (SELECT snowflake_next_many(20000) AS id) AS made"""
    assert server.value(query)
    assert restarted(server).value(query)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layout",
    [
        *["twitter", "gene", "js", "discord", "instagram", "mastodon", "sonyflake"],
        *["shardingsphere", "pgedge", "pg_snowid", "tsid", "sonyflake2", "clickhouse"],
        *["baidu time=31 worker=19"],
        "time=39 sequence=8 machine=4 datacenter=4 tick=10ms epoch=2020-02-02T00:00+02:00",
    ],
)
@pytest.mark.once
def test_every_layout_generates_what_it_decodes(box, layout):
    worker = 0 if layout == "mastodon" else 9
    with Session(box.server(settings(layout=layout, worker_id=worker))) as session:
        assert rises(ids := session.column("SELECT snowflake_next_many(10000)"))
        query = """SELECT DISTINCT coalesce(worker_id, 0),
                          created_at BETWEEN now() - interval '1 min' AND now() + interval '1 s',
                          snowflake_parse(id) IS NOT DISTINCT FROM snowflake_parse(id, %s)
                   FROM unnest(%s::bigint[]) AS id, snowflake_parse(id)"""
        assert session.rows(query, layout, ids) == [(worker, True, True)]


@pytest.mark.slow
@pytest.mark.once
def test_slow_inserts_that_take_turns_spread_evenly(box):
    with Session(box.server()) as session:
        session.run(
            "CREATE TABLE t AS SELECT 0::bigint AS a, 0::bigint AS b, 0::bigint AS c LIMIT 0"
        )
        session.run("""DO $$ BEGIN FOR i IN 1 .. 1600 LOOP
                           INSERT INTO t VALUES (snowflake_next(), snowflake_next(), gene_next(5));
                           PERFORM pg_sleep(0.001);
                       END LOOP; END $$""")
        for bucket in ["a % 4", "b % 4", "a % 16", "b % 16", "c % 16", "a % 1000 / 100",
                       "gene_key_shard(a) / 256"]:  # fmt: skip
            counts = session.column(f"SELECT count(*) FROM t GROUP BY {bucket}")
            assert len(counts) in (4, 10, 16)
            assert all(0.4 < count * len(counts) / 1600 < 1.6 for count in counts), bucket


def test_the_last_id_belongs_to_the_session(db):
    db.fails("55000", "no ID has been generated", "SELECT snowflake_last()")
    for query in ["snowflake_next()", "max(id) FROM snowflake_next_many(3) id", "gene_next(1)"]:
        mine = db.value(f"SELECT {query}")
        db.another().value("SELECT snowflake_next()")
        assert db.value("SELECT snowflake_last()") == mine


def test_a_poolers_reset_forgets_the_last_id_as_it_does_lastval(db):
    for discard in ("DISCARD ALL", "DISCARD SEQUENCES"):
        mine = db.value("SELECT snowflake_next()")
        db.run("DISCARD PLANS")
        assert db.value("SELECT snowflake_last()") == mine
        db.run(discard)
        db.fails("55000", "no ID has been generated", "SELECT snowflake_last()")


def test_many_ids_waste_none_and_rise_with_the_sessions_others(box):
    session = Session(box.server())
    assert rises(session.column("SELECT snowflake_next_many(5000)"))
    assert session.value("SELECT ids_issued FROM snowflake_status") == 5000

    now_and_then = """SELECT id, CASE WHEN row_number() OVER () % 100 = 0 THEN snowflake_next() END
                      FROM (SELECT snowflake_next_many(5000) AS id) AS made"""
    for query in ["SELECT snowflake_next_many(5000), snowflake_next_many(5000)", now_and_then]:
        assert rises([id for row in session.rows(query) for id in row if id]), query


def test_many_ids_are_not_stale_when_they_are_read_slowly(box):
    db = Session(box.server())
    other = db.another()
    slowly = "SELECT id >> 22, pg_sleep(0.005) FROM (SELECT snowflake_next_many(20) AS id) AS made"
    assert rises(db.column(slowly))

    db.run("BEGIN; DECLARE c NO SCROLL CURSOR FOR SELECT snowflake_next_many(10000)")
    ids = []
    for _ in range(10):
        ids += [*db.column("FETCH 300 FROM c"), other.value("SELECT snowflake_next()")]
    assert rises(ids)


def test_ids_rise_across_databases_and_rollbacks(db, shared, next_id):
    other = Session(shared)
    ids = []
    for _ in range(50):
        db.run("BEGIN READ ONLY")
        ids += [db.value(next_id), other.value(next_id)]
        db.run("ROLLBACK")
    assert rises(ids)


def test_two_servers_differ_for_the_same_gene_and_moment(box):
    workers = [box.server(settings(worker_id=worker), clock=True) for worker in (1, 2)]
    made, frozen = [], time.time()
    for server, user in zip(workers, (7, 4103), strict=True):
        server.freeze_clock(frozen)
        query = f"SELECT gene_next({user}) FROM generate_series(1, 5000)"
        made.append({id for (id,) in server.execute(query)})
    assert {id >> 10 for id in made[0]} & {id >> 10 for id in made[1]}
    assert not made[0] & made[1]


def test_uuids_rise_over_sessions_and_in_parallel(db):
    other = db.another()
    uuids = [session.value("SELECT comb_uuid()") for _ in range(200) for session in (db, other)]
    assert rises(uuids)
    assert {uuid.version for uuid in uuids} == {7}

    db.run("""CREATE TABLE t AS SELECT generate_series(1, 100000);
              SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
              SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off""")
    query = "SELECT comb_uuid(), snowflake_time(generate_series) FROM t"
    assert "Gather" in db.plan(query)
    made = db.column(query)
    assert (
        len({uuid.int >> 56 for uuid in made}) == len({uuid.int % 2**56 for uuid in made}) == 10**5
    )


def test_each_backend_draws_its_own_random_bits(shared):
    assert len({shared.value("SELECT comb_uuid('2020-01-01')") for _ in range(20)}) == 20


@pytest.mark.slow
def test_memory_does_not_grow_with_ids(box):
    def private_kb():
        return [int(process_status(session.pid, field)) for field in ("RssAnon", "VmHWM")]

    def work(n):
        session.run(f"SELECT count(*) FROM (SELECT snowflake_next_many({n})) AS s")
        session.run(f"""SELECT count(gene_next(g)), count(comb_uuid()), count(snowflake_serial()),
                               count(counter_next('c')), count(snowflake_parse(g, 'js'))
                        FROM (SELECT generate_series(1, {n // 5}) AS g) AS s""")

    with Session(box.server()) as session:
        session.run("SELECT counter_create('c')")
        work(100_000)
        before = private_kb()
        work(5_000_000)
        assert all(after - was < 3000 for was, after in zip(before, private_kb(), strict=True))


@pytest.mark.slow
def test_an_idle_server_writes_no_wal(box):
    server = box.server({"wal_level": "minimal", "max_wal_senders": 0, "autovacuum": "off"})
    with Session(server) as session:
        session.run("SELECT counter_create('c'), counter_next('c'), snowflake_next(), gene_next(1)")
        look = """SELECT pg_current_wal_insert_lsn()
                  FROM snowflake_status, comb_uuid(), counter_current('c')"""
        session.value(look)
        before = session.value(look)
        time.sleep(2.5)
        assert session.value(look) == before
