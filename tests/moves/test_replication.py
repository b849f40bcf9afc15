"""A subscriber sees each of the application's changes once, and nothing of a move."""

import json
import random
import re

import pytest

from support.helpers import Session, held_up, repeating, skip_without_module
from support.moves.load import SCHEMA, Saboteur, application
from support.moves.tables import MOVE, PREPARE, UNDO, id_type, leftovers, owner_of, plain_tables
from support.subscribers import PUBLISHER, assert_in_step, skip_if_decoding_asserts, subscribe
from tools.system import REPOSITORY, wait_until

WIDEN = "CALL snowflake_widen('t', 'id')"
FINISH = "CALL snowflake_move_finish('t')"
ELSEWHERE = "CALL snowflake_move('t', 'staging.t2')"


def site(box):
    # PostgreSQL 18's apply worker warns of a leak for any AFTER trigger on a partitioned table.
    server = box.server(PUBLISHER | {"log_min_messages": "error"})
    server.execute(
        "CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN; CREATE SCHEMA staging AUTHORIZATION alice"
    )
    return owner_of(Session(server))


def publish(alice, contents):
    alice.server.execute(f"CREATE PUBLICATION p FOR {contents}")
    if "ALL" not in contents and "SCHEMA" not in contents:
        alice.server.execute("ALTER PUBLICATION p OWNER TO alice")


@pytest.fixture
def pair(box):
    """Sessions of alice on a publisher and on its subscriber, which both have t and t2."""
    there, here = site(box), site(box)
    plain_tables(there)
    plain_tables(here, rows=0)
    return there, here


def counting(session, *tables):
    """Inserts rising numbers during a block, to each table in one transaction."""
    writer, numbers = session.another(), iter(range(1000, 10**9))

    def write():
        n = next(numbers)
        inserts = (
            f"INSERT INTO {table} VALUES ({n}, {n}); UPDATE {table} SET n = 0 WHERE id = {n - 3}"
            for table in tables
        )
        writer.run("; ".join([*inserts, "SELECT pg_sleep(0.002)"]))

    return repeating(write)


@pytest.mark.slow
def test_a_filter_and_a_list_of_columns_come_along_and_go_back(pair):
    there, here = pair
    skip_if_decoding_asserts(there.server)
    publish(there, "TABLE t (id) WHERE (id % 2 = 0)")
    subscribe(here.server, there.server)
    with counting(there, "t"):
        for call in MOVE, UNDO, WIDEN:
            there.run(call)
    there.run("CREATE VIEW sent AS SELECT id, NULL::int AS n FROM t WHERE id % 2 = 0")
    here.run("CREATE VIEW sent AS TABLE t")
    assert_in_step(there.server, here.server, "sent")


def test_a_published_schema_and_a_subscriber_that_moves_too(pair):
    there, here = pair
    skip_if_decoding_asserts(there.server)
    there.run("""DROP TABLE t2; CREATE TABLE staging.t2 (id bigint, n int) PARTITION BY HASH (id gene_key_ops);
                 SELECT gene_partition('staging.t2', 2)""")
    publish(there, "TABLES IN SCHEMA public")
    subscribe(here.server, there.server)
    there.fails("0A000", "under the names of its partitions.*publish_via_partition_root", ELSEWHERE)
    there.server.execute("ALTER PUBLICATION p SET (publish_via_partition_root)")
    with counting(there, "t"):
        for call in MOVE, UNDO, WIDEN:
            here.run(call)
        for call in (
            ELSEWHERE,
            UNDO,
            ELSEWHERE,
            FINISH,
            "CALL gene_reshard('t', 3)",
            "CALL gene_split('t_1')",
        ):
            there.run(call)
        # A worker that starts anew goes by the catalogs alone.
        here.server.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_subscription")
    there.run("INSERT INTO t VALUES (1e12)")
    assert_in_step(there.server, here.server, "t")


@pytest.mark.slow
def test_a_truncation_reaches_a_subscriber_that_is_moving(pair):
    there, here = pair
    publish(there, "TABLE t")
    subscribe(here.server, there.server)
    here.run(PREPARE)
    there.run("TRUNCATE t; INSERT INTO t VALUES (7)")
    assert_in_step(there.server, here.server, "t")
    here.run(MOVE)
    assert (id_type(here), here.column("SELECT id FROM t")) == ("bigint", [7])


@pytest.mark.once
def test_what_would_stop_a_subscriber_is_named(pair):
    there, here = pair
    publish(there, "TABLE t")
    subscribe(here.server, there.server, "WITH (binary)")
    errors = "SELECT object FROM snowflake_adopt_check('t', 'id') WHERE severity = 'error'"
    assert (here.column(errors), there.column(errors)) == (["subscription s"], [])
    here.fails("0A000", "is binary.*binary = false", WIDEN)
    there.fails(
        "55000",
        "snowflake_widen.*subscribers first.*renew.*snowflake_adopt",
        "CALL snowflake_adopt_online('t', 'id')",
    )
    there.run("ALTER TABLE t2 ADD PRIMARY KEY (n)")
    there.fails("0A000", "no replica identity for publication p", MOVE)


def test_the_hint_leads_from_all_tables_and_back_under_load(pair):
    there, here = pair
    skip_if_decoding_asserts(there.server)
    for session in pair:
        session.run("DROP TABLE t2; CREATE TABLE u (LIKE t INCLUDING ALL)")
    publish(there, "ALL TABLES WITH (publish = 'insert, update')")
    subscribe(here.server, there.server)
    options = "SELECT to_jsonb(p) - 'oid' FROM pg_publication AS p"
    before = there.value(options)
    hint = there.fails("0A000", "FOR ALL TABLES", WIDEN).diag.message_hint
    away, back = re.findall(r"BEGIN;.*?COMMIT;", hint, re.DOTALL)
    writer = there.another()
    for n, change in enumerate([away, back]):
        writer.run(f"BEGIN; INSERT INTO u (id) VALUES ({-1 - n})")
        held_up(there.another().run, change, by=writer)
    with counting(there, "u", "t"):
        there.server.psql(away)
        there.run(WIDEN)
        there.server.psql(back)
    assert there.value(options) == before
    assert_in_step(there.server, here.server, "t", "u")


@pytest.mark.slow
@pytest.mark.parametrize("side", ["publisher", "subscriber"])
def test_a_subscriber_misses_nothing_under_load_and_faults(box, side):
    there, here = site(box), site(box)
    if side == "publisher":
        skip_if_decoding_asserts(there.server)
    for session in there, here:
        session.run(SCHEMA.format(unique=""))
    here.run("DELETE FROM users; CREATE MATERIALIZED VIEW m AS TABLE orders")
    publish(there, "TABLE users, orders, items WITH (publish_via_partition_root)")
    subscribe(here.server, there.server)
    mover = there.server if side == "publisher" else here.server
    saboteur = Saboteur(mover, ["cancel", "terminate", "crash"], random.Random(side))
    with application(Session(there.server), 0, survives_crashes=True) as let_all_commit:
        Session(mover, user="alice").run("""
            CREATE TABLE sharded (LIKE orders) PARTITION BY HASH (id gene_key_int4_ops);
            SELECT gene_partition('sharded', 2)""")
        for call in ["snowflake_widen('users', 'id')", "snowflake_move('orders', 'sharded')",
                     "snowflake_move_finish('orders')", "gene_reshard('orders', 3)"]:  # fmt: skip
            if "sharded" in call:
                Session(mover, user="alice").run("ALTER TABLE sharded ALTER user_id TYPE bigint")
            saboteur.call(call)
            let_all_commit()
    assert_in_step(there.server, here.server, "users", "orders", "items")
    assert leftovers(Session(mover)) == []


@pytest.mark.once
def test_wal2json_has_each_change_once(box):
    skip_without_module(box, "wal2json")
    plain_tables(alice := site(box), rows=0)
    skip_if_decoding_asserts(server := alice.server)
    # Recent minor releases load only the plugins that are listed.
    if server.execute("SELECT 1 FROM pg_settings WHERE name = 'output_plugin_libraries'"):
        server.execute("ALTER SYSTEM SET output_plugin_libraries = wal2json")
        server.kill()
        alice = Session(server.start(), user="alice")
    server.execute("SELECT pg_create_logical_replication_slot('j', 'wal2json')")
    with counting(alice, "t"):
        wait_until(lambda: alice.value("SELECT count(*) FROM t") > 5, "the writer runs")
        for call in MOVE, UNDO, WIDEN:
            alice.run(call)
    server.kill()
    changes = server.start().execute("""SELECT data FROM pg_logical_slot_get_changes('j', NULL, NULL,
        'format-version', '2', 'include-transaction', 'false', 'add-tables', '*.t')""")
    seen = [
        (c["action"], c["columns"][0]["value"]) for c in (json.loads(row) for (row,) in changes)
    ]
    last = server.value("SELECT max(id) FROM t")
    assert seen == [
        each for n in range(1000, last + 1) for each in [("I", n), ("U", n - 3)] if each[1] >= 1000
    ]


@pytest.mark.slow
def test_the_manuals_shop_under_its_subscriber(box):
    shop, subscriber = box.server(PUBLISHER), box.server(PUBLISHER)
    skip_if_decoding_asserts(shop)
    is_ready = "(SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel)"
    wait = (
        f"DO $$ BEGIN WHILE NOT {is_ready} LOOP PERFORM pg_sleep(0.05); COMMIT; END LOOP; END $$;"
    )
    page = (REPOSITORY / "docs/guide/moves.md").read_text().replace("host=shop", shop.dsn())
    script = [
        f'\\connect "{subscriber.dsn()}"\n{code}{wait}\n\\connect "{shop.dsn()}"'
        if language == "postgresql"
        else code
        for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page)
    ]
    shop.psql("\n".join(script))
    shop.execute("""WITH new AS (INSERT INTO orders (user_id, amount) VALUES (1, 1) RETURNING id)
                    INSERT INTO items SELECT id, 1 FROM new""")
    assert_in_step(shop, subscriber, "orders", "items")
    assert subscriber.value("SELECT count(*) FROM orders WHERE id > 2 ^ 53") == 3
